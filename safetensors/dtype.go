package safetensors

import (
	"encoding/binary"
	"fmt"
	"math"
)

// The format's other element types, which can be read and written as bytes.
const (
	Bool       DType = "BOOL"
	F4         DType = "F4"
	F6E2M3     DType = "F6_E2M3"
	F6E3M2     DType = "F6_E3M2"
	F8E4M3     DType = "F8_E4M3"
	F8E4M3FNUZ DType = "F8_E4M3FNUZ"
	F8E5M2     DType = "F8_E5M2"
	F8E5M2FNUZ DType = "F8_E5M2FNUZ"
	F8E8M0     DType = "F8_E8M0"
	F64        DType = "F64"
	C64        DType = "C64"
	I8         DType = "I8"
	I16        DType = "I16"
	I32        DType = "I32"
	I64        DType = "I64"
	U16        DType = "U16"
	U32        DType = "U32"
	U64        DType = "U64"
)

var dtypeBits = map[DType]int{
	F4: 4, F6E2M3: 6, F6E3M2: 6,
	Bool: 8, U8: 8, I8: 8, F8E4M3: 8, F8E4M3FNUZ: 8, F8E5M2: 8, F8E5M2FNUZ: 8, F8E8M0: 8,
	F16: 16, BF16: 16, I16: 16, U16: 16,
	F32: 32, I32: 32, U32: 32,
	F64: 64, C64: 64, I64: 64, U64: 64,
}

// Bits returns the width of an element, or 0 for a type that the format does not name.
func (d DType) Bits() int { return dtypeBits[d] }

// Decodable reports whether [Tensor.Decode] reads this type.
func (d DType) Decodable() bool { return d == F32 || d == F16 || d == BF16 }

// Size returns the bytes that a tensor of this type and shape takes.
func (d DType) Size(shape []int) (int, error) {
	bits := d.Bits()
	if bits == 0 {
		return 0, fmt.Errorf("unknown element type %.40q", string(d))
	}
	if len(shape) > maxRank {
		return 0, fmt.Errorf("%d dimensions, more than the limit of %d", len(shape), maxRank)
	}
	for _, extent := range shape {
		if extent < 0 || extent > 0 && bits > math.MaxInt/extent {
			return 0, fmt.Errorf("impossible shape %v", shape)
		}
		bits *= extent
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("%s %v does not fill whole bytes", d, shape)
	}
	return bits / 8, nil
}

// Len returns the number of elements.
func (t Tensor) Len() int {
	count := 1
	for _, extent := range t.Shape {
		count *= extent
	}
	return count
}

// Check reports whether Data is as long as the type and shape require.
func (t Tensor) Check() error {
	size, err := t.DType.Size(t.Shape)
	if err == nil && size != len(t.Data) {
		err = fmt.Errorf("%s %v takes %d bytes, but has %d", t.DType, t.Shape, size, len(t.Data))
	}
	return err
}

// Float32s returns a copy of all elements of an F32, F16 or BF16 tensor.
func (t Tensor) Float32s() ([]float32, error) {
	if !t.DType.Decodable() {
		return nil, fmt.Errorf("element type is %s, not F32, F16 or BF16", t.DType)
	}
	if err := t.Check(); err != nil {
		return nil, err
	}
	values := make([]float32, t.Len())
	t.Decode(values, 0)
	return values, nil
}

// FromFloat32s copies values into an F32 tensor of the given shape, or a vector if none is given.
func FromFloat32s(values []float32, shape ...int) Tensor {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	data := make([]byte, 4*len(values))
	for i, value := range values {
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(value))
	}
	return Tensor{DType: F32, Shape: shape, Data: data}
}
