package simd

import (
	"math"
	"slices"
	"testing"

	"github.com/midlayer/midlayer/tensor"
)

var testCodebook = [16]float32{-1, -0.7, -0.5, -0.4, -0.3, -0.2, -0.1, 0, 0.1, 0.15, 0.25, 0.3, 0.45, 0.55, 0.75, 1}

func eachPrecision(t *testing.T, test func(*testing.T, *Set, tensor.Precision)) {
	eachSet(t, func(t *testing.T, set *Set) {
		t.Run("int16", func(t *testing.T) { test(t, set, tensor.Int16) })
		if set.HasInt8() || set == &portable {
			t.Run("int8", func(t *testing.T) { test(t, set.WithInt8(), tensor.Int8) })
		}
	})
}

const testBlocks = 3

// productNF4 multiplies rows of testBlocks blocks by a panel whose codes and scale codes repeat a pattern.
// It takes the first block and the rest in two calls. One more row of sums follows, which must not change.
func productNF4(set *Set, precision tensor.Precision, rows []float32, pattern []byte) []float32 {
	scaleMap, bytes := [256]float32(normal(256, 6)), slices.Repeat(pattern, testBlocks*BlockBytes)
	factors, format := (*[Panel]float32)(normal(Panel, 7)), set.NewFormat(&testCodebook, &scaleMap, 0.25, precision)
	var inputs Inputs
	tokens := len(rows) / (testBlocks * Block)
	set.Quantize(&inputs, Rows{rows, testBlocks * Block}, tokens, testBlocks, format)
	sums := slices.Repeat(normal(Panel, 8), tokens+1)
	set.ProductNF4(sums, &inputs, 0, &Weights{bytes, bytes[:Panel], factors, format})
	set.ProductNF4(sums, &inputs, 1, &Weights{bytes[BlockBytes:], bytes[Panel : testBlocks*Panel], factors, format})
	return sums
}

func variedCodes() []byte {
	codes := make([]byte, 509)
	for i := range codes {
		codes[i] = byte(i * 53)
	}
	return codes
}

// withOutliers returns normal values, of which about one in 37 is far larger.
func withOutliers(count int) []float32 {
	values := normal(count, 9)
	for i := 0; i < count; i += 37 {
		values[i] = float32(30 - i%2*60)
	}
	return values
}

func TestProductNF4MatchesPortable(t *testing.T) {
	eachPrecision(t, func(t *testing.T, set *Set, precision tensor.Precision) {
		reference := portable.WithInt8()
		if precision == tensor.Int8 && set.quantizeSubBlocks != nil {
			reference = withWideSums(set)
		}
		for tokens := 1; tokens <= 2*TileRows+1; tokens++ {
			size := tokens * testBlocks * Block
			// Constant rows against extreme codes bring the integer sums to their limit.
			ones, minusOnes := slices.Repeat([]float32{1}, size), slices.Repeat([]float32{-1}, size)
			for _, rows := range [][]float32{normal(size, 9), withOutliers(size), ones, minusOnes, make([]float32, size)} {
				for _, pattern := range [][]byte{variedCodes(), {0xff}, {0x00}} {
					if !agree(productNF4(set, precision, rows, pattern), productNF4(reference, precision, rows, pattern), 1e-5) {
						t.Fatalf("%d tokens starting with %v differ for codes starting with %#x", tokens, rows[0], pattern[:1])
					}
				}
			}
		}
	})
}

func TestProductNF4DoesNotDependOnOtherRows(t *testing.T) {
	const width = testBlocks * Block
	rows := withOutliers((2*TileRows + 1) * width)
	eachPrecision(t, func(t *testing.T, set *Set, precision tensor.Precision) {
		all := productNF4(set, precision, rows, variedCodes())
		for tokens := 1; tokens <= 2*TileRows; tokens++ {
			if !slices.Equal(productNF4(set, precision, rows[len(rows)-tokens*width:], variedCodes()), all[len(all)-(tokens+1)*Panel:]) {
				t.Fatalf("the last %d tokens give other bits alone", tokens)
			}
		}
	})
}

// Rounded to int8 with the outlier in their block, the other inputs would all become zero.
func TestAnOutlierIsExactAndSparesItsBlock(t *testing.T) {
	const width, outlierValue = testBlocks * Block, 500
	eachSet(t, func(t *testing.T, set *Set) {
		start := normal(Panel, 8)
		for position := range width {
			row, alone := normal(width, 14), make([]float32, width)
			row[position] = 0
			want := productNF4(set.WithInt8(), tensor.Int8, row, variedCodes())
			// int16 has nearly the exact codebook, and rounds a lone input without error.
			row[position], alone[position] = outlierValue, outlierValue
			for i, sum := range productNF4(set, tensor.Int16, alone, variedCodes()) {
				want[i] += sum - start[i%Panel]
			}
			for i, got := range productNF4(set.WithInt8(), tensor.Int8, row, variedCodes()) {
				if math.Abs(float64(got-want[i])) > 1e-3*outlierValue {
					t.Fatalf("with an outlier at %d, sum %d is %v, want %v", position, i, got, want[i])
				}
			}
		}
	})
}

func TestQuantizationDoesNotHideBrokenInputs(t *testing.T) {
	eachPrecision(t, func(t *testing.T, set *Set, precision tensor.Precision) {
		for _, broken := range []float32{nan, -nan, infinity, -infinity} {
			for _, tokens := range []int{2, 7} {
				rows := normal(tokens*testBlocks*Block, 10)
				rows[(testBlocks+1)*Block+9] = broken
				for i, sum := range productNF4(set, precision, rows, []byte{0x3c, 0xe1, 0x85}) {
					finite := sum-sum == 0
					if finite == (i/Panel == 1) {
						t.Fatalf("with %v in token 1, token %d has the sum %v", broken, i/Panel, sum)
					}
				}
			}
		}
	})
}

func TestProductInt16MatchesFloat32(t *testing.T) {
	const stride = Panel + 3
	eachSet(t, func(t *testing.T, set *Set) {
		if !set.HasInt16() {
			t.Skip("the set has no int16 product")
		}
		// Constant values bring the integer sums to their limit.
		for _, generate := range []func(int, uint64) []float32{normal, func(n int, _ uint64) []float32 { return slices.Repeat([]float32{-1}, n) }} {
			right := Rows{generate(Block*Panel, 15), Panel}
			var byColumns, byRows Int16Block
			keys, values := make([]int16, Panel*Block), make([]int16, Block*Panel)
			var keyStarts [Panel]int
			for j := range Panel {
				key := make([]float32, Block)
				for k := range key {
					key[k] = right.Data[k*Panel+j]
				}
				keyStarts[j], byColumns.Scales[j] = j*Block/2, QuantizeKey(keys[j*Block:][:Block], key)
			}
			set.GatherColumns(&byColumns, Cast[float32](keys), &keyStarts, Block)
			var valueStarts [Block]int
			for k := range valueStarts {
				valueStarts[k] = k * Panel
			}
			byRows.Scales = [Panel]float32(slices.Repeat([]float32{QuantizeValue(values, right.Data)}, Panel))
			set.GatherRows(&byRows, values, &valueStarts)

			for rows := 1; rows <= 2*TileRows+1; rows++ {
				left := Rows{generate(rows*2*Block, 16), 2 * Block}
				var inputs Inputs
				set.QuantizeLeft(&inputs, left, rows, 2)
				want := normal((rows+1)*stride, 17)
				set.Product(Rows{want, stride}, left.At(0, Block).Left(rows, Block), right, true)
				for _, block := range []*Int16Block{&byColumns, &byRows} {
					got := normal((rows+1)*stride, 17)
					set.ProductInt16(Rows{got, stride}, &inputs, 1, block)
					if !agree(got, want, 1e-2) {
						t.Fatalf("%d rows:\n got %v\nwant %v", rows, got, want)
					}
				}
			}
		}
	})
}
