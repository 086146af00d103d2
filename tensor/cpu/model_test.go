package cpu

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer"
	"github.com/midlayer/midlayer/transformer/hub"
)

// locate returns the source of a random model, or the folder of one from the Hub.
func locate(t testing.TB, name string) string {
	if !strings.Contains(name, "/") {
		return "random:" + name
	}
	if os.Getenv("MIDLAYER_HUB") == "" {
		t.Skip("MIDLAYER_HUB is not set")
	}
	return must(must(hub.FromEnvironment()).Model(t.Context(), name)).Folder
}

func generation(samples, tokens int) transformer.Generation {
	return transformer.Generation{MaxTokens: tokens, Samples: samples, IgnoreStop: true, Sampling: tensor.Sampling{Temperature: 0.7, TopP: 0.95}}
}

// checkedSampler compares every MatMulSample with the exact head, and counts the rows that needed that.
type checkedSampler struct {
	*Backend
	t               *testing.T
	rows, exactRows int
}

func (c *checkedSampler) MatMulSample(dst, logits, src tensor.Tensor, head tensor.Linear, keys tensor.Tensor, samplings []tensor.Sampling) {
	c.MatMul(logits, src, head, tensor.Store)
	c.Sample(dst, logits, keys, samplings[0])
	want := slices.Clone(elements[int32](dst))
	c.Backend.MatMulSample(dst, logits, src, head, keys, samplings)
	if !slices.Equal(elements[int32](dst), want) {
		c.t.Errorf("sampled %v, want %v", elements[int32](dst), want)
	}
	c.rows, c.exactRows = c.rows+dst.Rows, c.exactRows+len(c.jobs.fusedSample.exactRows)
}

func TestARealHeadIsScreened(t *testing.T) {
	folder := locate(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	backend := &checkedSampler{Backend: startBest(t), t: t}
	model, words := must(transformer.Load(t.Context(), backend, folder, transformer.Options{Quantize: true})), must(tokenizer.Load(folder))
	if !backend.kernels.HasApprox(model.Config.Hidden) {
		t.Skip("these kernels have no approximate product")
	}
	var prompts [][]int32
	for _, text := range []string{"Q: Why is the sky blue?\nA:", "Once upon a time", "def parse(line):", "Some rare words:"} {
		prompts = append(prompts, words.EncodePrompt(text))
	}
	must(model.Generate(t.Context(), prompts, generation(10, 24)))
	t.Logf("%d of %d rows took the exact head", backend.exactRows, backend.rows)
	if backend.rows == 0 || backend.exactRows > backend.rows/20 {
		t.Fail()
	}
}

// BenchmarkModel times whole models through their public calls. Streams count their prefill and
// sampling. Rows are read up to the middle layer.
func BenchmarkModel(b *testing.B) {
	const smolLM2 = "HuggingFaceTB/SmolLM2-"
	for _, name := range []string{"smollm2", "qwen-0.5b", smolLM2 + "135M-Instruct", smolLM2 + "360M-Instruct", smolLM2 + "1.7B-Instruct"} {
		b.Run(path.Base(name), func(b *testing.B) {
			benchmarkModel(b, must(transformer.Load(b.Context(), startBest(b), locate(b, name), transformer.Options{Quantize: true})))
		})
	}
}

// texts returns texts that share no prefix.
func texts(count, length int) (texts [][]int32) {
	for i := range count {
		text := make([]int32, length)
		for j := range text {
			text[j] = int32(1000 + (i+j*j)%5000)
		}
		texts = append(texts, text)
	}
	return texts
}

func benchmarkModel(b *testing.B, model *transformer.Model) {
	generate := func(name string, prompts [][]int32, settings transformer.Generation, tokens int) {
		b.Run(name, func(b *testing.B) {
			// A first step loads the head and has the system supply the cache's pages, which later calls reuse.
			warming, warm := settings, errors.New("warm")
			warming.OnToken = func(prompt, _ int, _ int32) error {
				if prompt == len(prompts)-1 {
					return warm
				}
				return nil
			}
			if _, err := model.Generate(b.Context(), prompts, warming); !errors.Is(err, warm) {
				b.Fatal(err)
			}
			for b.Loop() {
				must(model.Generate(b.Context(), prompts, settings))
			}
			b.ReportMetric(float64(b.N*tokens)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	generate("prefill-512", texts(1, 512), generation(1, 1), 512)
	generate("prefill-4096", texts(1, 4096), generation(1, 1), 4096)
	generate("stream", texts(1, 1), generation(1, 64), 64)
	generate("streams", texts(24, 16), generation(10, 64), 24*10*64)
	generate("long-prompts", texts(4, 500), generation(10, 32), 4*10*32)

	read := func(name string, count, length int) {
		var rows []transformer.Row
		for _, text := range texts(count, length) {
			rows = append(rows, transformer.Row{Tokens: text})
		}
		hooks := transformer.Hooks{Hidden: []transformer.HiddenHook{{Layers: []int{model.Config.Layers / 2}}}}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(model.Forward(b.Context(), rows, hooks))
			}
			b.ReportMetric(float64(b.N*count*length)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	read("one-row", 1, 24)
	read("short-rows", 200, 12)
	read("long-row", 1, 8000)

	// A RAG row is 1,000 tokens, of which the last 200 are the answer. It is read through 20 layers.
	rag := []transformer.Row{{Tokens: texts(1, 1000)[0], Start: 800}}
	plain := transformer.Hooks{Hidden: []transformer.HiddenHook{{Layers: []int{20}}}}
	withStats := plain
	withStats.Attention = transformer.AttentionHook{Entropy: true, Mass: true, EveryToken: true}
	for layer := range 20 {
		withStats.Attention.Layers = append(withStats.Attention.Layers, layer)
	}
	for name, hooks := range map[string]transformer.Hooks{"rag-row": plain, "rag-row-stats": withStats} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(model.Forward(b.Context(), rag, hooks))
			}
		})
	}
}
