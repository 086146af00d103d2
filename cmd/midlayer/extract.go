package main

import (
	"context"
	"flag"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/transformer"
)

var extractCommand = command{
	name:    "extract",
	summary: "save each row's hidden states and attention entropy as safetensors",
	example: "-data rows.jsonl -layers 12-18 -out states.safetensors",
	define: func(flags *flag.FlagSet) action {
		shared := addModelFlags(flags)
		name := flags.String("model", defaultModel, modelUsage)
		data := flags.String("data", "", dataUsage)
		out := flags.String("out", "", "the `file` to write")
		pool := choice(flags, "pool", "which of the answer's states to keep", "last", "mean", "max")
		layers := layersFlag(flags, "the layers to keep")
		return func(ctx context.Context, console *console) error {
			if *data == "" || *out == "" {
				return usagef("extract needs -data and -out")
			}
			if err := checkReplaceable(*out, "an earlier extraction", isExtraction); err != nil {
				return err
			}
			if isExtraction(*out) {
				console.notef("%s is an earlier extraction, which will be replaced", *out)
			}
			set, err := openDataset(ctx, console, *data)
			if err != nil {
				return err
			}
			if set.Unverifiable > 0 {
				console.notef("left out %d claims marked NOT ENOUGH INFO", set.Unverifiable)
			}
			pools := map[string]transformer.Pool{"last": transformer.Last, "mean": transformer.Mean, "max": transformer.Max}
			extraction := detect.Extraction{Layers: *layers, Pool: pools[*pool], Progress: console.progress}
			var rows []transformer.Row
			return shared.withModel(ctx, console, *name, func(text detect.Text) (err error) {
				rows, err = text.Rows(set)
				return err
			}, func(model *transformer.Model) error {
				return detect.Extract(ctx, model, set, rows, *out, extraction)
			})
		}
	},
}

func isExtraction(path string) bool {
	file, err := safetensors.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, extracted := file.Tensor("hidden")
	return extracted
}
