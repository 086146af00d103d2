package simd

import (
	"math"
	"slices"
)

// AVX2 has no int8 dot product into int32. Its VPMADDUBSW multiplies bytes into int16 sums, and widening
// each of those at once would take as many multiplications as the int16 kernel does. So the AVX2 kernel
// adds eight products in int16 before it widens them.
//
// Those eight inputs are a sub-block. Each sub-block has a scale of its own, which is chosen so that its sum
// cannot overflow. That scale is an integer multiple of the block's, as in llama.cpp's k-quants, and the
// instruction that widens a sum applies the multiplier at no cost.
//
// Of every 16 inputs, one sub-block has 0–3 and 8–11, and the other has the rest. The generators in _asm
// repeat these constants.
const (
	// unsignedLevelLimit is the largest level. Levels are unsigned, as VPMADDUBSW requires. A larger limit
	// would round the codebook more finely, and the inputs more coarsely.
	unsignedLevelLimit = 180
	// multiplierBytes is the size of the int16 multipliers that follow each block of inputs.
	multiplierBytes = 2 * Block / 8
)

// fitUnsignedLevels returns the factor and zero point for which codebook × factor + zero lies closest to
// whole numbers from 0 to unsignedLevelLimit. The zero point need not be whole, because the product
// subtracts it once for a whole block.
func fitUnsignedLevels(codebook *[16]float32) (factor, zero float64) {
	lowest := float64(min(slices.Min(codebook[:]), 0))
	span := max(float64(slices.Max(codebook[:])), minAbsmax) - lowest
	leastError := math.Inf(1)
	for top := float64(unsignedLevelLimit); top > unsignedLevelLimit*7/8; top -= 1.0 / 16 {
		for shift := -0.375; shift < 0.5; shift += 0.125 {
			f := top / span
			z := shift - lowest*f
			if squares := roundingError(codebook, f, z); squares < leastError {
				factor, zero, leastError = f, z, squares
			}
		}
	}
	return factor, zero
}
