package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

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
		var layers []int
		flags.Func("layers", "a `list` such as 0,12-18, where 0 is the embedding (default all)", func(text string) (err error) {
			layers, err = parseLayers(text)
			return err
		})
		return func(ctx context.Context, console *console) error {
			if *data == "" || *out == "" {
				return usagef("extract needs -data and -out")
			}
			if err := checkReplaceable(*out); err != nil {
				return err
			}
			set, err := openDataset(ctx, console, *data)
			if err != nil {
				return err
			}
			if set.Unverifiable > 0 {
				console.notef("left out %d claims marked NOT ENOUGH INFO", set.Unverifiable)
			}
			pools := map[string]transformer.Pool{"last": transformer.Last, "mean": transformer.Mean, "max": transformer.Max}
			extraction := detect.Extraction{Layers: layers, Pool: pools[*pool], Progress: console.progress}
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

// checkReplaceable lets extract replace an earlier extraction, but not rows, weights or anything else.
func checkReplaceable(path string) error {
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() && info.Size() == 0 {
		return nil
	}
	if file, err := safetensors.Open(path); err == nil {
		defer file.Close()
		if _, extracted := file.Tensor("hidden"); extracted {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not an earlier extraction; choose another -out", path)
}

func parseLayers(text string) (layers []int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 12)
		last, lastErr := strconv.ParseUint(to, 10, 12)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, errors.New("use layers and rising ranges, such as 0,12-18")
		}
		for layer := int(first); layer <= int(last); layer++ {
			if slices.Contains(layers, layer) {
				return nil, fmt.Errorf("layer %d is given twice", layer)
			}
			layers = append(layers, layer)
		}
	}
	return layers, nil
}
