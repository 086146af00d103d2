package detect_test

import (
	"context"
	"fmt"
	"log"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor/cpu"
)

func Example() {
	backend := cpu.New(cpu.Options{})
	defer backend.Close()

	settings := detect.Settings{Methods: []detect.Method{detect.Linear}}
	data, err := settings.Prepare(dataset.Synthetic(), 100)
	if err != nil {
		log.Fatal(err)
	}
	// For a real model, Folder and Tokenizer are both its folder.
	model := detect.Source{Name: "tiny", Folder: "random:tiny", Tokenizer: "../tokenizer/testdata/bytelevel", Quantize: true}
	study := detect.Study{Settings: settings, Models: []detect.Source{model}, Data: []*detect.Data{data}, Backend: backend}
	results, err := study.Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	cell := results.Cell("tiny", "synthetic", detect.Linear)
	fmt.Printf("%d layers; the embedding scores %.2f\n", len(cell.Layers), cell.Layers[0].AUROC)
	// Output: 5 layers; the embedding scores 0.50
}

func ExampleScorer() {
	ctx, backend := context.Background(), cpu.New(cpu.Options{})
	defer backend.Close()
	detector, err := detect.OpenDetector("testdata/format1/detector.safetensors")
	if err != nil {
		log.Fatal(err)
	}
	scorer, err := detector.Load(ctx, backend, detector.Source("random:tiny"), nil) // or the model's folder
	if err != nil {
		log.Fatal(err)
	}
	scores, err := scorer.Score(ctx, dataset.Row{Prompt: "Item 1234567890", Answer: "é very red 1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f %s\n", scores[0].Risk, scores[0].Verdict)
	// Output: 0.95 hallucinated
}
