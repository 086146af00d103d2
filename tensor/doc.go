// Package tensor defines the operations that a transformer needs from a device.
//
// A [Backend] owns memory and runs a dozen coarse operations on it. Every tensor is a matrix with
// one row a token. The destination comes first and sets the number of rows to compute. There is no
// broadcasting and no autograd.
//
// Operations are queued and run in order. They return nothing: the first failure stops the
// queue, and [Backend.Sync] reports it. Shapes that do not fit together are a bug in the caller.
//
// Tokens reach attention as a packed prefix tree: a list of [Run] values, each naming the cache
// slots of its ancestors. Prefill and decoding differ only in the length of their runs.
package tensor
