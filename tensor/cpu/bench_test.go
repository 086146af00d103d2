package cpu

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
	"github.com/midlayer/midlayer/tensor/tensortest"
)

// Benchmarks take their threads from GOMAXPROCS. GODEBUG=cpu.avx512f=off,cpu.avxvnni=off times the AVX2 kernels.
// With -precision int8, a processor without int8 kernels runs the slow portable ones.

var benchmarkPrecision = flag.String("precision", "int16", "the precision of benchmarks: int16 or int8")

func startBest(t testing.TB) *Backend {
	return start(t, variant{simd.Available()[0].WithInt8(), tensor.Precision(*benchmarkPrecision)}, 0)
}

// BenchmarkMatMul cycles through enough copies of a layer that the weights come from memory.
func BenchmarkMatMul(b *testing.B) {
	const footprint = 96 << 20
	for _, shape := range []struct {
		kind       string
		rows, cols int
	}{{"nf4", 3072, 576}, {"nf4", 576, 1536}, {"nf4", 4096, 4096}, {"nf4", 4096, 14336}, {"bf16", 49152, 576}} {
		b.Run(fmt.Sprintf("%s/%dx%d", shape.kind, shape.rows, shape.cols), func(b *testing.B) {
			backend := startBest(b)
			part, bytes := tensor.Part{NF4: tensortest.RandomNF4(shape.rows, shape.cols, 1)}, shape.rows*shape.cols*33/64
			if shape.kind == "bf16" {
				part, bytes = tensor.Part{Dense: tensortest.RandomDense(safetensors.BF16, shape.rows, shape.cols, 1)}, shape.rows*shape.cols*2
			}
			layers := make([]tensor.Linear, ceilDiv(footprint, bytes))
			for i := range layers {
				layers[i] = must(backend.NewLinear(tensor.LinearSpec{Parts: []tensor.Part{part}}))
			}
			for _, tokens := range []int{1, 4, 10, 64, 480} {
				src, dst := random(backend, tensor.Operand, tokens, shape.cols), random(backend, tensor.Float32, tokens, shape.rows)
				b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
					for i := 0; b.Loop(); i++ {
						backend.MatMul(dst, src, layers[i%len(layers)], tensor.Store)
					}
					perNanosecond := float64(b.N) / float64(b.Elapsed())
					b.ReportMetric(float64(2*tokens*shape.rows*shape.cols)*perNanosecond, "GOP/s")
					b.ReportMetric(float64(bytes)*perNanosecond, "GB/s")
				})
			}
		})
	}
}

func BenchmarkNewLinear(b *testing.B) {
	const rows, cols = 4096, 4096
	for name, part := range map[string]tensor.Part{
		"nf4":  {NF4: tensortest.RandomNF4(rows, cols, 1)},
		"bf16": {Dense: tensortest.RandomDense(safetensors.BF16, rows, cols, 1)},
	} {
		b.Run(name, func(b *testing.B) {
			backend := startBest(b)
			b.SetBytes(2 * rows * cols) // as the bfloat16 source
			for b.Loop() {
				must(backend.NewLinear(tensor.LinearSpec{Parts: []tensor.Part{part}})).Free()
			}
		})
	}
}

// BenchmarkLayers runs decoder layers with no embedding or output head.
func BenchmarkLayers(b *testing.B) {
	b.Run("30-of-smollm2", func(b *testing.B) {
		benchmarkLayers(b, 30, layerShape{tensor.Heads{Query: 9, KeyValue: 3, Dim: 64}, 576, 1536})
	})
	b.Run("4-of-llama-8b", func(b *testing.B) {
		benchmarkLayers(b, 4, layerShape{tensor.Heads{Query: 32, KeyValue: 8, Dim: 128}, 4096, 14336})
	})
}

func benchmarkLayers(b *testing.B, count int, shape layerShape) {
	backend := startBest(b)
	var layers []*layer
	for range count {
		layers = append(layers, newLayer(backend, shape, 9000))
	}
	// fans returns count shared prefixes. Each has branches with held tokens in the cache and tokens new ones.
	fans := func(count, prefix, branches, held, tokens int) (runs []tensor.Run) {
		slot := 0
		for range count {
			shared := tensor.Span{Slot: slot, Len: prefix}
			slot += prefix
			if held == 0 {
				runs = append(runs, tensor.Run{Path: []tensor.Span{shared}, Tokens: prefix})
			}
			for range branches {
				runs = append(runs, tensor.Run{Path: []tensor.Span{shared, {Slot: slot, Len: held + tokens}}, Tokens: tokens})
				slot += held + tokens
			}
		}
		return runs
	}
	for _, work := range []struct {
		name string
		runs []tensor.Run
	}{
		{"short-rows", fans(25, 16, 2, 0, 12)},
		{"prefill-512", fans(1, 512, 0, 0, 0)},
		{"prefill-4096", fans(1, 4096, 0, 0, 0)},
		{"after-8000", fans(1, 1, 1, 8000, 240)},
		{"decode-240", fans(24, 16, 10, 32, 1)},
		{"decode-80", fans(8, 16, 10, 32, 1)},
		{"decode-10", fans(1, 16, 10, 32, 1)},
		{"decode-1", fans(1, 16, 1, 64, 1)},
	} {
		b.Run(work.name, func(b *testing.B) {
			pass := newPass(backend, shape, work.runs)
			inputs := normal(pass.state.Rows * shape.width)
			for b.Loop() {
				backend.Write(pass.state, inputs)
				for _, layer := range layers {
					pass.run(layer)
				}
			}
			b.ReportMetric(float64(b.N*pass.state.Rows)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
}

func BenchmarkSample(b *testing.B) {
	const rows, vocabulary = 100, 49152
	backend := startBest(b)
	logits := random(backend, tensor.Float32, rows, vocabulary)
	dst, keys := must(backend.New(tensor.Int32, rows, 1)), must(backend.New(tensor.Int32, rows, 2))
	values := make([]int32, 2*rows)
	for i := range values {
		values[i] = rand.Int32()
	}
	backend.WriteInts(keys, values)
	for _, sampling := range []tensor.Sampling{{TopP: 1}, {Temperature: 0.7, TopP: 0.95}, {Temperature: 0.7, TopK: 50, TopP: 0.95}} {
		b.Run(fmt.Sprintf("t=%v,k=%d,p=%v", sampling.Temperature, sampling.TopK, sampling.TopP), func(b *testing.B) {
			for b.Loop() {
				backend.Sample(dst, logits, keys, sampling)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rows), "µs/row")
		})
	}
}

// BenchmarkMatMulSample takes rows through Qwen2.5-0.5B's output head to tokens, both fused and as MatMul and Sample.
func BenchmarkMatMulSample(b *testing.B) {
	const vocabulary, width = 151936, 896
	head, sampling := tensortest.RandomDense(safetensors.BF16, vocabulary, width, 1), tensor.Sampling{Temperature: 0.7, TopP: 0.95}
	for _, rows := range []int{minScreenedRows, 40, 240} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			c := newHeadCase(startBest(b), tensor.Part{Dense: head}, normal(rows*width))
			tokens, samplings := must(c.New(tensor.Int32, rows, 1)), slices.Repeat([]tensor.Sampling{sampling}, rows)
			for name, sample := range map[string]func(){
				"screened": func() { c.MatMulSample(tokens, c.logits, c.src, c.head, c.keys, samplings) },
				"exact": func() {
					c.MatMul(c.logits, c.src, c.head, tensor.Store)
					c.Sample(tokens, c.logits, c.keys, sampling)
				},
			} {
				b.Run(name, func(b *testing.B) {
					c.Write(c.src, c.inputs)
					sample()
					for b.Loop() {
						c.Write(c.src, c.inputs)
						sample()
					}
					b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rows), "µs/row")
				})
			}
		})
	}
}

// BenchmarkRead measures memory bandwidth: every thread sums its share of 1 GiB.
func BenchmarkRead(b *testing.B) {
	const rows, cols = 1 << 12, 1 << 16
	backend := startBest(b)
	job := readJob{view(must(backend.New(tensor.Float32, rows, cols)))}
	for i := range job.Data {
		job.Data[i] = 1
	}
	b.SetBytes(4 * rows * cols)
	for b.Loop() {
		backend.pool.run(&job, rows, 16)
	}
}

type readJob struct{ matrix }

func (j *readJob) run(w *worker, from, to int) {
	for row := from; row < to; row++ {
		w.Sum(j.row(row))
	}
}

// BenchmarkAttention times one layer of SmolLM2-360M's attention on a prompt, and the statistics of its
// last fifth, as for the answer in a RAG row.
func BenchmarkAttention(b *testing.B) {
	shape := layerShape{tensor.Heads{Query: 15, KeyValue: 5, Dim: 64}, 960, 2560}
	for _, size := range []struct{ cached, tokens int }{{0, 1000}, {7500, 500}, {999, 1}} {
		backend := startBest(b)
		length := size.cached + size.tokens
		cache := must(backend.NewCache(shape.heads, length))
		p := newPass(backend, shape, []tensor.Run{{Path: []tensor.Span{{Len: length}}, Tokens: length}})
		backend.Write(p.qkv, normal(length*p.qkv.Cols))
		backend.RoPE(p.qkv, cache, p.plan, tensor.Rotary{})
		p.plan.Set([]tensor.Run{{Path: []tensor.Span{{Len: length}}, Tokens: size.tokens}})

		var rows []int32
		for row := size.tokens * 4 / 5; row < size.tokens; row++ {
			rows = append(rows, int32(row), 0, int32(length*4/5))
		}
		picks := ints(backend, 3, rows...)
		stats := tensor.AttentionOutputs{
			Entropy: must(backend.New(tensor.Float32, picks.Rows, shape.heads.Query)),
			Mass:    must(backend.New(tensor.Float32, picks.Rows, shape.heads.Query)),
		}
		time := func(name string, operation func()) {
			b.Run(fmt.Sprintf("%d+%d/%s", size.cached, size.tokens, name), func(b *testing.B) {
				for b.Loop() {
					operation()
				}
			})
		}
		time("attend", func() { backend.Attend(p.attended, p.qkv, cache, p.plan, p.mask) })
		time("stats", func() { backend.AttentionStats(stats, p.qkv, cache, p.plan, p.mask, picks) })
		time("both", func() { backend.AttendWithStats(p.attended, stats, p.qkv, cache, p.plan, p.mask, picks) })
	}
}
