package cpu

import (
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

const (
	// chunkTokens is the most tokens that pass over a panel together. Their sums, and their inputs
	// for one block, stay in the first-level cache.
	chunkTokens = 10 * simd.Tile
	// denseDepth is the number of rows of a dense panel that stay there while a chunk passes.
	denseDepth = 192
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

// inputsKey names one chunk of one call.
type inputsKey struct{ serial, token int }

// MatMul implements [tensor.Operations].
func (b *Backend) MatMul(dst, src tensor.Tensor, layer tensor.Linear, mode tensor.WriteMode) {
	l := layer.(*linear)
	if !b.fits("MatMul", l.bytes != nil && src.Rows >= dst.Rows && src.Cols == l.inputs && dst.Cols == l.outputs) || dst.Rows == 0 {
		return
	}
	j := &b.jobs.matMul
	*j = matMulJob{linear: l, dst: view(dst), src: view(src), add: mode == tensor.Add, tokens: dst.Rows, units: len(l.panels), serial: j.serial + 1}
	if l.activation == tensor.GatedSiLU {
		j.units /= 2
	}
	j.chunk = roundUp(ceilDiv(j.tokens, ceilDiv(j.tokens, chunkTokens)), simd.Tile)
	// A claim is about a microsecond of work; reading weights costs as much as a few more tokens.
	grain := ceilDiv(1<<13, (min(j.tokens, j.chunk)+4)*l.inputs)
	b.team.run(j, ceilDiv(j.tokens, j.chunk)*j.units, grain)
}

func (j *matMulJob) run(w *worker, from, to int) {
	for item := from; item < to; item++ {
		token, unit := item/j.units*j.chunk, item%j.units
		tokens := min(j.chunk, j.tokens-token)
		if j.activation == tensor.GatedSiLU {
			unit *= 2
		}
		p, sums := &j.panels[unit], w.matrix(0, tokens, simd.Panel)
		j.multiply(w, sums, p, token, tokens)
		switch j.activation {
		case tensor.GELU:
			w.GELU(sums.Data, sums.Data)
		case tensor.GatedSiLU:
			up := w.matrix(1, tokens, simd.Panel)
			j.multiply(w, up, &j.panels[unit+1], token, tokens)
			w.GatedSiLU(sums.Data, up.Data)
		}
		w.Move(j.dst.At(token, p.output), sums, tokens, p.outputs, j.add)
	}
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
	if key := (inputsKey{j.serial, token}); w.holds != key {
		w.Quantize(&w.inputs, j.src.At(token, 0), tokens, j.inputs/simd.Block, p.format)
		w.holds = key
	}
	block := 0
	for i := range p.segments {
		segment := &p.segments[i]
		w.ProductNF4(sums.Data, &w.inputs, block, simd.Weights{
			Codes:      p.weights[block*simd.BlockBytes:],
			ScaleCodes: p.scaleCodes[block*simd.Panel:][:segment.blocks*simd.Panel],
			Factors:    &segment.factors,
			Format:     p.format,
		})
		block += segment.blocks
	}
}
