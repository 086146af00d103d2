package simd

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// An int8 product rounds both the codebook and the inputs to ±127.
//
// A transformer's activations have a few outliers, and one outlier would make the scale of its whole block
// coarse. So outliers are taken out of their blocks and multiplied in float32, as in LLM.int8() (Dettmers
// et al., 2022, arXiv:2208.07339). That method picks outlier columns for a whole batch. Here each row has its
// own, so that its result does not depend on the batch.
const (
	int8Limit = 127
	// outlierThreshold is the magnitude above which an input is an outlier, as a multiple of its row's
	// root mean square. At most one input in outlierThreshold² can exceed it.
	outlierThreshold = 4
)

// int8Order is inputOrder for int8: the inputs of the low nibbles of four code bytes, then those of the high ones.
var int8Order = [8]int{1, 3, 5, 7, 0, 2, 4, 6}

// HasInt8 reports whether the set has int8 kernels, which it does if they are faster than its int16 ones.
func (s *Set) HasInt8() bool { return s.productNF4Int8 != nil }

// WithInt8 returns the set, with the portable int8 kernels if it has none of its own. Those are slow. They
// define what the others do, and let any machine test the code around them.
func (s *Set) WithInt8() *Set {
	set := *s
	if !set.HasInt8() {
		set.quantizeInt8, set.productNF4Int8 = quantizeInt8Portable, productNF4Int8Portable
	}
	return &set
}

// fitSignedLevels returns the factor for which codebook × factor lies closest to whole numbers within ±127.
// For NF4 that is about 124.1.
func fitSignedLevels(codebook *[16]float32, absmax float64) (factor float64) {
	leastError := math.Inf(1)
	for top := float64(int8Limit); top > 112; top -= 1.0 / 16 {
		if squares := roundingError(codebook, top/absmax, 0); squares < leastError {
			factor, leastError = top/absmax, squares
		}
	}
	return factor
}

// roundingError returns the squared error of rounding codebook × factor + zero, in the codebook's units.
func roundingError(codebook *[16]float32, factor, zero float64) (squares float64) {
	for _, value := range codebook {
		level := float64(value)*factor + zero
		difference := level - math.RoundToEven(level)
		squares += difference * difference
	}
	return squares / (factor * factor)
}

// int8BlockBytes is the size of one token's quantized inputs for one block.
func (s *Set) int8BlockBytes() int {
	if s.quantizeSubBlocks != nil {
		return Block + multiplierBytes
	}
	return Block
}

type int8Inputs struct {
	values   []int8    // [blocks, tokens, int8BlockBytes], with 0 in place of each outlier
	masks    []uint64  // [blocks, tokens]: bit i is set if input i of the block is an outlier
	outliers []outlier // ordered by block, then token, then input; a sentinel ends each block
	starts   []int32   // where each block starts in outliers, and then where the last one ends
}

// outlier is an input that is multiplied in float32, in the form that the kernels read.
type outlier struct {
	sums  uint32 // the offset in bytes of its token's sums
	codes uint32 // the offset in bytes of its group of codes within the block
	shift uint32 // the position in bits of its code within each 32-bit lane of the group
	value float32
}

// sentinel follows the outliers of each block. Its sums lie past those of any token, which ends a kernel's loop.
var sentinel = outlier{sums: math.MaxUint32}

// nextBlock splits the first block's outliers from those of later blocks.
func nextBlock(outliers []outlier) (first, rest []outlier) {
	end := slices.Index(outliers, sentinel)
	return outliers[:end], outliers[end+1:]
}

// codeShift returns the position of an input's code in its 32-bit lane. The first of two codes is in the
// high nibble of their byte.
func codeShift(input int) int { return 4 * (input&7 ^ 1) }

func (s *Set) quantizeRowsInt8(dst *Inputs, src Rows, tokens, blocks int, format *Format) {
	in, size := &dst.int8, s.int8BlockBytes()
	dst.tokens, dst.headers = tokens, Grow(&dst.headers, blocks*tokens)
	in.values, in.masks = Grow(&in.values, blocks*tokens*size), Grow(&in.masks, blocks*tokens)
	for token := range tokens {
		row := src.Row(token, blocks*Block)
		threshold := float32(outlierThreshold * math.Sqrt(s.Dot(row, row)/float64(len(row))))
		values, headers, masks := in.values[token*size:], dst.headers[token:], in.masks[token:]
		if s.quantizeSubBlocks != nil {
			s.quantizeSubBlocks(values, headers, masks, row, tokens, format.unit, threshold, -format.zero)
		} else {
			s.quantizeInt8(values, headers, masks, row, tokens, format.unit/int8Limit, threshold)
		}
	}

	in.outliers, in.starts = in.outliers[:0], append(in.starts[:0], 0)
	for block := range blocks {
		for token, mask := range in.masks[block*tokens:][:tokens] {
			for ; mask != 0; mask &= mask - 1 {
				i := bits.TrailingZeros64(mask)
				in.outliers = append(in.outliers, outlier{
					sums:  uint32(token * Panel * 4),
					codes: uint32(i / 8 * Panel * 4),
					shift: uint32(codeShift(i)),
					value: src.Data[token*src.Stride+block*Block+i],
				})
			}
		}
		in.outliers = append(in.outliers, sentinel)
		in.starts = append(in.starts, int32(len(in.outliers)))
	}
}

// quantizeInt8Portable quantizes one row. In dst, headers and masks, its blocks are tokens entries apart.
func quantizeInt8Portable(dst []int8, headers []blockHeader, masks []uint64, src []float32, tokens int, unit, threshold float32) {
	for block := range len(src) / Block {
		values := [Block]float32(src[block*Block:])
		absmax, mask := float32(minAbsmax), uint64(0)
		for i, x := range values {
			if x > threshold || x < -threshold {
				values[i] = 0
				mask |= 1 << i
			} else {
				absmax = max(absmax, x, -x)
			}
		}
		headers[block*tokens].scale, masks[block*tokens] = absmax*unit, mask
		factor := int8Limit / absmax
		for i := range values {
			dst[block*tokens*Block+i] = int8(math.RoundToEven(float64(values[i&^7+int8Order[i&7]] * factor)))
		}
	}
}

// productNF4Int8Portable adds, for each block in order, its integer product and then its outliers.
func productNF4Int8Portable(sums []float32, inputs []int8, headers []blockHeader, tokens int, codes, scaleCodes []byte, factors *[Panel]float32, format *Format, outliers []outlier) {
	var levels [Block]int32
	for block := range len(scaleCodes) / Panel {
		var own []outlier
		own, outliers = nextBlock(outliers)
		for j := range Panel {
			code := func(group, shift int) uint32 {
				return binary.LittleEndian.Uint32(codes[block*BlockBytes+group+4*j:]) >> shift & 15
			}
			for i := range levels {
				levels[i] = int32(format.levels[code(i/8*Panel*4, codeShift(int8Order[i&7]))])
			}
			scale := format.scaleMap[scaleCodes[block*Panel+j]]*factors[j] + format.offset
			for token := range tokens {
				var sum int32
				for i, x := range (*[Block]int8)(inputs[(block*tokens+token)*Block:]) {
					sum += levels[i] * int32(x)
				}
				sums[token*Panel+j] += float32(sum) * headers[block*tokens+token].scale * scale
			}
			for _, o := range own {
				sums[int(o.sums)/4+j] += format.codebook[code(int(o.codes), int(o.shift))] * scale * o.value
			}
		}
	}
}
