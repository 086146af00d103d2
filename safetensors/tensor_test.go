package safetensors

import (
	"math"
	"testing"
)

func TestBFloat16RoundsToNearestEven(t *testing.T) {
	for bits := range uint32(1 << 16) {
		value := FromBFloat16(uint16(bits))
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			continue
		}
		for dropped, want := range map[uint32]uint32{0: bits, 0x7fff: bits, 0x8000: bits + bits&1, 0x8001: bits + 1} {
			if got := ToBFloat16(math.Float32frombits(bits<<16 | dropped)); uint32(got) != want {
				t.Fatalf("%04x%04x rounded to %04x, want %04x", bits, dropped, got, want)
			}
		}
	}
	if got := FromBFloat16(ToBFloat16(math.Float32frombits(0x7f800001))); !math.IsNaN(float64(got)) {
		t.Errorf("a NaN became %v", got)
	}
}

func TestFloat32sRefusesOtherTensors(t *testing.T) {
	_, err := Tensor{I32, []int{1}, make([]byte, 4)}.Float32s()
	wantError(t, err, "I32")
	_, err = Tensor{F32, []int{1 << 20}, make([]byte, 4)}.Float32s()
	wantError(t, err, "but has 4")
}
