package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
)

// BenchmarkEncode loads each shared tokenizer anew and then encodes every data
// set text once, so that nothing is warm. With an oracle it times tokenizers too.
// Each side reports its best pass.
func BenchmarkEncode(b *testing.B) {
	texts := datasetTexts(b)
	megabytes := float64(len(strings.Join(texts, ""))) / 1e6
	for _, model := range sharedModels {
		b.Run(model, func(b *testing.B) {
			dir := sharedFolder(b, model)
			loading, encoding := time.Hour, time.Hour
			for b.Loop() {
				start := time.Now()
				k := must(Load(dir))
				loaded := time.Now()
				for _, text := range texts {
					k.Encode(text)
				}
				loading, encoding = min(loading, loaded.Sub(start)), min(encoding, time.Since(loaded))
			}
			b.ReportMetric(1e3*loading.Seconds(), "load-ms")
			b.ReportMetric(megabytes/encoding.Seconds(), "MB/s")
			if os.Getenv("MIDLAYER_PYTHON") != "" {
				peer := oracle(b, job{Folder: dir, Timed: texts})[0]
				b.ReportMetric(1e3*peer[0].Seconds, "peer-load-ms")
				b.ReportMetric(megabytes/peer[1].Seconds, "peer-MB/s")
			}
		})
	}
}

// BenchmarkLongWord keeps its rate from size to size if encoding is linear.
func BenchmarkLongWord(b *testing.B) {
	random, letters := rand.New(rand.NewPCG(7, 8)), make([]byte, 1<<20)
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	words := [][2]string{{"letters", string(letters)}, {"a", strings.Repeat("a", 1<<20)}, {"spaces", strings.Repeat(" ", 1<<20)}}
	for _, model := range sharedModels {
		k := must(Load(sharedFolder(b, model)))
		for _, word := range words {
			for _, size := range []int{1 << 16, 1 << 20} {
				b.Run(fmt.Sprintf("%s/%s/%dKB", model, word[0], size>>10), func(b *testing.B) {
					b.SetBytes(int64(size))
					for b.Loop() {
						k.Encode(word[1][:size])
					}
				})
			}
		}
	}
}
