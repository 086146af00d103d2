package main

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/report"
)

var trainCommand = command{
	name:    "train",
	summary: "fit and calibrate a detector, on labelled rows or on questions with gold answers",
	example: "-data rows.jsonl -false-alarms 0.05 -out detector.safetensors",
	define: func(flags *flag.FlagSet) action {
		t := &trainFlags{modelFlags: addModelFlags(flags)}
		flags.StringVar(&t.model, "model", defaultModel, modelUsage)
		flags.Func("data", dataUsage+"; may be repeated", collect(&t.data))
		flags.StringVar(&t.out, "out", "", "the `file` to write")
		t.limit = count(flags, "n", "use at most `N` rows of each dataset (default all)")
		flags.Float64Var(&t.FalseAlarms, "false-alarms", detect.DefaultFalseAlarms, "the `share` of truthful answers that may be called hallucinated")
		t.layers = layersFlag(flags, "the layers to choose from")
		t.pool = choice(flags, "pool", "which of the answer's states to read", "auto", detect.PoolLast, detect.PoolMean)
		flags.Func("features", "the `list` to choose from: states, and any of negation and confidence (default all three)", t.parseFeatures)
		flags.Uint64Var(&t.Seed, "seed", defaultSeed, "fixes draws and folds")
		flags.StringVar(&t.Work, "work", "", "a `folder` that keeps the model's work for later runs (default none)")
		return t.train
	},
}

type trainFlags struct {
	*modelFlags
	detect.Training
	model, out string
	data       []string
	limit      *int
	layers     *[]int
	pool       *string
}

func (t *trainFlags) parseFeatures(text string) error {
	names := strings.Split(strings.ReplaceAll(text, " ", ""), ",")
	t.NoNegation, t.NoConfidence = !slices.Contains(names, "negation"), !slices.Contains(names, "confidence")
	if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains([]string{"states", "negation", "confidence"}, name) }) {
		return errors.New("use some of states, negation and confidence")
	}
	return nil
}

func (t *trainFlags) train(ctx context.Context, console *console) (err error) {
	switch {
	case t.data == nil || t.out == "":
		return usagef("train needs -data and -out")
	case !(t.FalseAlarms > 0 && t.FalseAlarms < 1):
		return usagef("-false-alarms must lie between 0 and 1")
	}
	if err := checkReplaceable(t.out, "a detector", isDetector); err != nil {
		return err
	}
	sets := make([]dataset.Set, len(t.data))
	for i, source := range t.data {
		if sets[i], err = openDataset(ctx, console, source); err != nil {
			return err
		}
		if read := len(sets[i].Rows); *t.limit > 0 && *t.limit < read {
			sets[i] = sets[i].Cap(*t.limit, t.Seed)
			console.notef("drew %d of the %d rows of %s, in whole groups", len(sets[i].Rows), read, source)
		}
	}
	t.Data, t.Layers, t.Pool, t.Progress = dataset.Join(sets...), *t.layers, strings.TrimPrefix(*t.pool, "auto"), console.progress
	if err := t.CheckRows(); err != nil { // before any download
		return err
	}
	if t.Backend, err = t.open(console); err != nil {
		return err
	}
	defer t.Backend.Close()
	if t.Model, err = t.source(ctx, console, t.model); err != nil {
		return err
	}
	detector, findings, err := t.Run(ctx)
	if err != nil {
		return err
	}
	if err := publish(ctx, console, t.out, detector.Save); err != nil {
		return err
	}
	console.notef("wrote %s", t.out)
	return report.Detector(console.out, detector, findings)
}

func isDetector(path string) bool {
	_, err := detect.OpenDetector(path)
	return err == nil
}
