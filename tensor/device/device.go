// Package device opens a [tensor.Backend] by name, as the command line's -device does.
//
// It is the only package that knows every backend. Packages transformer and detect take whichever
// one they are given, so a program chooses its device here and nowhere else. "auto" is the usual
// choice: the first GPU if it is usable, and otherwise the CPU.
//
// A GPU that has been tuned starts with its saved tuning table; see [TuningPath].
package device

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/midlayer/midlayer/cuda"
	"github.com/midlayer/midlayer/cuda/driver"
	"github.com/midlayer/midlayer/cuda/driver/libcuda"
	"github.com/midlayer/midlayer/cuda/driver/simulated"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/cpu"
)

// ErrUnknown is wrapped by the error for a name that Open does not know.
var ErrUnknown = errors.New("unknown device")

// Options adjust whichever backend is opened. The zero value suits any machine.
type Options struct {
	Threads int // of the CPU backend; 0 means all
	// Precision is the arithmetic of NF4 matmuls on a CPU; see [cpu.Options]. If int8 is asked for and the
	// device will not use it, Log is told.
	Precision tensor.Precision

	Target      string // an older PTX target than the GPU's own, such as "sm_75"
	MemoryLimit int64  // if positive, the most memory to allocate on a GPU
	// Kernels is a folder of PTX files that replace the GPU's kernels; see [cuda.Options].
	Kernels string
	// Tuning is the path of a tuning table, or [NoTuning]. Empty means the table saved for the GPU, if any.
	Tuning string
	// OpenGPU opens the driver for GPU number ordinal. nil means NVIDIA's.
	OpenGPU func(ordinal int) (driver.Driver, error)

	// Log, if set, receives what "auto" chose and why, and the backend's warnings.
	Log func(string)
}

// Open starts a backend, which the caller closes.
//
//	auto    the first GPU if it is usable, else the CPU
//	cpu
//	cuda    the first GPU; cuda:N is GPU N, from 0
//	sim     the GPU's kernels on the simulator, which acts as an RTX 40 (sm_89); sim:75, sim:90
//	        and so on act as that compute capability
func Open(name string, options Options) (tensor.Backend, error) {
	if options.OpenGPU == nil {
		options.OpenGPU = libcuda.Open
	}
	if options.Log == nil {
		options.Log = func(string) {}
	}
	switch name {
	case "auto":
		return options.choose()
	case "cpu":
		if options.needGPU() {
			return nil, errNeedGPU
		}
		return options.cpu(), nil
	case "cuda":
		return options.gpu(options.OpenGPU, 0)
	case "sim":
		return options.gpu(simulated.Open, 89)
	}
	kind, suffix, _ := strings.Cut(name, ":")
	number, err := strconv.ParseUint(suffix, 10, 16)
	switch {
	case err == nil && kind == "cuda":
		return options.gpu(options.OpenGPU, int(number))
	case err == nil && kind == "sim":
		return options.gpu(simulated.Open, int(number))
	}
	return nil, fmt.Errorf("%w %q: choose auto, cpu, cuda, cuda:N or sim", ErrUnknown, name)
}

var errNeedGPU = errors.New("edited kernels and tuning tables need the cuda or sim device")

// needGPU reports whether the options name files that the CPU would ignore.
func (o Options) needGPU() bool { return o.Kernels != "" || o.Tuning != "" && o.Tuning != NoTuning }

func (o Options) cpu() tensor.Backend {
	backend := cpu.New(cpu.Options{Threads: o.Threads, Precision: o.Precision})
	if o.Precision == tensor.Int8 && backend.Info().Quantized != tensor.Int8 {
		o.Log("using int16, as this processor has neither AVX2 nor Arm's int8 dot product")
	}
	return backend
}

func (o Options) gpu(openDriver func(int) (driver.Driver, error), number int) (tensor.Backend, error) {
	d, err := openDriver(number)
	if err != nil {
		return nil, err
	}
	backend, err := cuda.New(d, cuda.Options{Target: o.Target, MemoryLimit: o.MemoryLimit, Kernels: o.Kernels, Log: o.Log})
	if err != nil {
		return nil, err
	}
	if err := o.loadTuning(backend); err != nil {
		backend.Close()
		return nil, err
	}
	if o.Precision == tensor.Int8 {
		o.Log("using float16, as int8 is only for the CPU")
	}
	return backend, nil
}

func (o Options) choose() (tensor.Backend, error) {
	backend, err := o.gpu(o.OpenGPU, 0)
	reason := "it is the first GPU"
	switch {
	case err == nil:
	case errors.Is(err, libcuda.ErrNoDriver) && o.needGPU():
		return nil, fmt.Errorf("%w, and no NVIDIA driver is installed", errNeedGPU)
	case o.needGPU():
		return nil, err
	case errors.Is(err, libcuda.ErrNoDriver):
		backend, reason = o.cpu(), "no NVIDIA driver is installed" // the usual case, which needs no advice
	default:
		backend, reason = o.cpu(), "no GPU is usable: "+err.Error()
	}
	o.Log(fmt.Sprintf("using %s, as %s", backend.Info().Name, reason))
	return backend, nil
}
