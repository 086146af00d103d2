// Package cpu runs tensor operations on the processor's vector units.
//
// [New] picks the fastest instruction set that the processor has: AVX-512, AVX-VNNI, AVX2, NEON or
// portable Go. NF4 weights stay 4-bit in memory and are multiplied in int16. Everything else is float32.
// [Options] can trade some accuracy for speed with int8.
//
// Results are batch-invariant. On one machine, a token gets the same bits whether it is computed alone
// or in any batch, whichever cache slots its prefix occupies, and on any number of threads. That holds
// because the order of every sum depends only on the model's shape and the token's position.
//
// The backend has no queue. An operation is complete when its method returns.
package cpu

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/midlayer/midlayer/internal/hostmem"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// Options are the settings of a backend.
type Options struct {
	// Threads is the number of threads that share an operation. Unless it is positive,
	// GOMAXPROCS applies, which follows a container's CPU limit.
	Threads int

	// Precision is the arithmetic of NF4 matmuls: [tensor.Int16], the default, or [tensor.Int8].
	//
	// Int8 is faster and about as accurate as a bfloat16 model. On x86 it also halves the KV cache, and
	// runs attention in int16. It needs AVX2 or Arm's dot-product extension. Without
	// those it would be no faster, so the backend uses Int16. Info reports which is in use.
	Precision tensor.Precision
}

// Backend is a [tensor.Backend] on the CPU.
type Backend struct {
	kernels   *simd.Set
	precision tensor.Precision // of NF4 matmuls
	pool      *workerPool
	memory    allocator
	err       error // the first failure

	// Each operation's arguments live here while the pool works on it, so that no operation allocates.
	jobs struct {
		embed       embedJob
		norm        normJob
		matMul      matMulJob
		rope        ropeJob
		attention   attentionJob
		pool        poolJob
		logProbs    logProbsJob
		sample      sampleJob
		fusedSample fusedSampleJob
	}
}

var (
	_ tensor.Backend        = (*Backend)(nil)
	_ tensor.FusedSampler   = (*Backend)(nil)
	_ tensor.FusedAttention = (*Backend)(nil)
)

// New starts a backend with the fastest kernels that the processor can run. Close ends its threads.
// An invalid option counts as the backend's first failure, which Sync reports.
func New(options Options) *Backend {
	kernels := simd.Available()[0]
	if options.Precision == tensor.Int8 && !kernels.HasInt8() {
		options.Precision = tensor.Int16
	}
	return newBackend(options, kernels)
}

func newBackend(options Options, kernels *simd.Set) *Backend {
	if options.Threads <= 0 {
		options.Threads = runtime.GOMAXPROCS(0)
	}
	b := &Backend{
		precision: cmp.Or(options.Precision, tensor.Int16),
		kernels:   kernels,
		pool:      newWorkerPool(options.Threads, kernels),
		memory:    allocator{free: hostmem.Available(), live: map[*allocation]bool{}},
	}
	if b.precision != tensor.Int16 && b.precision != tensor.Int8 {
		b.failf("the precision %q is neither int16 nor int8", b.precision)
	}
	return b
}

// attentionPrecision is the type of the KV cache and of attention's products.
func (b *Backend) attentionPrecision() tensor.Precision {
	if b.precision == tensor.Int8 && b.kernels.HasInt16() {
		return tensor.Int16
	}
	return tensor.Single
}

// Info implements [tensor.Backend].
func (b *Backend) Info() tensor.Info {
	threads, noun := len(b.pool.workers), "threads"
	if threads == 1 {
		noun = "thread"
	}
	arithmetic := b.kernels.Name
	if b.precision == tensor.Int8 {
		arithmetic += ", int8"
	}
	return tensor.Info{
		Name:       fmt.Sprintf("cpu (%s, %d %s)", arithmetic, threads, noun),
		CPUKernels: b.kernels.Name,
		Operand:    tensor.Single, Quantized: b.precision, Cache: b.attentionPrecision(),
		BatchTokens: min(max(1024, 256*threads), 4096),
	}
}

// Sync implements [tensor.Memory].
func (b *Backend) Sync() error { return b.err }

// Close implements [tensor.Backend].
func (b *Backend) Close() error {
	b.pool.stop()
	b.memory.freeAll()
	return nil
}

func (b *Backend) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf("cpu: "+format, args...)
	}
}

// checkShapes records a failure unless the shapes agree. It reports whether the operation may run,
// which it may not after any failure.
func (b *Backend) checkShapes(operation string, shapesAgree bool) bool {
	if !shapesAgree {
		b.failf("%s: the shapes do not fit together", operation)
	}
	return b.err == nil
}

// checkIndices reports whether all indices lie in [0, limit), and records a failure if not.
func (b *Backend) checkIndices(what string, indices []int32, limit int) bool {
	for _, index := range indices {
		if index < 0 || int(index) >= limit {
			b.failf("%s %d is outside 0 to %d", what, index, limit-1)
			return false
		}
	}
	return true
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
