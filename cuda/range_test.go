package cuda_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/midlayer/midlayer/cuda"
	"github.com/midlayer/midlayer/nf4"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/tensortest"
)

// scaledParts are the same random weights, times a factor, in each way of storing them.
func scaledParts(factor float32) map[string]tensor.Part {
	nested := tensortest.RandomNF4(stepWidth, stepWidth, 1)
	nested.Nested.Offset *= factor
	for i := range nested.Nested.Scales {
		nested.Nested.Scales[i] *= factor
	}
	plain := nf4.Matrix{Rows: stepWidth, Cols: stepWidth, BlockSize: 64, Codebook: nested.Codebook, Codes: nested.Codes}
	for block := range stepWidth {
		plain.Scales = append(plain.Scales, nested.Scale(block))
	}
	values := make([]float32, stepWidth*stepWidth)
	nested.Decode(values, 0)
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return map[string]tensor.Part{
		"nested": {NF4: nested}, "plain": {NF4: &plain},
		"dense": {Dense: safetensors.Tensor{DType: safetensors.F32, Shape: []int{stepWidth, stepWidth}, Data: data}},
	}
}

// product multiplies the ramp, times a factor, by a part. It also returns the exact answer.
func product(t *testing.T, part tensor.Part, factor float32) (got []float32, want []float64) {
	t.Helper()
	s := newStep(t, open(t, 89, cuda.Options{}, nil), false)
	linear, err := s.backend.NewLinear(tensor.LinearSpec{Parts: []tensor.Part{part}})
	if err != nil {
		t.Fatal(err)
	}
	inputs, row := ramp(), make([]float32, stepWidth)
	for i := range inputs {
		inputs[i] *= factor
	}
	got, want = make([]float32, stepWidth), make([]float64, stepWidth)
	s.backend.Write(s.normed, inputs)
	s.backend.MatMul(s.residual, s.normed, linear, tensor.Store)
	s.backend.Read(got, s.residual)
	if err := s.backend.Sync(); err != nil {
		t.Fatal(err)
	}
	for i := range want {
		part.Row(row, i)
		for j := range row {
			want[i] += float64(row[j]) * float64(inputs[j])
		}
	}
	return got, want
}

func TestValuesBeyondFloat16(t *testing.T) {
	for _, c := range []struct{ weights, inputs float32 }{{1e-20, 1}, {1e-7, 1}, {1e7, 1}, {1e20, 1}, {1, 1e6}, {1, 1e-3}} {
		for name, part := range scaledParts(c.weights) {
			got, want := product(t, part, c.inputs)
			var distance, size float64
			for i := range want {
				distance, size = math.Hypot(distance, float64(got[i])-want[i]), math.Hypot(size, want[i])
			}
			if !(distance/size <= tensortest.Tolerance(tensor.Half)) {
				t.Errorf("%s weights × %g, inputs × %g: error %.1e", name, c.weights, c.inputs, distance/size)
			}
		}
	}
}

// Saturating would give a wrong result that looks right.
func TestOverflowIsNotHidden(t *testing.T) {
	got, _ := product(t, scaledParts(1)["nested"], 2e6)
	if slices.ContainsFunc(got, func(value float32) bool { return math.Abs(float64(value)) < math.Inf(1) }) {
		t.Errorf("finite results from an input past the range: %v", got)
	}
}
