package nf4

import (
	"math"
	"slices"
)

// The block sizes that Quantize uses, as transformers does.
const (
	BlockSize       = 64
	NestedBlockSize = 256
)

// Codebook returns the sixteen NF4 values: quantiles of a normal distribution, scaled to [-1, 1].
func Codebook() [16]float32 { return codebook }

var codebook = [16]float32{
	-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
	-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
	0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
	0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
}

var (
	dynamicMap       = newDynamicMap()
	codeThresholds   = [15]float32(midpoints(codebook[:]))
	nestedThresholds = [255]float32(midpoints(dynamicMap[:]))
)

// newDynamicMap builds the codebook for nested scales: seven decades, each with twice as many
// values as the one below. It rounds as torch.linspace does, so that every bit agrees.
func newDynamicMap() [256]float32 {
	values := []float32{0, 1}
	for decade := range 7 {
		const low, high = float32(0.1), float32(1)
		intervals := 1 << decade
		step := float64((high - low) / float32(intervals))
		edges := make([]float32, intervals+1)
		for i := range edges {
			if i < len(edges)/2 {
				edges[i] = float32(float64(low) + step*float64(i))
			} else {
				edges[i] = float32(float64(high) - step*float64(intervals-i))
			}
		}
		for _, middle := range midpoints(edges) {
			value := middle * float32(math.Pow10(decade-6))
			values = append(values, value, -value)
		}
	}
	slices.Sort(values)
	return [256]float32(values)
}

func midpoints(values []float32) []float32 {
	middles := make([]float32, len(values)-1)
	for i := range middles {
		middles[i] = (values[i] + values[i+1]) / 2
	}
	return middles
}

// nearest counts the thresholds below x, which is the code of the nearest value, ties going down.
// The number of thresholds is one less than a power of two.
func nearest(thresholds []float32, x float32) byte {
	code := 0
	for step := (len(thresholds) + 1) / 2; step > 0; step /= 2 {
		// Written so that it compiles without a branch, which would be mispredicted half the time.
		above := 0
		if x > thresholds[code+step-1] {
			above = 1
		}
		code += step & -above
	}
	return byte(code)
}
