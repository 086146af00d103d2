// Package cuda is the GPU backend. It runs the kernels of package ptx through a [driver.Driver]:
// NVIDIA's, or the simulator.
//
// Operations only append launches to a list, which goes to the device when data has to move. A
// list that has been seen before is replayed as a CUDA graph, so a decode step costs one call.
//
// On a real card every kernel is checked against the float64 reference before its first use.
package cuda
