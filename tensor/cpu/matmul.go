package cpu

import (
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// A matmul is blocked for the cache much as in BLIS (Van Zee and van de Geijn, 2015). The weights are
// packed into panels when they are loaded. The tokens are cut into chunks, and a micro-kernel of package
// simd multiplies one chunk by one panel.
const (
	// chunkTokens is the most tokens in a chunk. Their sums, and their inputs for one quantization
	// block, stay in the L1 cache. It is a multiple of every kernel's tile height, which is 3, 6, 10 or 12.
	chunkTokens = 10 * simd.TileRows
	// minChunkTokens is the smallest chunk that is worth dequantizing a panel once more.
	minChunkTokens = 3 * simd.TileRows
	// smallLayer is the size in bytes up to which threads divide a layer by tokens rather than by outputs.
	smallLayer = 3 << 20
	// denseKBlock is how much of the K dimension of a dense panel stays in the L1 cache for a whole chunk.
	denseKBlock = 192
	// groupPanels is the most panels whose results are written out together, a row at a time. Writing
	// each panel's short rows separately would miss the cache on every row.
	groupPanels = 8
)

// matMulJob has an item for each chunk of tokens and each unit. A unit is one panel or, under SwiGLU, a
// panel of gate and its panel of up.
type matMulJob struct {
	*linear
	dst, src      matrix
	add           bool
	tokens, chunk int
	units         int // for each chunk
	serial        int // counts the calls of MatMul
}

// itemKey identifies an item or a token within one call of MatMul.
type itemKey struct{ serial, index int }

// MatMul implements [tensor.Operations].
func (b *Backend) MatMul(dst, src tensor.Tensor, layer tensor.Linear, mode tensor.WriteMode) {
	l := layer.(*linear)
	if !b.checkShapes("MatMul", l.fits(src, dst)) || dst.Rows == 0 {
		return
	}
	j := &b.jobs.matMul
	*j = matMulJob{linear: l, dst: view(dst), src: view(src), add: mode == tensor.Add, tokens: dst.Rows, units: len(l.panels), serial: j.serial + 1}
	if l.activation == tensor.GatedSiLU {
		j.units /= 2
	}
	threads, chunks := len(b.pool.workers), ceilDiv(j.tokens, chunkTokens)
	// In a small layer, moving rows between cores is a large part of the time. A number of chunks that
	// the threads divide evenly gives each thread its own tokens.
	even := roundUp(chunks, threads)
	if j.tokens >= even*minChunkTokens && len(l.bytes) <= smallLayer {
		chunks = even
	}
	j.chunk = ceilDiv(j.tokens, chunks)
	// A worker claims at least a microsecond of work; reading the weights costs about as much as four
	// more tokens. It claims up to a whole group of panels, if each worker still gets a dozen claims.
	items := ceilDiv(j.tokens, j.chunk) * j.units
	least := ceilDiv(1<<13, (min(j.tokens, j.chunk)+4)*l.inputs)
	grain := max(least, min(groupPanels, items/(12*threads)))
	// A thief must first fetch the chunk from its owner's core. That takes longer than the last few items.
	b.pool.runReserving(j, items, grain, 6*least)
}

func (l *linear) fits(src, dst tensor.Tensor) bool {
	return l.bytes != nil && src.Rows >= dst.Rows && src.Cols == l.inputs && dst.Cols == l.outputs
}

func (j *matMulJob) run(w *worker, from, to int) {
	if w.nextItem != (itemKey{j.serial, from}) {
		j.prefetch(w, from%j.units*len(j.panels)/j.units)
	}
	w.nextItem = itemKey{j.serial, to}
	for from < to {
		token, unit := from/j.units*j.chunk, from%j.units
		from += j.computeGroup(w, token, unit, min(to-from, j.units-unit, groupPanels))
	}
}

// prefetch requests the start of a panel. From there on, the kernels prefetch for themselves.
func (j *matMulJob) prefetch(w *worker, first int) {
	p := &j.panels[first]
	simd.Prefetch(w.Set, p.scaleCodes[:min(cap(p.scaleCodes), simd.PrefetchBytes/16)])
	simd.Prefetch(w.Set, p.segments[:min(cap(p.segments), 16)])
	simd.Prefetch(w.Set, p.weights)
	simd.Prefetch(w.Set, j.panels[first:min(len(j.panels), first+8)])
}

// computeGroup computes up to limit consecutive units of a chunk, and returns how many it did. It stops
// after a panel that is not full.
func (j *matMulJob) computeGroup(w *worker, token, unit, limit int) int {
	tokens, perUnit := min(j.chunk, j.tokens-token), len(j.panels)/j.units
	results := w.matrix(0, limit, tokens*simd.Panel)
	whole, partial := 0, 0
	for ; whole < limit; whole++ {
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
		for k := 0; k < j.inputs; k += denseKBlock {
			left := j.src.At(token, k).Left(tokens, min(denseKBlock, j.inputs-k))
			switch p.dtype {
			case safetensors.BF16:
				w.ProductBF16(sums, left, simd.Cast[uint16](p.weights)[k*simd.Panel:], true)
			case safetensors.F16:
				w.ProductF16(sums, left, simd.Cast[uint16](p.weights)[k*simd.Panel:], true)
			default:
				w.Product(sums, left, simd.Rows{Data: simd.Cast[float32](p.weights)[k*simd.Panel:], Stride: simd.Panel}, true)
			}
		}
		return
	}

	// Each worker quantizes the chunk for itself. That costs less than one panel, and needs no barrier.
	if key := (itemKey{j.serial, token}); w.quantizedChunk != key {
		w.Quantize(&w.inputs, j.src.At(token, 0), tokens, j.inputs/simd.Block, p.format)
		w.quantizedChunk = key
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
