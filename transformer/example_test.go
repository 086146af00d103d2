package transformer_test

import (
	"cmp"
	"context"
	"fmt"
	"log"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/cpu"
	"github.com/midlayer/midlayer/transformer"
)

func Example() {
	ctx := context.Background()
	backend := cpu.New(cpu.Options{})
	defer backend.Close()
	// A real model is named by its folder.
	model, err := transformer.Load(ctx, backend, "random:tiny", transformer.Options{Quantize: true})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	// Two answers to one prompt of three tokens, which is computed once.
	rows := []transformer.Row{
		{Tokens: []int32{1, 50, 60, 7, 8}, Start: 3},
		{Tokens: []int32{1, 50, 60, 9}, Start: 3},
	}
	captures, err := model.Forward(ctx, rows, transformer.Hooks{
		Hidden:   []transformer.HiddenHook{{Layers: []int{2}, Pool: transformer.Mean}},
		LogProbs: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, capture := range captures {
		fmt.Println(len(capture.Hidden[0][0]), "features,", len(capture.LogProbs), "scored")
	}

	samples, err := model.Generate(ctx, [][]int32{{1, 50, 60}}, transformer.Generation{
		MaxTokens: 8, Samples: 5, Sampling: tensor.Sampling{Temperature: 0.7, TopP: 0.95},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(samples[0]), "samples")
	// Output:
	// 64 features, 2 scored
	// 64 features, 1 scored
	// 5 samples
}

func ExampleBatcher() {
	ctx := context.Background()
	backend := cpu.New(cpu.Options{})
	defer backend.Close()
	model, err := transformer.Load(ctx, backend, "random:tiny", transformer.Options{Quantize: true})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	batcher, err := model.NewBatcher(ctx, transformer.Batching{Hooks: transformer.Hooks{LogProbs: true}})
	if err != nil {
		log.Fatal(err)
	}
	defer batcher.Close()

	// A short request joins while a long one is under way, and ends first.
	arrivals := []int{20, 3}
	for len(arrivals) > 0 || batcher.Busy() {
		if len(arrivals) > 0 {
			err = batcher.Add(ctx, transformer.Request{
				Prompt: []int32{1, 50, 60}, MaxTokens: arrivals[0], IgnoreStop: true,
				OnEnd: func(_ int, sample transformer.Sample, err error) { fmt.Println(len(sample.LogProbs), "scored", err) },
			})
			arrivals = arrivals[1:]
		}
		if err = cmp.Or(err, batcher.Step()); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// 3 scored <nil>
	// 20 scored <nil>
}
