package cpu

import (
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// valueDepth is the number of positions whose values stay in the first-level cache.
const valueDepth = 128

// reading takes the queries of a bundle that share a key head through the cache. There is a row for
// each token and query head, and a column for each position from the first that any of them sees.
//
// Keys and values are taken by position, so neither their slots nor the bundle can change a result.
type reading struct {
	*batch
	*worker
	keys, values     simd.Rows
	head, row        int // of qkv
	queries          int
	from, shared, to int         // positions
	ahead            [][]float32 // keys and values that memory has not yet been asked for
}

// stretch is positions from to to-1 of a path, and the queries that read them together.
type stretch struct {
	path           route
	from, to       int
	query, queries int
}

func (b *batch) newReading(w *worker, group bundle, head int, withValues bool) reading {
	first := &group.pieces[0]
	r := reading{batch: b, worker: w, head: head, row: first.row, from: first.position}
	r.keys, r.values = b.cache.head(head)
	for i := range group.pieces {
		from, to := r.own(&group.pieces[i])
		r.from, r.to, r.queries = min(r.from, from), max(r.to, to), r.queries+group.pieces[i].tokens*b.group()
	}
	r.shared = max(r.from, group.shared)
	w.stretches = append(w.stretches[:0], stretch{first.path, r.from, r.shared, 0, r.queries})
	for i := range group.pieces {
		p := &group.pieces[i]
		from, to := r.own(p)
		w.stretches = append(w.stretches, stretch{p.path, from, to, (p.row - r.row) * b.group(), p.tokens * b.group()})
	}

	w.wanted = w.wanted[:0]
	if r.want(r.keys); withValues {
		r.want(r.values)
	}
	r.ahead = w.wanted
	r.prefetch(simd.Panel * r.keys.Stride)
	return r
}

// own returns the positions that a piece sees beyond the shared ones.
func (r *reading) own(p *piece) (from, to int) {
	from, _ = p.visible(p.position, r.mask)
	_, to = p.visible(p.position+p.tokens-1, r.mask)
	return max(from, r.shared), to
}

func (r *reading) want(rows simd.Rows) {
	for _, s := range r.stretches {
		for _, span := range s.path.between(s.from, s.to) {
			r.wanted = append(r.wanted, rows.Row(span.Slot, span.Len*rows.Stride))
		}
	}
}

// prefetch asks memory for so many more elements. Small doses arrive during the arithmetic between them.
func (r *reading) prefetch(count int) {
	for count > 0 && len(r.ahead) > 0 {
		dose := min(count, len(r.ahead[0]), simd.Lookahead/4)
		simd.Prefetch(r.Set, r.ahead[0][:dose])
		if count, r.ahead[0] = count-dose, r.ahead[0][dose:]; len(r.ahead[0]) == 0 {
			r.ahead = r.ahead[1:]
		}
	}
}

// scores returns q·k for every stretch.
func (r *reading) scores() simd.Rows {
	dim, group := r.heads.Dim, r.group()
	queries := r.matrix(0, r.queries, dim)
	for i := range r.queries / group {
		copy(queries.Row(i*group, group*dim), r.qkv.row(r.row + i)[r.head*group*dim:])
	}
	// A stretch's last panel may run past its end, into what a later stretch fills or nothing reads.
	scores, panel := r.matrix(1, r.queries, simd.Spread(r.to-r.from+simd.Panel)), r.matrix(2, dim, simd.Panel)
	for _, s := range r.stretches {
		left, lanes := queries.At(s.query, 0).Left(s.queries, dim), 0
		for position, span := range s.path.between(s.from, s.to) {
			for i := range span.Len {
				r.starts[lanes] = (span.Slot + i) * dim
				if lanes++; lanes < simd.Panel && position+i+1 < s.to {
					continue
				}
				for spare := lanes; spare < simd.Panel; spare++ {
					r.starts[spare] = r.starts[0]
				}
				r.prefetch(lanes * dim / 2)
				r.Transpose(panel.Data, r.keys.Data, &r.starts, dim)
				r.prefetch(lanes * dim / 2)
				r.Product(scores.At(s.query, position+i+1-lanes-r.from), left, panel, false)
				lanes = 0
			}
		}
	}
	return scores
}

// mix returns each query's sum of weighted values.
func (r *reading) mix(weights simd.Rows) simd.Rows {
	mixed := r.matrix(0, r.queries, r.values.Stride)
	clear(mixed.Data)
	for _, s := range r.stretches {
		most := valueDepth
		if s.queries <= simd.Tile { // they read each value once, and wait for memory
			most = simd.Panel
		}
		for position, span := range s.path.between(s.from, s.to) {
			for done := 0; done < span.Len; done += most {
				left := weights.At(s.query, position+done-r.from).Left(s.queries, min(most, span.Len-done))
				for col := 0; col < r.heads.Dim; col += simd.Panel {
					r.prefetch(left.Depth * simd.Panel)
					r.Product(mixed.At(s.query, col), left, r.values.At(span.Slot+done, col), true)
				}
			}
		}
	}
	return mixed
}
