package cpu

import (
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

const (
	// chunkTokens is the most tokens that pass over a panel together. Their sums, and their inputs
	// for one block, stay in the first-level cache. The crossed kernels' tiles of ten divide it too.
	chunkTokens = 10 * simd.Tile
	// leastChunk is enough tokens to repay expanding a panel again for them.
	leastChunk = 3 * simd.Tile
	smallLayer = 3 << 20 // bytes
	// denseDepth is the number of rows of a dense panel that stay there while a chunk passes.
	denseDepth = 192
	// bandPanels is the most panels whose results are written out together, a row at a time. Short
	// pieces of many rows would each miss the cache.
	bandPanels = 8
)

// matMulJob has an item for each chunk of tokens and each panel, or pair of gate and up panels.
type matMulJob struct {
	*linear
	dst, src      matrix
	add           bool
	tokens, chunk int
	units         int // items of a chunk
	serial        int
}

// itemKey names an item, or a token, of one call.
type itemKey struct{ serial, index int }

// MatMul implements [tensor.Operations].
func (b *Backend) MatMul(dst, src tensor.Tensor, layer tensor.Linear, mode tensor.WriteMode) {
	l := layer.(*linear)
	if !b.fits("MatMul", l.maps(src, dst)) || dst.Rows == 0 {
		return
	}
	j := &b.jobs.matMul
	*j = matMulJob{linear: l, dst: view(dst), src: view(src), add: mode == tensor.Add, tokens: dst.Rows, units: len(l.panels), serial: j.serial + 1}
	if l.activation == tensor.GatedSiLU {
		j.units /= 2
	}
	threads, chunks := len(b.team.workers), ceilDiv(j.tokens, chunkTokens)
	// Moving rows between cores weighs on a small layer, so there each thread gets its own tokens.
	if even := roundUp(chunks, threads); j.tokens >= even*leastChunk && len(l.bytes) <= smallLayer {
		chunks = even
	}
	j.chunk = ceilDiv(j.tokens, chunks)
	// A claim is at least a microsecond of work, in which reading weights counts as a few tokens. It
	// grows to a whole band while that leaves every worker many.
	items := ceilDiv(j.tokens, j.chunk) * j.units
	least := ceilDiv(1<<13, (min(j.tokens, j.chunk)+4)*l.inputs)
	grain := max(least, min(bandPanels, items/(12*threads)))
	// Fetching a chunk from another core takes longer than that core needs for its last few items.
	b.team.runLeaving(j, items, grain, 6*least)
}

func (l *linear) maps(src, dst tensor.Tensor) bool {
	return l.bytes != nil && src.Rows >= dst.Rows && src.Cols == l.inputs && dst.Cols == l.outputs
}

func (j *matMulJob) run(w *worker, from, to int) {
	if w.follows != (itemKey{j.serial, from}) {
		j.prefetch(w, from%j.units*len(j.panels)/j.units)
	}
	w.follows = itemKey{j.serial, to}
	for from < to {
		token, unit := from/j.units*j.chunk, from%j.units
		from += j.band(w, token, unit, min(to-from, j.units-unit, bandPanels))
	}
}

// prefetch starts the streams that the kernels keep running once they are under way.
func (j *matMulJob) prefetch(w *worker, first int) {
	p := &j.panels[first]
	simd.Prefetch(w.Set, p.scaleCodes[:min(cap(p.scaleCodes), simd.Lookahead/16)])
	simd.Prefetch(w.Set, p.segments[:min(cap(p.segments), 16)])
	simd.Prefetch(w.Set, p.weights)
	simd.Prefetch(w.Set, j.panels[first:min(len(j.panels), first+8)])
}

// band computes up to so many units of a chunk, and returns how many it did.
func (j *matMulJob) band(w *worker, token, unit, most int) int {
	tokens, perUnit := min(j.chunk, j.tokens-token), len(j.panels)/j.units
	results := w.matrix(0, most, tokens*simd.Panel)
	whole, partial := 0, 0
	for ; whole < most; whole++ {
		panels := j.panels[(unit+whole)*perUnit:]
		sums := simd.Rows{Data: results.Row(whole, results.Stride), Stride: simd.Panel}
		j.multiply(w, sums, &panels[0], token, tokens)
		switch j.activation {
		case tensor.GELU:
			w.GELU(sums.Data, sums.Data)
		case tensor.GatedSiLU:
			up := w.matrix(1, tokens, simd.Panel)
			j.multiply(w, up, &panels[1], token, tokens)
			w.GatedSiLU(sums.Data, up.Data)
		}
		if last := &panels[0]; last.outputs < simd.Panel {
			w.Move(j.dst.At(token, last.output), sums, tokens, last.outputs, j.add)
			partial = 1
			break
		}
	}
	if whole > 0 {
		dst := j.dst.At(token, j.panels[unit*perUnit].output)
		for i := range tokens {
			w.Move(simd.Rows{Data: dst.At(i, 0).Data, Stride: simd.Panel}, results.At(0, i*simd.Panel), whole, simd.Panel, j.add)
		}
	}
	return whole + partial
}

// multiply sets sums to a panel's bias plus its product with a chunk.
func (j *matMulJob) multiply(w *worker, sums simd.Rows, p *panel, token, tokens int) {
	if p.bias != nil {
		w.Move(sums, simd.Rows{Data: p.bias}, tokens, simd.Panel, false)
	} else {
		clear(sums.Data)
	}
	if !j.quantized {
		for k := 0; k < j.inputs; k += denseDepth {
			left := j.src.At(token, k).Left(tokens, min(denseDepth, j.inputs-k))
			switch p.dtype {
			case safetensors.BF16:
				w.ProductBF16(sums, left, cast[uint16](p.weights)[k*simd.Panel:], true)
			case safetensors.F16:
				w.ProductF16(sums, left, cast[uint16](p.weights)[k*simd.Panel:], true)
			default:
				w.Product(sums, left, simd.Rows{Data: cast[float32](p.weights)[k*simd.Panel:], Stride: simd.Panel}, true)
			}
		}
		return
	}

	// Each worker rounds a chunk for itself, which costs less than a panel and needs no barrier.
	if key := (itemKey{j.serial, token}); w.holds != key {
		w.Quantize(&w.inputs, j.src.At(token, 0), tokens, j.inputs/simd.Block, p.format)
		w.holds = key
	}
	block := 0
	for i := range p.segments {
		segment := &p.segments[i]
		w.ProductNF4(sums.Data, &w.inputs, block, &simd.Weights{
			Codes:      p.weights[block*simd.BlockBytes:],
			ScaleCodes: p.scaleCodes[block*simd.Panel:][:segment.blocks*simd.Panel],
			Factors:    &segment.factors,
			Format:     p.format,
		})
		block += segment.blocks
	}
}
