package bench

import (
	"context"
	"errors"
	"slices"

	"github.com/midlayer/midlayer/cuda"
)

// sizes are the extents of a run.
type sizes struct {
	shapes   []string
	tokens   []int
	loads    []workload
	prefills []workload
	decodes  []workload
}

var (
	cardSizes = sizes{
		shapes:   []string{"llama-8b", "mistral-7b", "qwen-7b"},
		tokens:   []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192},
		loads:    []workload{{1, 1, 160}, {1, 1, 8192}, {512, 1, 96}, {400, 20, 20}, {16, 512, 512}, {1, 8192, 8192}},
		prefills: []workload{{rows: 1, length: 512}, {rows: 16, length: 512}, {rows: 400, length: 20}, {rows: 1, length: 8192}},
		decodes:  []workload{{rows: 1, length: 128}, {rows: 8, length: 128}, {rows: 32, length: 128}, {rows: 128, length: 32}, {rows: 512, length: 32}},
	}
	cpuSizes = sizes{
		shapes:   []string{"smollm2", "qwen-0.5b"},
		tokens:   []int{1, 8, 64, 512},
		loads:    []workload{{1, 1, 160}, {64, 1, 96}, {1, 512, 512}},
		prefills: []workload{{rows: 1, length: 512}, {rows: 25, length: 20}},
		decodes:  []workload{{rows: 1, length: 32}, {rows: 16, length: 32}},
	}
)

// All lists the benchmarks of the given "random:" shapes. With none, a card gets the three 7–8B
// shapes and a CPU two small ones.
func (s *Suite) All(ctx context.Context, shapes ...string) (all []Benchmark, err error) {
	size := cpuSizes
	if s.onCard() {
		if s.Backend.(*cuda.Backend).Device().Simulated {
			return nil, errors.New("the simulator's speed says nothing about a card's; use -device cpu or cuda")
		}
		size, all = cardSizes, s.ceilings()
	}
	if len(shapes) == 0 {
		shapes = size.shapes
	}
	for _, shape := range shapes {
		layers, err := Layers(shape)
		if err != nil {
			return nil, err
		}
		for _, layer := range layers {
			tokens := size.tokens
			if layer.Dense { // the head sees one token a stream
				tokens = tokens[:slices.Index(tokens, 512)+1]
			}
			for _, count := range tokens {
				all = append(all, s.MatMul(layer, count, slices.Max(tokens)))
			}
		}
		all = append(all, s.operations(shape, size.loads)...)
		for _, load := range size.prefills {
			all = append(all, s.Prefill(ctx, shape, load.rows, load.length, false), s.Prefill(ctx, shape, load.rows, load.length, true))
		}
		for _, load := range size.decodes {
			all = append(all, s.Decode(ctx, shape, load.rows, load.length))
		}
	}
	return all, nil
}
