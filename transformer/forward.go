package transformer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// batchChunks is the usual size of a batch, in chunks. Only a batch's last chunk can be partly
// filled, and a shared prefix is computed again in each batch, so larger batches waste less.
const batchChunks = 4

// Forward runs the model over rows and returns, in the same order, what hooks capture from each.
// After any failure it returns no captures. A failure that belongs to one row is a [*RowError].
func (m *Model) Forward(ctx context.Context, rows []Row, hooks Hooks) ([]Capture, error) {
	if err := hooks.check(&m.Config); err != nil {
		return nil, err
	}
	longest, err := m.Config.checkRows(rows)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	if err := m.loadFor(ctx, &hooks); err != nil {
		return nil, err
	}
	if err := m.extendRoPE(longest); err != nil {
		return nil, err
	}
	defer m.scratch.Trim()
	budget, err := m.newBudget()
	if err != nil {
		return nil, err
	}
	// Each token of a batch needs a row of the residual stream and one layer's keys and values.
	tokenBytes := 4*int64(m.Config.Hidden) + m.scratch.SlotBytes()
	capacity := budget.fit(3, tokenBytes, max(batchChunks*budget.chunk, 2*longest))

	asked := len(hooks.Hidden)
	hooks.addNaNChecks()
	captures := make([]Capture, len(rows))
	if err := m.runBatches(ctx, rows, &hooks, budget, capacity, captures); err != nil {
		return nil, err
	}
	for i := range captures {
		captures[i].Hidden = captures[i].Hidden[:asked]
	}
	return captures, nil
}

// runBatches fills captures, in batches of up to capacity tokens. It keeps the device busy: while
// one batch runs, the host finishes the previous one and prepares the next.
func (m *Model) runBatches(ctx context.Context, rows []Row, hooks *Hooks, budget budget, capacity int, captures []Capture) error {
	groups := m.Config.groupRows(rows)
	var running *pass
	for done := 0; running != nil || len(groups) > 0; {
		var next *pass
		if len(groups) > 0 {
			next = m.newPass(newTree(rows, groups[0], capacity, hooks), hooks, budget, captures)
			groups[0] = groups[0][len(next.branches):]
			if len(groups[0]) == 0 {
				groups = groups[1:]
			}
		}
		if running != nil {
			if err := m.backend.Sync(); err != nil {
				return err
			}
			done += len(running.branches)
			if hooks.Progress != nil {
				hooks.Progress(done)
			}
		}
		var err error
		if next != nil {
			err = next.queue(ctx)
		}
		if running != nil && err == nil {
			err = running.finish(captures)
		}
		if err != nil {
			return cmp.Or(m.backend.Sync(), err)
		}
		running = next
	}
	return nil
}

// isLong reports whether a row takes LongRoPE's frequencies for long texts.
func (c *Config) isLong(row Row) bool { return len(row.Tokens) > c.rope.shortPositions }

// groupRows returns the rows' indices, in groups that may share a batch and sorted so that equal
// prefixes are neighbours. There is one group, unless LongRoPE gives long rows other frequencies.
func (c *Config) groupRows(rows []Row) [][]int {
	var short, long []int
	for i, row := range rows {
		if c.isLong(row) {
			long = append(long, i)
		} else {
			short = append(short, i)
		}
	}
	var groups [][]int
	for _, group := range [][]int{short, long} {
		if len(group) > 0 {
			slices.SortStableFunc(group, func(a, b int) int { return slices.Compare(rows[a].Tokens, rows[b].Tokens) })
			groups = append(groups, group)
		}
	}
	return groups
}

// checkRows returns the length of the longest row, or an error for the first invalid one.
func (c *Config) checkRows(rows []Row) (longest int, err error) {
	for i, row := range rows {
		if err := c.checkTokens(row.Tokens, 0); err != nil {
			return 0, &RowError{i, err}
		}
		if row.Start < 0 || row.Start >= len(row.Tokens) {
			return 0, &RowError{i, fmt.Errorf("the answer starts at token %d of %d, so it is empty", row.Start, len(row.Tokens))}
		}
		if row.MassFrom < 0 || row.MassFrom > row.Start {
			return 0, &RowError{i, fmt.Errorf("MassFrom is %d, which is not between 0 and Start, %d", row.MassFrom, row.Start)}
		}
		longest = max(longest, len(row.Tokens))
	}
	return longest, nil
}
