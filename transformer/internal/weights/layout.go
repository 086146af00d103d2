// Package weights moves a model's tensors from a checkpoint, or from a random generator, to a device.
package weights

import "github.com/midlayer/midlayer/tensor"

// Layout lists the tensors of a model, and where each goes once it is on the device.
type Layout struct {
	Tables  []Table
	Vectors []Vector
	Linears []Linear
}

// Table is an embedding matrix.
type Table struct {
	Into       *tensor.Table
	Name       string
	Rows, Cols int
}

// Vector is the weight or bias of a norm.
type Vector struct {
	Into *tensor.Tensor
	Name string
	Size int
}

// Linear is projections that run as one matmul.
type Linear struct {
	Into       *tensor.Linear
	Activation tensor.Activation
	Cols       int
	Parts      []Projection
	Bias       bool
	Quantize   bool // to NF4, where the checkpoint has floating point
}

// Projection is the tensor Name + ".weight" and, in a Linear with a bias, Name + ".bias".
type Projection struct {
	Name string
	Rows int
}

// Weight is the name of the projection's matrix.
func (p Projection) Weight() string { return p.Name + ".weight" }

func (p Projection) bias() string { return p.Name + ".bias" }

func (l Linear) elements() int64 {
	var rows int64
	for _, part := range l.Parts {
		rows += int64(part.Rows)
	}
	return rows * int64(l.Cols)
}
