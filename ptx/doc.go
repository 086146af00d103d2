// Package ptx holds the GPU kernels, written by hand in PTX, and the memory layouts that they read.
//
// A kernel is a Go method that prints its instructions, so that Go's loops unroll it and its
// fields specialise it. Three conventions keep the text short:
//
//   - $1, $2 ... stand for the arguments of a put call, and ${name} for a constant from define.
//   - Registers are declared by their names: %isX and %hasX are predicates, %xPtr and %wideX have
//     64 bits, %halfX has 16, and all others have 32.
//   - Each field of a kernel's Args struct arrives in the register of the same name.
//
// In a tensor-core fragment, lane l has quad l/4 and seat l%4.
package ptx
