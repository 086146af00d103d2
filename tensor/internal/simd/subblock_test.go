package simd

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/midlayer/midlayer/tensor"
)

// subBlockOf returns the sub-block of the input that is stored at position i of a block.
func subBlockOf(i int) int { return i/16*2 + i%4/2 }

// decodeSubBlocks returns one block's inputs in their stored order, each times its sub-block's multiplier.
func decodeSubBlocks(stored []int8) (inputs [Block]int64) {
	multipliers := Cast[int16](stored[Block:][:multiplierBytes])
	for i := range inputs {
		inputs[i] = int64(stored[i]) * int64(multipliers[subBlockOf(i)])
	}
	return inputs
}

// withWideSums returns the set with a product that sums in int64, where nothing can overflow or saturate.
func withWideSums(set *Set) *Set {
	wide := *set
	wide.productNF4Int8 = func(sums []float32, inputs []int8, headers []blockHeader, tokens int, codes, scaleCodes []byte, factors *[Panel]float32, format *Format, outliers []outlier) {
		for block := range len(scaleCodes) / Panel {
			var own []outlier
			own, outliers = nextBlock(outliers)
			for j := range Panel {
				code := func(group, shift int) uint32 {
					return binary.LittleEndian.Uint32(codes[block*BlockBytes+group+4*j:]) >> shift & 15
				}
				scale := format.scaleMap[scaleCodes[block*Panel+j]]*factors[j] + format.offset
				for token := range tokens {
					index, sum := block*tokens+token, 0.0
					for i, x := range decodeSubBlocks(inputs[index*(Block+multiplierBytes):]) {
						sum += (float64(format.levels[code(i/8*Panel*4, codeShift(int8Order[i&7]))]) - float64(format.zero)) * float64(x)
					}
					sums[token*Panel+j] += float32(sum) * headers[index].scale * scale
				}
				for _, o := range own {
					sums[int(o.sums)/4+j] += format.codebook[code(int(o.codes), int(o.shift))] * scale * o.value
				}
			}
		}
	}
	return &wide
}

func TestSubBlocksAreRoundedFinelyAndCannotOverflow(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set) {
		if set.quantizeSubBlocks == nil {
			t.Skip("the set has no sub-blocks")
		}
		random := rand.New(rand.NewPCG(1, 2))
		for trial := range 2000 {
			// The trials range from zero-mean inputs to inputs of one sign, and from even sizes to very uneven ones.
			mean, spread := 3*float64(trial%5-2), float64(trial%4)
			row, largest := make([]float32, Block), 0.0
			for i := range row {
				row[i] = float32((mean + random.NormFloat64()) * math.Exp(spread*random.NormFloat64()))
				largest = max(largest, math.Abs(float64(row[i])))
			}
			stored, header := make([]int8, Block+multiplierBytes), make([]blockHeader, 1)
			set.quantizeSubBlocks(stored, header, make([]uint64, 1), row, 1, 1, infinity, 0)

			var positive, negative [Block / 8]int
			var size [Block / 8]float64
			for i, x := range stored[:Block] {
				positive[subBlockOf(i)] += max(int(x), 0)
				negative[subBlockOf(i)] += max(-int(x), 0)
				size[subBlockOf(i)] += math.Abs(float64(row[i&^7+int8Order[i&7]]))
			}
			for i, x := range decodeSubBlocks(stored) {
				sub, want := subBlockOf(i), float64(row[i&^7+int8Order[i&7]])
				if sum := max(positive[sub], negative[sub]); sum*unsignedLevelLimit > math.MaxInt16 {
					t.Fatalf("trial %d: inputs that add up to %d can overflow", trial, sum)
				}
				// A step is at most the sub-block's size over 127, rounded up to a multiple of the block's scale.
				scale := float64(header[0].scale)
				if got := float64(x) * scale; math.Abs(got-want) > 0.501*(size[sub]/int8Limit+scale) || scale > largest/50_000 {
					t.Fatalf("trial %d: %v became %v, with a scale of %v", trial, want, got, scale)
				}
			}
		}
	})
}

func TestUnsignedLevelsStayInRange(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set) {
		if set.quantizeSubBlocks == nil {
			t.Skip("the set has no sub-blocks")
		}
		codebooks := [][16]float32{testCodebook, {1}, {-1}, {}}
		for seed := range uint64(20) {
			codebooks = append(codebooks, [16]float32(normal(16, seed)))
		}
		for _, codebook := range codebooks {
			format := set.NewFormat(&codebook, new([256]float32), 0, tensor.Int8)
			for i, level := range format.levels {
				got := (float32(level) - format.zero) * format.unit
				if level < 0 || level > unsignedLevelLimit || !(math.Abs(float64(got-codebook[i])) <= 0.501*float64(format.unit)) {
					t.Errorf("%v became level %d, which stands for %v", codebook[i], level, got)
				}
			}
		}
	})
}
