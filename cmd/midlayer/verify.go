package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"

	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/detect/study"
	"github.com/midlayer/midlayer/detect/study/audit"
	"github.com/midlayer/midlayer/tensor"
)

var verifyCommand = command{
	name:     "verify",
	summary:  "check a run's hashes, and recompute its metrics from the per-row scores",
	example:  "midlayer-results -rerun 50",
	operands: true,
	define: func(flags *flag.FlagSet) action {
		v := &verifyFlags{modelFlags: modelFlags{deviceFlags: addDeviceFlags(flags), quantize: func() bool { return false }}, flags: flags, reader: addRowFlags(flags)}
		setDefaultText(flags, "precision", "the run's")
		v.rows = count(flags, "rerun", "also put `N` random rows of each dataset through the model again")
		flags.Uint64Var(&v.seed, "seed", 0, "fixes which rows are rerun (default new ones each time)")
		flags.Func("model", "the `folder` or Hub name of a model that has moved; one for each, in the run's order", list(&v.models))
		flags.Func("data", "the `file` of a dataset that has moved; one for each, in the run's order", list(&v.data))
		flags.StringVar(&v.encoder, "encoder", "", "the sentence `model`, if it has moved")
		flags.StringVar(&v.tokenizer, "tokenizer", "", "the `folder` of a random model's tokenizer, if it has moved")
		return v.verify
	},
}

type verifyFlags struct {
	modelFlags
	flags        *flag.FlagSet
	reader       *rowFlags
	rows         *int
	seed         uint64
	models, data []string
	encoder      string
}

// list gathers every value of a repeated flag. Unlike collect it keeps duplicates, because two of a
// run's models may be in the same location.
func list(values *[]string) func(string) error {
	return func(value string) error {
		*values = append(*values, value)
		return nil
	}
}

func (v *verifyFlags) verify(ctx context.Context, console *console) error {
	if v.flags.NArg() != 1 {
		return usagef("verify needs one run's folder")
	}
	if *v.rows == 0 && (v.models != nil || v.data != nil || v.encoder+v.tokenizer != "" || given(v.flags, "seed")) {
		return usagef("without -rerun, verify reads only the run's folder, so it takes no inputs and no seed")
	}
	folder := v.flags.Arg(0)
	verified, err := audit.Verify(ctx, folder)
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("%d files match the manifest, whose SHA-256 is %s\n%d sets of metrics follow from their %d scores\n",
		verified.Files, verified.ManifestSHA256, verified.Metrics, verified.Scores)
	if *v.rows > 0 {
		if !given(v.flags, "seed") {
			v.seed = uint64(rand.Uint32())
		}
		rerun, err := v.rerun(ctx, console, folder, verified.Results)
		if err != nil {
			return fmt.Errorf("rerunning with -seed %d: %w", v.seed, err)
		}
		summary += fmt.Sprintf("%d scores of %d rows came out again with -seed %d, within %.2g of their spread (the limit is %g)\n",
			rerun.Scores, rerun.Rows, v.seed, rerun.LargestGap, rerun.Tolerance)
		if !rerun.Exact {
			summary += "this device does not repeat the run's bits, so no answer was generated again and no sampling method was rerun\n"
		}
		if verified.Results.LabelRules != study.LabelRules {
			summary += "the run used earlier rules for grouping and judging rows, so its groups and its model's answers were taken as stored\n"
		}
	}
	_, err = fmt.Fprint(console.out, summary)
	return err
}

func (v *verifyFlags) rerun(ctx context.Context, console *console, folder string, results *study.Results) (none audit.Reproduced, err error) {
	now, recorded := audit.Inputs{Rows: *v.rows, Seed: v.seed, Progress: console.progress}, results.Provenance
	models, files := len(recorded.Of(lm.KindModel)), len(recorded.Of(lm.KindData))
	if v.models != nil && len(v.models) != models || v.data != nil && len(v.data) != files {
		return none, usagef("give -model and -data once for each of the run's, or not at all: it had %d and %d", models, files)
	}
	if recorded.Device.Quantized == tensor.Int8 && !given(v.flags, "precision") {
		*v.precision = string(tensor.Int8)
	}
	if v.data == nil {
		for _, input := range recorded.Of(lm.KindData) {
			v.data = append(v.data, input.Location)
		}
	}
	v.reader.Keep = results.By
	for _, source := range v.data {
		set, err := v.reader.read(ctx, console, source)
		if err != nil {
			return none, fmt.Errorf("%w; -data says where a dataset is now", err)
		}
		now.Data = append(now.Data, set)
	}
	for i, input := range recorded.Of(lm.KindModel) {
		v.models = append(v.models, "")
		source, err := v.findAgain(ctx, console, input, v.models[i])
		if err != nil {
			return none, err
		}
		now.Models = append(now.Models, source)
	}
	for _, input := range recorded.Of(lm.KindEncoder) {
		if now.Encoder, err = v.findAgain(ctx, console, input, v.encoder); err != nil {
			return none, err
		}
	}
	if now.Backend, err = v.open(console); err != nil {
		return none, err
	}
	defer now.Backend.Close()
	return audit.Rerun(ctx, folder, results, now)
}
