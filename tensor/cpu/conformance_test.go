package cpu

import (
	"testing"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
	"github.com/midlayer/midlayer/tensor/tensortest"
)

// variant is an instruction set and a precision.
type variant struct {
	*simd.Set
	precision tensor.Precision
}

func bestVariant() variant { return variant{simd.Available()[0], tensor.Int16} }

// eachSet runs a test once for each instruction set that this machine has, in the default precision.
func eachSet(t *testing.T, test func(*testing.T, variant)) {
	for _, set := range simd.Available() {
		t.Run(set.Name, func(t *testing.T) { test(t, variant{set, tensor.Int16}) })
	}
}

// eachVariant is eachSet in both precisions. If the best set has no int8 kernels, it borrows the portable
// ones, so that every machine tests the code around them.
func eachVariant(t *testing.T, test func(*testing.T, variant)) {
	eachSet(t, test)
	for i, set := range simd.Available() {
		if i == 0 || set.HasInt8() {
			t.Run(set.Name+",int8", func(t *testing.T) { test(t, variant{set.WithInt8(), tensor.Int8}) })
		}
	}
}

func start(t testing.TB, v variant, threads int) *Backend {
	backend := newBackend(Options{Threads: threads, Precision: v.precision}, v.Set)
	t.Cleanup(func() { backend.Close() })
	return backend
}

func TestConformance(t *testing.T) {
	eachVariant(t, func(t *testing.T, set variant) {
		backend := start(t, set, 3)
		free := backend.FreeBytes()
		for _, c := range tensortest.Cases() {
			t.Run(c.Name, func(t *testing.T) {
				result := c.Run(backend)
				t.Log(result)
				if !result.Passed() {
					t.Fail()
				}
			})
		}
		if backend.FreeBytes() != free {
			t.Errorf("%d bytes were not freed", free-backend.FreeBytes())
		}
	})
}
