package transformer

import (
	"cmp"
	"context"
	"fmt"
)

// batchChunks is the usual size of a batch. With several chunks in a batch only its last is short,
// and few shared prefixes are cut by the end of a batch.
const batchChunks = 4

// Forward reads rows and returns, in the same order, what hooks capture from each. Any failure
// returns no captures; one that belongs to a row is a [*RowError].
func (m *Model) Forward(ctx context.Context, rows []Row, hooks Hooks) ([]Capture, error) {
	longest, err := m.Config.checkRows(rows)
	if err = cmp.Or(hooks.check(&m.Config), err); err != nil || len(rows) == 0 {
		return nil, err
	}
	if hooks.needHead() {
		err = m.loadHead(ctx)
	}
	if err = cmp.Or(err, m.reachPosition(longest)); err != nil {
		return nil, err
	}
	defer m.scratch.Trim()
	asked := len(hooks.Hidden)
	hooks.guardMaxima()
	budget := m.newBudget()
	nodeBytes := 4*int64(m.Config.Hidden) + m.scratch.SlotBytes()
	capacity := budget.fit(3, nodeBytes, max(batchChunks*budget.chunk, 2*longest))

	// The host prepares the next batch, and then checks the last, while the device is busy.
	captures := make([]Capture, len(rows))
	order := sortedOrder(rows)
	var running *pass
	for done := 0; running != nil || len(order) > 0; {
		var next *pass
		if len(order) > 0 {
			next = m.newPass(growTree(rows, order, capacity), &hooks, budget, captures)
			order = order[len(next.branches):]
		}
		if running != nil {
			if err := m.backend.Sync(); err != nil {
				return nil, err
			}
			if done += len(running.branches); hooks.Progress != nil {
				hooks.Progress(done)
			}
		}
		if next != nil {
			err = next.queue(ctx)
		}
		if running != nil && err == nil {
			err = running.finish(captures)
		}
		if err != nil {
			return nil, cmp.Or(m.backend.Sync(), err)
		}
		running = next
	}
	for i := range captures {
		captures[i].Hidden = captures[i].Hidden[:asked]
	}
	return captures, nil
}

// checkRows returns the length of the longest row, or the first row's fault.
func (c *Config) checkRows(rows []Row) (longest int, err error) {
	for i, row := range rows {
		if err := c.checkTokens(row.Tokens, 0); err != nil {
			return 0, &RowError{i, err}
		}
		if row.Start < 0 || row.Start >= len(row.Tokens) {
			return 0, &RowError{i, fmt.Errorf("the focus starts at token %d of %d, so it is empty", row.Start, len(row.Tokens))}
		}
		longest = max(longest, len(row.Tokens))
	}
	return longest, nil
}
