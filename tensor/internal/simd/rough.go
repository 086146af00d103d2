package simd

import (
	"math"
	"slices"

	"github.com/midlayer/midlayer/safetensors"
)

// A rough product stands in for a dense one, with a known bound on the difference. It rounds each
// row of inputs, and all weights, to whole multiples of a unit, and sums a whole row in int32.
const (
	// By Cauchy and Schwarz, vectors of these lengths have a product that fits int32. With
	// inputLimit, any level plus any input fits int16, as the crossed kernels need.
	levelLength = 24000
	inputLength = 85000
	// maxRoughDepth keeps rounding from adding 1% to a length.
	maxRoughDepth = 1 << 15
	// crossSpan is the distance between the pairs of inputs that the crossed kernels correct for.
	crossSpan = 6
)

// HasRough reports whether the set has a rough product of the given depth.
func (s *Set) HasRough(depth int) bool {
	return s.productRough != nil && depth%Block == 0 && depth <= maxRoughDepth
}

// Moderate reports whether rows of this length are far from overflow and underflow, as the bound needs.
func Moderate(length float64) bool { return length > 0x1p-40 && length < 0x1p40 }

// Narrow rounds a panel of weights, [depth, Panel], for ProductRough, and returns the greatest
// length of one output's weights. The levels are of use if longest is Moderate, and no less than that.
func (s *Set) Narrow(levels []int16, squares *[Panel]float32, weights []byte, dtype safetensors.DType, longest float64) float64 {
	narrow, size := s.narrowF32, 4
	switch dtype {
	case safetensors.F16:
		narrow, size = s.narrowF16, 2
	case safetensors.BF16:
		narrow, size = s.narrowBF16, 2
	}
	narrow(levels, squares, weights[:size*len(levels)], float32(levelLength/longest))
	return math.Sqrt(float64(slices.Max(squares[:])))
}

// RoughInputs are rows rounded for ProductRough.
type RoughInputs struct {
	values []int16 // [blocks, tokens, Block]
	notes  []note  // [tokens]
}

// Resize makes room for rows, whose contents are undefined.
func (r *RoughInputs) Resize(tokens, depth int) {
	r.values, r.notes = Grow(&r.values, tokens*depth), Grow(&r.notes, tokens)
}

// Round sets one token's row, for weights narrowed with the given length. It returns the most by
// which a rough product of the row can differ from Product's, which may be +Inf.
func (s *Set) Round(dst *RoughInputs, token int, row []float32, longest float64) (bound float64) {
	length, peak := math.Sqrt(s.Dot(row, row)), float32(0)
	if !Moderate(length) {
		return math.Inf(1)
	}
	for _, x := range row {
		peak = max(peak, x, -x)
	}
	factor := min(inputLength/length, inputLimit/float64(peak))
	var magnitudes, lost float64
	var correction int32
	for block := range len(row) / Block {
		values := (*[Block]int16)(dst.values[(block*len(dst.notes)+token)*Block:])
		for i, x := range row[block*Block:][:Block] {
			scaled := float64(x) * factor
			rounded := math.RoundToEven(scaled)
			values[i], magnitudes, lost = int16(rounded), magnitudes+math.Abs(scaled), lost+(scaled-rounded)*(scaled-rounded)
		}
		for i := 0; i < Block; i += crossSpan {
			correction += int32(values[i])*int32(values[i+2]) + int32(values[i+1])*int32(values[i+3])
		}
	}
	unit := longest / levelLength / factor
	dst.notes[token] = note{float32(unit), correction}
	// Each level is off by at most a half. The inputs' errors meet levels of a known length. And
	// float32 rounds once for each term of Product, and a few times here.
	ofLevels, ofInputs := magnitudes/2*unit, math.Sqrt(lost)*levelLength*unit
	return 1.02 * (ofLevels + ofInputs + float64(len(row)+8)*0x1p-24*length*longest)
}

// ProductRough sets Panel columns of dst to the product of inputs and a narrowed panel. Meanwhile it
// asks memory for next.
func (s *Set) ProductRough(dst Rows, inputs *RoughInputs, levels []int16, next []byte) {
	tokens := len(inputs.notes)
	s.productRough(dst.panel(tokens), dst.Stride, inputs.values, inputs.notes, levels[:len(inputs.values)/tokens*Panel], next)
}
