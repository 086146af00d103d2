package transformer_test

import (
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
