package detect

import (
	"strings"
	"testing"

	"github.com/midlayer/midlayer/tensor"
)

func TestWorkIsSharedOnlyByTheSameArithmetic(t *testing.T) {
	on := func(name string, operand tensor.Precision) *Part {
		return &Part{Device: tensor.Info{Name: name, Operand: operand}}
	}
	cpu := on("cpu (AVX2, 2 threads)", tensor.Single)
	for _, pair := range []struct {
		a, b   *Part
		shared bool
	}{
		{cpu, on("cpu (AVX2, 1 thread)", tensor.Single), true},
		{cpu, on("cpu (AVX-512, 2 threads)", tensor.Single), false},
		{cpu, on("cuda (A100, sm_80)", tensor.Half), false},
		{on("cuda (H100, sm_90a)", tensor.Half), on("cuda (A100, sm_80)", tensor.Half), true},
	} {
		refused := strings.Contains(pair.a.Difference(pair.b), "the kind of device")
		if sameKey := new(Input).key(pair.a.Device) == new(Input).key(pair.b.Device); sameKey != pair.shared || refused == pair.shared {
			t.Errorf("%s and %s: same key %v, refused %v", pair.a.Device.Name, pair.b.Device.Name, sameKey, refused)
		}
	}
}
