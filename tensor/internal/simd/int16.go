package simd

import "math"

// These kernels compute attention's two products in int16. Keys and values play the part of an NF4
// product's levels, and are rounded to the same limit, with one scale for each token and head.

// HasInt16 reports whether the set has ProductInt16, which it does if that is faster than Product.
func (s *Set) HasInt16() bool { return s.productInt16 != nil }

// Int16Block is the right side of ProductInt16: Block rows and Panel columns. The generators in _asm know
// the offsets of its fields.
type Int16Block struct {
	Scales [Panel]float32 // one for each column
	_      [Panel]int32   // scratch space for the Winograd kernels
	// levels is [Block / 2, Panel, 2]. The rows are in inputOrder, and each two are interleaved.
	levels [Block * Panel]int16
	starts [Block]int // scratch space for GatherRows
}

// QuantizeKey rounds a key for GatherColumns, and returns its scale. len(dst) is a multiple of 8, and
// elements past the end of src become zero.
func QuantizeKey(dst []int16, src []float32) (scale float32) {
	absmax := absmaxOf(src)
	factor := levelLimit / absmax
	for i := range dst {
		var x float32
		if from := i&^7 + inputOrder[i&7]; from < len(src) {
			x = src[from]
		}
		dst[i] = roundToInt16(x * factor)
	}
	return absmax / levelLimit
}

// QuantizeValue rounds a value vector for GatherRows, and returns its scale. Elements past the end of src
// become zero. If src holds NaN or an infinity, so does the scale.
func QuantizeValue(dst []int16, src []float32) (scale float32) {
	absmax := absmaxOf(src)
	factor := levelLimit / absmax
	for i, x := range src {
		dst[i] = roundToInt16(x * factor)
	}
	clear(dst[len(src):])
	return absmax / levelLimit
}

// absmaxOf compares the floats' bits as integers, which ranks NaN above every number.
func absmaxOf(values []float32) float32 {
	bits := math.Float32bits(minAbsmax)
	for _, x := range values {
		bits = max(bits, math.Float32bits(x)&^(1<<31))
	}
	return math.Float32frombits(bits)
}

// roundToInt16 adds a constant that rounds x to an integer, and leaves that integer in the low bits.
func roundToInt16(x float32) int16 { return int16(math.Float32bits(x + 3<<22)) }

// GatherColumns sets column j of dst to the count int16 values at src[starts[j]:], which QuantizeKey wrote,
// and then zeros. src holds two of them in each element, so that the float32 transposition interleaves them.
func (s *Set) GatherColumns(dst *Int16Block, src []float32, starts *[Panel]int, count int) {
	s.Transpose(Cast[float32](dst.levels[:]), src, starts, count/2)
	clear(dst.levels[count*Panel:])
}

// GatherRows sets row k of dst to src[starts[k]:][:Panel].
func (s *Set) GatherRows(dst *Int16Block, src []int16, starts *[Block]int) {
	for k := range starts {
		start := starts[k&^7+inputOrder[k&7]]
		_ = src[start : start+Panel]
		dst.starts[k] = start
	}
	s.interleaveRows(&dst.levels, src, &dst.starts)
}

// QuantizeLeft fills dst from src, as the left side of ProductInt16.
func (s *Set) QuantizeLeft(dst *Inputs, src Rows, rows, blocks int) {
	s.quantizeRows(dst, src, rows, blocks, 1)
}

// ProductInt16 adds to Panel columns of sums the product of one block of left and right. The block is summed
// exactly, and then scaled.
func (s *Set) ProductInt16(sums Rows, left *Inputs, block int, right *Int16Block) {
	from, to := block*left.tokens, (block+1)*left.tokens
	s.productInt16(sums.panel(left.tokens), sums.Stride, left.values[from*Block:to*Block], left.headers[from:to], right)
}
