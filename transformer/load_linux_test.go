package transformer

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/midlayer/midlayer/transformer/internal/fixture"
)

// privateBytes is the resident memory that is not a mapped file: Go's heap and the backend's.
func privateBytes() (kibibytes int64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// BenchmarkLoad loads and quantizes the folder or random shape given by -model. Its speed counts
// the bytes that a load reads, which leaves out an untied head.
func BenchmarkLoad(b *testing.B) {
	config, err := ReadConfig(*realModel)
	if err != nil {
		b.Skip("-model is not a folder or a random shape: ", err)
	}
	files, _ := filepath.Glob(filepath.Join(*realModel, "*.safetensors"))
	var read int64
	for _, file := range files {
		info, err := os.Stat(file)
		fixture.Must(b, err)
		read += info.Size()
	}
	if !config.tiedHead {
		read -= 2 * int64(config.Vocabulary*config.Hidden)
	}
	b.SetBytes(max(read, 0))

	backend := newDevice(b, 0, 512)
	var peak, size int64
	for b.Loop() {
		free, loaded := backend.FreeBytes(), make(chan *Model)
		go func() {
			var m *Model
			m, err = Load(b.Context(), backend, *realModel, Options{Quantize: true})
			loaded <- m
		}()
		var m *Model
		for waiting := true; waiting; peak = max(peak, privateBytes()) {
			select {
			case m = <-loaded:
				waiting = false
			case <-time.After(10 * time.Millisecond):
			}
		}
		b.StopTimer()
		fixture.Must(b, err)
		size = free - backend.FreeBytes()
		m.Close()
		debug.FreeOSMemory()
		b.StartTimer()
	}
	b.ReportMetric(float64(size)/1e9, "model-GB")
	b.ReportMetric(float64(peak)/float64(size), "peak/model")
}
