package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/report"
	"github.com/midlayer/midlayer/transformer"
)

const (
	dataUsage   = "a `file` of rows, or synthetic, truthfulqa, halueval or fever"
	defaultSeed = 42
	// benchmarkRows caps a downloaded benchmark, as the paper does, unless -n says otherwise.
	benchmarkRows = 400
)

var runCommand = command{
	name:    "run",
	summary: "measure how well each method finds hallucinations, on every model and dataset",
	example: "-data rows.jsonl -data truthfulqa -methods all -out results",
	define: func(flags *flag.FlagSet) action {
		r := &runFlags{modelFlags: addModelFlags(flags)}
		flags.Func("model", modelUsage+"; may be repeated (default "+defaultModel+")", collect(&r.models))
		flags.Func("data", dataUsage+"; may be repeated (default synthetic)", collect(&r.data))
		flags.Func("methods", "all, or a `list` from "+joinMethods(detect.Methods())+" (default those that draw no samples)", r.parseMethods)
		flags.Func("protocol", "how to split rows and make choices: `audited|paper` (default audited)", r.parseProtocol)
		flags.BoolVar(&r.paper, "paper", false, "default to the paper's models, rows, methods and protocol")
		r.limit = count(flags, "n", "use at most `N` rows of each dataset (default 400 of a downloaded benchmark, else all)")
		flags.Uint64Var(&r.Seed, "seed", defaultSeed, "fixes splits, probes and samples")
		flags.StringVar(&r.encoder, "encoder", "", "the sentence `model` of consistency_semantic (default "+detect.SentenceEncoder+")")
		flags.StringVar(&r.out, "out", "midlayer-results", "the `folder` for results")
		flags.StringVar(&r.work, "work", "", "the `folder` that keeps finished work for later runs (default OUT/work)")
		return r.run
	},
}

type runFlags struct {
	*modelFlags
	detect.Settings
	models, data       []string
	encoder, out, work string
	limit              *int
	paper              bool
}

// collect gathers the distinct values of a repeated flag.
func collect(values *[]string) func(string) error {
	return func(value string) error {
		if !slices.Contains(*values, value) {
			*values = append(*values, value)
		}
		return nil
	}
}

func joinMethods(methods []detect.Method) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(methods), "[]"), " ", ", ")
}

func (r *runFlags) parseMethods(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		switch method := detect.Method(strings.TrimSpace(name)); {
		case method == "all":
			r.Methods = detect.Methods()
		case slices.Contains(detect.Methods(), method):
			r.Methods = append(r.Methods, method)
		default:
			return fmt.Errorf("no method %q; use all, or some of %s", method, joinMethods(detect.Methods()))
		}
	}
	return nil
}

func (r *runFlags) parseProtocol(text string) error {
	if r.Protocol = detect.Protocol(text); r.Protocol != detect.Audited && r.Protocol != detect.Paper {
		return errors.New("use audited or paper")
	}
	return nil
}

// fillDefaults settles what the flags left open.
func (r *runFlags) fillDefaults() {
	models, data, methods := []string{defaultModel}, []string{"synthetic"}, slices.DeleteFunc(detect.Methods(), detect.Method.Samples)
	if r.paper {
		models, data, methods = detect.PaperModels(), dataset.PaperSets(), detect.Methods()
		r.Protocol = cmp.Or(r.Protocol, detect.Paper)
	}
	if r.models == nil {
		r.models = models
	}
	if r.data == nil {
		r.data = data
	}
	if r.Methods == nil {
		r.Methods = methods
	}
	for i, name := range r.data {
		if r.paper && slices.Contains(dataset.PaperSets(), name) {
			r.data[i] = dataset.PaperPrefix + name
		}
	}
	if !slices.ContainsFunc(r.models, func(model string) bool { return !transformer.IsRandom(model) }) {
		r.encoder = cmp.Or(r.encoder, "random:minilm")
	}
	r.encoder, r.work = cmp.Or(r.encoder, detect.SentenceEncoder), cmp.Or(r.work, filepath.Join(r.out, "work"))
}

func (r *runFlags) run(ctx context.Context, console *console) error {
	r.fillDefaults()
	study := detect.Study{Settings: r.Settings, Work: r.work, MemoryLimit: r.options.MemoryLimit, Progress: console.progress}
	var err error
	if study.Data, err = r.prepare(ctx, console); err != nil {
		return err
	}
	if study.Backend, err = r.open(console); err != nil {
		return err
	}
	defer study.Backend.Close()
	study.Overlap = !strings.HasPrefix(study.Backend.Info().Name, "cpu")
	for _, name := range r.models {
		source, err := r.source(ctx, console, name)
		if err != nil {
			return err
		}
		study.Models = append(study.Models, source)
	}
	if slices.Contains(r.Methods, detect.ConsistencySemantic) {
		if study.Encoder, err = r.source(ctx, console, r.encoder); err != nil {
			return err
		}
		study.Encoder.Quantize = false
	}
	if err := os.MkdirAll(r.out, 0o777); err != nil { // rather than fail after the work
		return err
	}
	results, err := study.Run(ctx)
	if err != nil {
		return err
	}
	// Saving comes first, because printing to a closed pipe ends the process.
	moved, err := report.Save(ctx, r.out, results, os.Args[1:])
	if err := cmp.Or(err, report.Text(console.out, results)); err != nil {
		return err
	}
	if moved != "" {
		console.notef("%s held another result, which is now in %s", r.out, moved)
	}
	seconds := results.Provenance.Seconds
	console.notef("the study took %.1f s, and loading %.1f s more", seconds["total"]-seconds["loading"], seconds["loading"])
	console.notef("wrote %s and %s", filepath.Join(r.out, report.ResultsName), filepath.Join(r.out, report.PageName))
	return nil
}

// prepare reads and splits every dataset. Those whose short names clash go by their paths.
func (r *runFlags) prepare(ctx context.Context, console *console) ([]*detect.Data, error) {
	sets, uses := make([]dataset.Set, len(r.data)), map[string]int{}
	for i, source := range r.data {
		var err error
		if sets[i], err = openDataset(ctx, console, source); err != nil {
			return nil, err
		}
		uses[sets[i].Name]++
	}
	prepared := make([]*detect.Data, len(sets))
	for i, set := range sets {
		if uses[set.Name] > 1 {
			set.Name = set.Source
		}
		limit := *r.limit
		if dataset.IsDownload(set.Source) {
			limit = cmp.Or(limit, benchmarkRows)
		}
		var err error
		if prepared[i], err = r.Prepare(set, limit); err != nil {
			return nil, err
		}
	}
	return prepared, nil
}
