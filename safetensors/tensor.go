package safetensors

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// DType is an element type, spelt as a file's header spells it.
type DType string

// The element types that midlayer computes with.
const (
	F32  DType = "F32"
	F16  DType = "F16"
	BF16 DType = "BF16"
	U8   DType = "U8"
)

// Tensor is a row-major, little-endian array in host memory. Data need not be aligned.
type Tensor struct {
	DType DType
	Shape []int
	Data  []byte
}

// Decode fills dst with the elements of an F32, F16 or BF16 tensor, starting at element from.
func (t Tensor) Decode(dst []float32, from int) {
	switch t.DType {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(t.Data[4*(from+i):]))
		}
	case F16:
		for i := range dst {
			dst[i] = float16.Frombits(binary.LittleEndian.Uint16(t.Data[2*(from+i):])).Float32()
		}
	case BF16:
		for i := range dst {
			dst[i] = FromBFloat16(binary.LittleEndian.Uint16(t.Data[2*(from+i):]))
		}
	}
}

// FromBFloat16 widens the bits of a bfloat16.
func FromBFloat16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToBFloat16 rounds to the nearest bfloat16, ties to even.
func ToBFloat16(value float32) uint16 {
	if value != value {
		return 0x7fc0
	}
	bits := math.Float32bits(value)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
