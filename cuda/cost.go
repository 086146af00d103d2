package cuda

import (
	"github.com/midlayer/midlayer/cuda/driver"
	"github.com/midlayer/midlayer/ptx"
)

func fastestPlan(kernels []ptx.MatMul, tokens int, layout ptx.WeightLayout, device driver.Device) MatMulPlan {
	best := kernels[len(kernels)-1]
	for _, kernel := range kernels {
		if kernel.Tokens >= tokens {
			best = kernel
			break
		}
	}
	if best.DepthWarps > 1 {
		return MatMulPlan{best, 1}
	}
	return MatMulPlan{best, 4}
}
