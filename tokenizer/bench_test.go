package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

// BenchmarkEncode loads each shared tokenizer anew and then encodes every data set text once, so that
// nothing is warm. It does so with offsets and without. With an oracle it times tokenizers too, which gives
// no offsets. Each side reports its best pass.
func BenchmarkEncode(b *testing.B) {
	texts := datasetTexts(b)
	megabytes := float64(len(strings.Join(texts, ""))) / 1e6
	for _, model := range sharedModels {
		b.Run(model, func(b *testing.B) {
			dir := sharedFolder(b, model)
			loading, withOffsets, idsOnly := time.Hour, time.Hour, time.Hour
			pass := func(encode func(k *Tokenizer, text string)) time.Duration {
				start := time.Now()
				k := must(Load(dir))
				loading = min(loading, time.Since(start))
				runtime.GC() // collecting what loading left behind is no part of encoding
				start = time.Now()
				for _, text := range texts {
					encode(k, text)
				}
				return time.Since(start)
			}
			for b.Loop() {
				withOffsets = min(withOffsets, pass(func(k *Tokenizer, text string) { k.Encode(text) }))
				idsOnly = min(idsOnly, pass(func(k *Tokenizer, text string) { k.EncodePrompt(text) }))
			}
			b.ReportMetric(1e3*loading.Seconds(), "load-ms")
			b.ReportMetric(megabytes/withOffsets.Seconds(), "MB/s")
			b.ReportMetric(megabytes/idsOnly.Seconds(), "ids-MB/s")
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
