//go:build !amd64

package nf4

import "github.com/midlayer/midlayer/safetensors"

func quantizeBlocks(codes []byte, scales []float32, t safetensors.Tensor) {
	quantizeBlocksPortable(codes, scales, t)
}
