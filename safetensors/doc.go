// Package safetensors reads and writes the safetensors format: an 8-byte length, a JSON header
// that gives each tensor's type, shape and place, and then the tensors' bytes.
//
// [Open] maps a file, or all shards of a model, into memory and checks every offset before it
// returns. Nothing is copied, so a tensor's Data is read-only and lives until [File.Close].
//
// [Save] writes tensors that are in memory and [Create] streams those that are not. Equal tensors
// give equal files, and a file appears under its name only once it is complete.
package safetensors
