// Package nf4 implements the 4-bit NormalFloat format of bitsandbytes.
//
// A [Matrix] is flattened by rows and cut into blocks. Each weight is a 4-bit index into a codebook
// on [-1, 1], multiplied by its block's scale. Under double quantization the scales are themselves
// a byte each, which makes 4.127 bits a weight.
//
// [Quantize] gives the same 4-bit codes as bitsandbytes. [Read] and [Matrix.Tensors] convert from
// and to the keys of its checkpoints without loss.
package nf4

//go:generate go run -C _asm . -out ../kernels_amd64.s -stubs ../kernels_amd64.go -pkg nf4
