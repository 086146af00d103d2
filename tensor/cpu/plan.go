package cpu

import (
	"fmt"
	"iter"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// pieceQueries is the most queries that share one transposition of their keys.
const pieceQueries = 8 * simd.Tile

// plan is a batch's runs, cut into pieces and gathered into bundles.
type plan struct {
	heads   tensor.Heads
	threads int
	spans   []tensor.Span
	pieces  []piece
	bundles []bundle
	tokens  []token

	slots, positions int // that the cache and the angles must have
}

// piece is consecutive tokens of a run.
type piece struct {
	path          route
	length        int // of the path
	row, position int // of the first token
	tokens        int
}

// bundle is consecutive pieces that a worker attends for at once, such as the samples of a prompt.
type bundle struct {
	pieces []piece
	shared int // the positions before this are in the same slots for all, and precede all their tokens
}

type token struct{ piece, slot, position int }

type route []tensor.Span

// between yields the first position and the slots of each span's part of positions from to to-1.
func (r route) between(from, to int) iter.Seq2[int, tensor.Span] {
	return func(yield func(int, tensor.Span) bool) {
		start := 0
		for _, span := range r {
			first, end := max(from, start), min(to, start+span.Len)
			if start >= to || first < end && !yield(first, tensor.Span{Slot: span.Slot + first - start, Len: end - first}) {
				return
			}
			start += span.Len
		}
	}
}

// visible returns the range of positions that the token at a position sees.
func (p *piece) visible(position int, mask tensor.Mask) (from, to int) {
	switch {
	case mask.Bidirectional:
		return 0, p.length
	case mask.Window > 0:
		return max(0, position+1-mask.Window), position + 1
	}
	return 0, position + 1
}

func checkHeads(heads tensor.Heads) error {
	if heads.KeyValue < 1 || heads.Query < 1 || heads.Query%heads.KeyValue != 0 || heads.Dim < 2 || heads.Dim%2 != 0 {
		return fmt.Errorf("cpu: cannot attend with %d query heads and %d key heads of size %d", heads.Query, heads.KeyValue, heads.Dim)
	}
	return nil
}

// NewPlan implements [tensor.Memory].
func (b *Backend) NewPlan(heads tensor.Heads) (tensor.Plan, error) {
	if err := checkHeads(heads); err != nil {
		return nil, err
	}
	return &plan{heads: heads, threads: len(b.team.workers)}, nil
}

// Free implements [tensor.Resource].
func (p *plan) Free() { *p = plan{} }

// Set implements [tensor.Plan].
func (p *plan) Set(runs []tensor.Run) {
	*p = plan{heads: p.heads, threads: p.threads, spans: p.spans[:0], pieces: p.pieces[:0], bundles: p.bundles[:0], tokens: p.tokens[:0]}
	most := max(1, pieceQueries/(p.heads.Query/p.heads.KeyValue))
	for _, run := range runs {
		first := len(p.spans)
		for _, span := range run.Path {
			p.slots = max(p.slots, span.Slot+span.Len)
			if last := len(p.spans) - 1; last >= first && p.spans[last].Slot+p.spans[last].Len == span.Slot {
				p.spans[last].Len += span.Len
			} else {
				p.spans = append(p.spans, span)
			}
		}
		length := run.Len()
		p.positions = max(p.positions, length)
		for position := length - run.Tokens; position < length; position += most {
			p.add(piece{p.spans[first:], length, len(p.tokens), position, min(most, length-position)})
		}
	}
	p.gather(min(most, ceilDiv(len(p.tokens)*p.heads.KeyValue, 2*p.threads)))
}

// gather makes bundles of up to so many tokens. One ends where going on would lose half of what it
// shares, or of what the next could.
func (p *plan) gather(most int) {
	common := func(i int) int {
		if i >= len(p.pieces) {
			return 0
		}
		return p.pieces[i].common(&p.pieces[i-1])
	}
	for first, end := 0, 0; first < len(p.pieces); first = end {
		shared, tokens := 0, p.pieces[first].tokens
		for end = first + 1; end < len(p.pieces); end++ {
			with := common(end)
			if tokens += p.pieces[end].tokens; tokens > most || 2*with < max(shared, common(end+1)) {
				break
			}
			if end == first+1 || with < shared {
				shared = with
			}
		}
		p.bundles = append(p.bundles, bundle{p.pieces[first:end], shared})
	}
}

// common returns how many of the positions before two pieces lie in the same slots.
func (p *piece) common(other *piece) (positions int) {
	for i, span := range p.path[:min(len(p.path), len(other.path))] {
		if span.Slot == other.path[i].Slot {
			positions += min(span.Len, other.path[i].Len)
		}
		if span != other.path[i] {
			break
		}
	}
	return min(positions, p.position, other.position)
}

func (p *plan) add(next piece) {
	for position, span := range next.path.between(next.position, next.position+next.tokens) {
		for i := range span.Len {
			p.tokens = append(p.tokens, token{len(p.pieces), span.Slot + i, position + i})
		}
	}
	p.pieces = append(p.pieces, next)
}

// cache holds keys, [heads, slots, Dim], and then values, whose rows are padded to whole panels.
type cache struct {
	*allocation
	heads tensor.Heads
	slots int
}

// NewCache implements [tensor.Memory].
func (b *Backend) NewCache(heads tensor.Heads, slots int) (tensor.Cache, error) {
	if err := checkHeads(heads); err != nil {
		return nil, err
	}
	memory, err := b.memory.allocate(heads.KeyValue, slots, heads.Dim+roundUp(heads.Dim, simd.Panel), 4)
	if err != nil {
		return nil, err
	}
	return &cache{memory, heads, slots}, nil
}

func (c *cache) head(head int) (keys, values simd.Rows) {
	dim, padded := c.heads.Dim, roundUp(c.heads.Dim, simd.Panel)
	all := cast[float32](c.bytes)[head*c.slots*(dim+padded):]
	return simd.Rows{Data: all[:c.slots*dim], Stride: dim}, simd.Rows{Data: all[c.slots*dim:][:c.slots*padded], Stride: padded}
}
