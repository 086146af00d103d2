package simd

import (
	"fmt"
	"testing"

	"github.com/midlayer/midlayer/tensor"
)

// BenchmarkKernels times the products on one thread with all their data in the L1 cache.
func BenchmarkKernels(b *testing.B) {
	const blocks = 2
	for _, set := range Available() {
		for _, tokens := range []int{1, 4, 10, 24, 120} {
			var sums, values []float32
			var codes []byte
			var halves []uint16
			c := Rows{Grow(&sums, tokens*Panel), Panel}
			a := Rows{Grow(&values, tokens*PaddedStride(blocks*Block)), PaddedStride(blocks * Block)}
			weights := &Weights{Grow(&codes, blocks*BlockBytes), make([]byte, blocks*Panel), new([Panel]float32), set.NewFormat(&[16]float32{1}, new([256]float32), 0, tensor.Int16)}
			var inputs Inputs
			set.Quantize(&inputs, a, tokens, blocks, weights.Format)
			weights8, set8 := *weights, set.WithInt8()
			weights8.Format = set8.NewFormat(&[16]float32{1}, new([256]float32), 0, tensor.Int8)
			var inputs8 Inputs
			set8.Quantize(&inputs8, a, tokens, blocks, weights8.Format)
			halves = Grow(&halves, blocks*Block*Panel)
			right := Rows{make([]float32, blocks*Block*Panel), Panel}
			for _, kernel := range []struct {
				name string
				run  func()
			}{
				{"nf4", func() { set.ProductNF4(c.Data, &inputs, 0, weights) }},
				{"nf4-int8", func() { set8.ProductNF4(c.Data, &inputs8, 0, &weights8) }},
				{"f32", func() { set.Product(c, a.Left(tokens, blocks*Block), right, true) }},
				{"bf16", func() { set.ProductBF16(c, a.Left(tokens, blocks*Block), halves, true) }},
			} {
				b.Run(fmt.Sprintf("%s/%s/tokens=%d", set.Name, kernel.name, tokens), func(b *testing.B) {
					for b.Loop() {
						kernel.run()
					}
					b.ReportMetric(float64(2*tokens*blocks*Block*Panel*b.N)/float64(b.Elapsed()), "GOP/s")
				})
			}
		}
	}
}
