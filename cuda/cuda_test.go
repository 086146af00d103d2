package cuda_test

import (
	"fmt"
	"testing"

	"github.com/midlayer/midlayer/cuda"
	"github.com/midlayer/midlayer/cuda/driver"
	"github.com/midlayer/midlayer/cuda/driver/simulated"
)

// open returns a backend on the simulator, behind whatever wrap puts around its driver.
func open(t *testing.T, capability int, options cuda.Options, wrap func(driver.Driver) driver.Driver) *cuda.Backend {
	t.Helper()
	d, err := simulated.Open(capability)
	if err != nil {
		t.Fatal(err)
	}
	if wrap != nil {
		d = wrap(d)
	}
	backend, err := cuda.New(d, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { backend.Close() })
	return backend
}

func TestConformance(t *testing.T) {
	for _, capability := range []int{75, 89, 90} {
		t.Run(fmt.Sprint("sm_", capability), func(t *testing.T) {
			t.Parallel()
			backend := open(t, capability, cuda.Options{}, nil)
			for _, trial := range backend.Trials() {
				t.Run(trial.Title(), func(t *testing.T) {
					if result := backend.Try(trial); !result.Passed() {
						t.Error(result)
					}
				})
			}
		})
	}
}
