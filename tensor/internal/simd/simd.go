// Package simd holds the inner loops of the CPU backend and of package dense, once in portable Go
// and once for each instruction set. Blocking and threading belong to the callers.
//
// The matrix products are GEMM micro-kernels. Each multiplies any number of rows by a panel, which is
// [Panel] columns of the right-hand matrix, and keeps a tile of sums in registers.
//
// The portable loops define what a kernel does. Within one [Set], a result depends only on the
// values that enter it, never on their address or on how many rows share the call.
package simd

//go:generate go run -C _asm . -dir ..

// Set is the kernels of one instruction set. Its methods check slice bounds and then call its
// function fields, which do not.
type Set struct {
	Name string

	affine       func(dst, src []float32, factor, offset float32)
	addScaled    func(dst, src []float32, factor float32)
	multiply     func(dst, a, b []float32, factor float32)
	maximum      func(dst, src []float32)
	rope         func(low, high, cos, sin []float32)
	gatedSiLU    func(gate, up []float32)
	gelu         func(dst, src []float32)
	geluGradient func(gradient, src []float32)
	adamW        func(weights, gradient, mean, square []float32, keep, beta1, beta2, rate, epsilon float32)
	scoreBounds  func(dst, weights []float32, key0, key1 int32)

	sum       func(x []float32) float32
	dot       func(a, b []float32) float32
	largest   func(x []float32) float32
	exp       func(dst, src []float32, shift, factor float32) (sum, moment float32)
	sumAbove  func(weights, x []float32, threshold float32) float32
	skipBelow func(x []float32, threshold float32) int // may stop up to a vector before the first match

	prefetch    func(start *byte, bytes int)
	copyPanel   func(dst []float32, dstStride int, src []float32, srcStride, rows int)
	addPanel    func(dst []float32, dstStride int, src []float32, srcStride, rows int)
	transpose   func(dst, src []float32, starts *[Panel]int, kSize int)
	productF32  func(c []float32, cStride int, a []float32, aStride, aStep int, b []float32, bStride, rows, kSize int, add bool)
	productF16  func(c []float32, cStride int, a []float32, aStride, aStep int, b []uint16, bStride, rows, kSize int, add bool)
	productBF16 func(c []float32, cStride int, a []float32, aStride, aStep int, b []uint16, bStride, rows, kSize int, add bool)

	quantize   func(dst []int16, headers []blockHeader, src []float32, tokens int, unit float32)
	productNF4 func(sums []float32, inputs []int16, headers []blockHeader, tokens int, codes, scaleCodes []byte, factors *[Panel]float32, format *Format)

	// These are nil unless int8 products are faster than int16 ones. A set has one of the two quantizers.
	// See int8.go and subblock.go.
	quantizeSubBlocks func(dst []int8, headers []blockHeader, masks []uint64, src []float32, tokens int, unit, threshold, minusZero float32)
	quantizeInt8      func(dst []int8, headers []blockHeader, masks []uint64, src []float32, tokens int, unit, threshold float32)
	productNF4Int8    func(sums []float32, inputs []int8, headers []blockHeader, tokens int, codes, scaleCodes []byte, factors *[Panel]float32, format *Format, outliers []outlier)

	// These are nil unless int16 products are faster than float32 ones. See approx.go and int16.go.
	quantizeF32, quantizeF16, quantizeBF16 func(dst []int16, squares *[Panel]float32, src []byte, factor float32)
	productApprox                          func(dst []float32, dstStride int, inputs []int16, headers []blockHeader, levels []int16, next []byte)
	productInt16                           func(sums []float32, stride int, inputs []int16, headers []blockHeader, right *Int16Block)
	interleaveRows                         func(dst *[Block * Panel]int16, src []int16, starts *[Block]int)
}

// Available returns the sets that this machine can run, the fastest first.
func Available() []*Set { return append(vectorSets(), &portable) }
