package cpu

import (
	"math"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// valueDepth is the number of positions whose values stay in the first-level cache.
const valueDepth = 128

// batch is what Rotate, Attend and Watch have in common.
type batch struct {
	*plan
	cache *cache
	qkv   matrix
	mask  tensor.Mask
}

func (b *Backend) newBatch(operation string, qkv tensor.Tensor, slots tensor.Cache, tree tensor.Plan, mask tensor.Mask) (batch, bool) {
	p, c := tree.(*plan), slots.(*cache)
	fits := c.heads == p.heads && qkv.Cols == p.heads.Cols() && qkv.Rows >= len(p.tokens) && c.slots >= p.slots
	return batch{p, c, view(qkv), mask}, b.fits(operation, fits)
}

func (b *batch) group() int { return b.heads.Query / b.heads.KeyValue }

func (b *batch) scale() float32 { return float32(1 / math.Sqrt(float64(b.heads.Dim))) }

type rotateJob struct {
	batch
	queryNorm, keyNorm []float32
	epsilon            float32
	angles             matrix
}

// Rotate implements [tensor.Operations].
func (b *Backend) Rotate(qkv tensor.Tensor, cache tensor.Cache, plan tensor.Plan, rotary tensor.Rotary) {
	batch, ok := b.newBatch("Rotate", qkv, cache, plan, tensor.Mask{})
	angles := rotary.Angles
	if ok && b.fits("Rotate", !angles.Present() || angles.Rows >= batch.positions && angles.Cols == batch.heads.Dim) {
		b.jobs.rotate = rotateJob{batch, elements[float32](rotary.QueryNorm), elements[float32](rotary.KeyNorm), rotary.Epsilon, view(angles)}
		b.team.run(&b.jobs.rotate, len(batch.tokens), rowGrain(qkv.Cols))
	}
}

func (j *rotateJob) run(w *worker, from, to int) {
	heads, dim := j.heads, j.heads.Dim
	for row := from; row < to; row++ {
		token, qkv := j.tokens[row], j.qkv.row(row)
		for i := range heads.Query + heads.KeyValue {
			head, norm := qkv[i*dim:][:dim], j.queryNorm
			if i >= heads.Query {
				norm = j.keyNorm
			}
			if norm != nil {
				w.rmsNorm(head, head, norm, j.epsilon)
			}
			if j.angles.Data != nil {
				w.Rotate(head, j.angles.row(token.position))
			}
		}
		for i := range heads.KeyValue {
			keys, values := j.cache.head(i)
			copy(keys.Row(token.slot, dim), qkv[(heads.Query+i)*dim:])
			copy(values.Row(token.slot, dim), qkv[(heads.Query+heads.KeyValue+i)*dim:])
		}
	}
}

// scores returns q·k for the queries of a piece that read one key head, a row for each token and
// query head, and a column for each of the positions from to to-1 that any of them sees.
//
// Keys are gathered by position, so where they lie in the cache cannot change a result.
func (b *batch) scores(w *worker, p *piece, head int) (scores simd.Rows, from, to int) {
	dim, group := b.heads.Dim, b.group()
	queries := w.matrix(0, p.tokens*group, dim)
	for i := range p.tokens {
		copy(queries.Row(i*group, group*dim), b.qkv.row(p.row + i)[head*group*dim:])
	}
	from, _ = p.visible(p.position, b.mask)
	_, to = p.visible(p.position+p.tokens-1, b.mask)
	scores = w.matrix(1, p.tokens*group, simd.Spread(roundUp(to-from, simd.Panel)))

	keys, _ := b.cache.head(head)
	panel := w.matrix(2, dim, simd.Panel)
	for position, span := range p.path.between(from, to) {
		for i := range span.Len {
			col := position + i - from
			lane := col % simd.Panel
			w.starts[lane] = (span.Slot + i) * dim
			if lane < simd.Panel-1 && col < to-from-1 {
				continue
			}
			for spare := lane + 1; spare < simd.Panel; spare++ {
				w.starts[spare] = w.starts[lane]
			}
			w.Transpose(panel.Data, keys.Data, &w.starts, dim)
			w.Product(scores.At(0, col-lane), queries.Left(p.tokens*group, dim), panel, false)
		}
	}
	return scores, from, to
}

// attendJob has an item for each piece and key head.
type attendJob struct {
	batch
	dst matrix
}

// Attend implements [tensor.Operations].
func (b *Backend) Attend(dst, qkv tensor.Tensor, cache tensor.Cache, plan tensor.Plan, mask tensor.Mask) {
	batch, ok := b.newBatch("Attend", qkv, cache, plan, mask)
	if ok && b.fits("Attend", dst.Rows >= len(batch.tokens) && dst.Cols == batch.heads.Query*batch.heads.Dim) {
		b.jobs.attend = attendJob{batch, view(dst)}
		b.team.run(&b.jobs.attend, len(batch.pieces)*batch.heads.KeyValue, 1)
	}
}

func (j *attendJob) run(w *worker, from, to int) {
	for item := from; item < to; item++ {
		if next := (item + 1) / j.heads.KeyValue; next < len(j.pieces) && j.pieces[next].tokens == 1 {
			j.prefetch(w, &j.pieces[next], (item+1)%j.heads.KeyValue)
		}
		j.attend(w, &j.pieces[item/j.heads.KeyValue], item%j.heads.KeyValue)
	}
}

// prefetch asks for the span that a decoding stream has to itself, which no other brings into cache.
func (j *attendJob) prefetch(w *worker, p *piece, head int) {
	keys, values := j.cache.head(head)
	own := p.path[len(p.path)-1]
	simd.Prefetch(w.Set, keys.Row(own.Slot, own.Len*keys.Stride))
	simd.Prefetch(w.Set, values.Row(own.Slot, own.Len*values.Stride))
}

func (j *attendJob) attend(w *worker, p *piece, head int) {
	dim, group, scale := j.heads.Dim, j.group(), j.scale()
	queries := p.tokens * group
	weights, from, to := j.scores(w, p, head)
	totals := w.buffer(3, queries)
	for i := range p.tokens {
		first, end := p.visible(p.position+i, j.mask)
		for query := i * group; query < (i+1)*group; query++ {
			row := weights.Row(query, to-from)
			seen := row[first-from : end-from]
			total, _ := w.Exp(seen, seen, w.Largest(seen), scale)
			totals[query] = float32(total)
			// Zero weights leave a sum exactly as it would be without their positions.
			clear(row[:first-from])
			clear(row[end-from:])
		}
	}

	_, values := j.cache.head(head)
	mixed := w.matrix(0, queries, values.Stride)
	for position, span := range p.path.between(from, to) {
		for done := 0; done < span.Len; done += valueDepth {
			left := weights.At(0, position+done-from).Left(queries, min(valueDepth, span.Len-done))
			for col := 0; col < dim; col += simd.Panel {
				w.Product(mixed.At(0, col), left, values.At(span.Slot+done, col), position+done > from)
			}
		}
	}
	for i := range p.tokens {
		dst := j.dst.row(p.row + i)[head*group*dim:]
		for member := range group {
			query := i*group + member
			w.Affine(dst[member*dim:][:dim], mixed.Row(query, dim), 1/totals[query], 0)
		}
	}
}

// watchJob has an item for each pick and key head.
type watchJob struct {
	batch
	entropy, mass, weights matrix
	picks                  []int32
}

// Watch implements [tensor.Operations].
func (b *Backend) Watch(dst tensor.AttentionViews, qkv tensor.Tensor, cache tensor.Cache, plan tensor.Plan, mask tensor.Mask, picks tensor.Tensor) {
	batch, ok := b.newBatch("Watch", qkv, cache, plan, mask)
	holds := func(t tensor.Tensor, rows, cols int) bool { return !t.Present() || t.Rows >= rows && t.Cols >= cols }
	heads := batch.heads
	if !ok || !b.fits("Watch", picks.Cols == 3 && holds(dst.Entropy, picks.Rows, heads.Query) && holds(dst.Mass, picks.Rows, heads.Query)) {
		return
	}
	j := &b.jobs.watch
	*j = watchJob{batch, view(dst.Entropy), view(dst.Mass), view(dst.Weights), elements[int32](picks)}
	for pick := range picks.Rows {
		if !b.within("row", j.picks[3*pick:][:1], len(j.tokens)) {
			return
		}
		token := j.tokens[j.picks[3*pick]]
		if _, end := j.pieces[token.piece].visible(token.position, mask); !b.fits("Watch", holds(dst.Weights, picks.Rows*heads.Query, end)) {
			return
		}
	}
	b.team.run(j, picks.Rows*heads.KeyValue, 1)
}

func (j *watchJob) run(w *worker, from, to int) {
	for item := from; item < to; item++ {
		j.watch(w, item/j.heads.KeyValue, item%j.heads.KeyValue)
	}
}

func (j *watchJob) watch(w *worker, pick, keyHead int) {
	row, massFrom, massTo := int(j.picks[3*pick]), int(j.picks[3*pick+1]), int(j.picks[3*pick+2])
	alone := j.pieces[j.tokens[row].piece]
	alone.row, alone.position, alone.tokens = row, j.tokens[row].position, 1
	scores, from, to := j.scores(w, &alone, keyHead)
	massFrom = min(max(massFrom, from), to)
	massTo = min(max(massTo, massFrom), to)
	for member := range j.group() {
		head, seen := keyHead*j.group()+member, scores.Row(member, to-from)
		total, moment := w.Exp(seen, seen, w.Largest(seen), j.scale())
		if j.entropy.Data != nil {
			j.entropy.row(pick)[head] = entropy(total, moment)
		}
		if j.mass.Data != nil {
			j.mass.row(pick)[head] = float32(w.Sum(seen[massFrom-from:massTo-from]) / total)
		}
		if j.weights.Data != nil {
			weights := j.weights.row(pick*j.heads.Query + head)
			clear(weights)
			w.Affine(weights[from:to], seen, float32(1/total), 0)
		}
	}
}
