package simd

import (
	"math"

	"github.com/midlayer/midlayer/tensor"
)

// An NF4 product multiplies integers. The codebook's 16 values are rounded to integer levels, and each
// block of inputs is rounded with absmax scaling. In int16, the limits are the largest for which the sum of
// a block's 64 products fits an int32.
const (
	// Block is the number of weights of a row that share a scale.
	Block = 64
	// BlockBytes is the size of the codes of one block of a panel.
	BlockBytes = Block * Panel / 2

	levelLimit = 4095
	inputLimit = 8191
	// minAbsmax keeps the reciprocal of a block's largest input finite.
	minAbsmax = 0x1p-100
)

// inputOrder is the order in which every eight inputs are stored as int16. It is the order in which
// 16-bit shifts bring the nibbles out of four bytes of codes, so the codes never need shuffling.
var inputOrder = [8]int{1, 5, 0, 4, 3, 7, 2, 6}

// Format describes how to dequantize a matrix, and the integer type in which it is multiplied. The
// generators in _asm know the offsets of its fields.
type Format struct {
	levels    [16]int16
	low, high [16]byte // the bytes of levels; in int8, low is the whole level
	scaleMap  [256]float32
	codebook  [16]float32
	planes    [4][16]byte // the bytes of codebook, from the least significant
	offset    float32
	unit      float32 // the codebook value that a step of one level stands for
	zero      float32 // the level that stands for 0
	int8      bool
}

// NewFormat describes weights codebook[code] × (scaleMap[scale code] × factor + offset). precision is
// Int16, or Int8 for a set that has int8 kernels.
func (s *Set) NewFormat(codebook *[16]float32, scaleMap *[256]float32, offset float32, precision tensor.Precision) *Format {
	format := &Format{scaleMap: *scaleMap, codebook: *codebook, offset: offset, int8: precision == tensor.Int8}
	absmax := float32(minAbsmax)
	for _, value := range codebook {
		absmax = max(absmax, value, -value)
	}
	factor, zero := levelLimit/float64(absmax), 0.0
	switch {
	case format.int8 && s.quantizeSubBlocks != nil:
		factor, zero = fitUnsignedLevels(codebook)
	case format.int8:
		factor = fitSignedLevels(codebook, float64(absmax))
	}
	format.unit, format.zero = float32(1/factor), float32(zero)
	for i, value := range codebook {
		level := int16(math.Round(float64(value)*factor + zero))
		format.levels[i], format.low[i], format.high[i] = level, byte(level), byte(level>>8)
		for plane := range format.planes {
			format.planes[plane][i] = byte(math.Float32bits(value) >> (8 * plane))
		}
	}
	return format
}

// Inputs are rows that have been quantized for a product.
type Inputs struct {
	tokens  int
	values  []int16       // [blocks, tokens, Block]
	headers []blockHeader // [blocks, tokens]
	int8    int8Inputs    // in place of values, for an int8 format
}

// blockHeader describes one quantized block of one token's inputs.
type blockHeader struct {
	scale      float32
	correction int32 // the part of the integer sum that depends only on the inputs; see _asm
}

// Quantize fills dst from src, for any matrix with the codebook and precision of format. A block that
// holds NaN or an infinity makes its row's products NaN or infinite.
func (s *Set) Quantize(dst *Inputs, src Rows, tokens, blocks int, format *Format) {
	if format.int8 {
		s.quantizeRowsInt8(dst, src, tokens, blocks, format)
	} else {
		s.quantizeRows(dst, src, tokens, blocks, format.unit)
	}
}

// quantizeRows rounds to int16. It multiplies every block's scale by unit, which saves the product a step.
func (s *Set) quantizeRows(dst *Inputs, src Rows, tokens, blocks int, unit float32) {
	dst.tokens = tokens
	dst.values, dst.headers = Grow(&dst.values, blocks*tokens*Block), Grow(&dst.headers, blocks*tokens)
	for token := range tokens {
		s.quantize(dst.values[token*Block:], dst.headers[token:], src.Row(token, blocks*Block), tokens, unit/inputLimit)
	}
}

// Weights are consecutive quantization blocks of a panel. Each output has one factor for all of them.
type Weights struct {
	Codes      []byte // [blocks, 8, Panel, 4]: four bytes of a row at a time, as bitsandbytes packs them
	ScaleCodes []byte // [blocks, Panel]
	Factors    *[Panel]float32
	Format     *Format
}

// ProductNF4 adds to sums, [tokens, Panel], the product of weights with the inputs from the given
// block on. Each block is summed exactly, then scaled and added in order.
func (s *Set) ProductNF4(sums []float32, inputs *Inputs, block int, weights *Weights) {
	blocks := len(weights.ScaleCodes) / Panel
	from, to := block*inputs.tokens, (block+blocks)*inputs.tokens
	sums, headers, codes := sums[:inputs.tokens*Panel], inputs.headers[from:to], weights.Codes[:blocks*BlockBytes]
	if weights.Format.int8 {
		in, size := &inputs.int8, s.int8BlockBytes()
		s.productNF4Int8(sums, in.values[from*size:to*size], headers, inputs.tokens,
			codes, weights.ScaleCodes, weights.Factors, weights.Format, in.outliers[in.starts[block]:in.starts[block+blocks]])
		return
	}
	s.productNF4(sums, inputs.values[from*Block:to*Block], headers, inputs.tokens,
		codes, weights.ScaleCodes, weights.Factors, weights.Format)
}
