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
	dataUsage     = "a `file` of rows, or one of " + dataset.Names
	defaultSeed   = 42
	defaultFolder = "midlayer-results"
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
		flags.Func("methods", "all, or a `list` from "+joinMethods(detect.Methods())+" (default linear, mlp and attention_entropy; all where the model answers)", r.parseMethods)
		flags.Func("protocol", "how to split rows and make choices: `audited|paper` (default audited)", r.parseProtocol)
		flags.BoolVar(&r.paper, "paper", false, "default to the paper's models, rows, methods and protocol")
		r.limit = count(flags, "n", "use at most `N` rows of each dataset (default 400 of a downloaded benchmark, else all)")
		flags.Uint64Var(&r.Seed, "seed", defaultSeed, "fixes splits, probes and samples")
		flags.StringVar(&r.encoder, "encoder", "", "the sentence `model` of consistency_semantic (default "+detect.SentenceEncoder+")")
		flags.StringVar(&r.out, "out", defaultFolder, "the `folder` for results")
		flags.StringVar(&r.work, "work", "", "the `folder` that keeps finished work for later runs (default OUT/work)")
		flags.Func("shard", "do only share `i/n` of the model's work, with i from 0, for merge to finish", r.parseShard)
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
	shard              detect.Shard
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

func (r *runFlags) parseShard(text string) error {
	if _, err := fmt.Sscanf(text, "%d/%d", &r.shard.Index, &r.shard.Count); err != nil || !r.shard.Valid() || r.shard.String() != text {
		return errors.New("use i/n with i from 0 to n − 1, such as 0/4")
	}
	return nil
}

// fillDefaults settles what the flags left open.
func (r *runFlags) fillDefaults() {
	models, data := []string{defaultModel}, []string{"synthetic"}
	if r.paper {
		models, data = detect.PaperModels(), dataset.PaperSets()
		r.Protocol = cmp.Or(r.Protocol, detect.Paper)
	}
	if r.models == nil {
		r.models = models
	}
	if r.data == nil {
		r.data = data
	}
	for i, name := range r.data {
		if r.paper && slices.Contains(dataset.PaperSets(), name) {
			r.data[i] = dataset.PaperPrefix + name
		}
	}
	if !slices.ContainsFunc(r.models, func(model string) bool { return !transformer.IsRandom(model) }) {
		r.encoder = cmp.Or(r.encoder, "random:minilm")
	}
	r.encoder, r.work = cmp.Or(r.encoder, detect.SentenceEncoder), cmp.Or(r.work, filepath.Join(r.out, report.WorkName))
}

func (r *runFlags) defaultMethods(data []*detect.Data) []detect.Method {
	switch {
	case r.paper:
		return detect.PaperMethods()
	case slices.ContainsFunc(data, func(d *detect.Data) bool { return d.Set.Unanswered() }):
		return detect.Methods()
	}
	return []detect.Method{detect.Linear, detect.MLP, detect.AttentionEntropy}
}

func (r *runFlags) run(ctx context.Context, console *console) error {
	if r.shard.Valid() && r.work != "" {
		return usagef("a shard keeps its work in -out, so it takes no -work")
	}
	r.fillDefaults()
	study := detect.Study{Settings: r.Settings, Work: r.work, MemoryLimit: r.options.MemoryLimit, Progress: console.progress}
	var err error
	if study.Data, err = r.prepare(ctx, console); err != nil {
		return err
	}
	if study.Methods == nil {
		study.Methods = r.defaultMethods(study.Data)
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
	if slices.Contains(study.Methods, detect.ConsistencySemantic) {
		if study.Encoder, err = r.source(ctx, console, r.encoder); err != nil {
			return err
		}
		study.Encoder.Quantize = false
	}
	if err := os.MkdirAll(r.out, 0o777); err != nil { // rather than fail after the work
		return err
	}
	if r.shard.Valid() {
		return r.runShard(ctx, console, &study)
	}
	results, err := study.Run(ctx)
	if err != nil {
		return err
	}
	return present(ctx, console, r.out, results)
}

func (r *runFlags) runShard(ctx context.Context, console *console, study *detect.Study) error {
	if err := report.RunShard(ctx, r.out, *study, r.shard); err != nil {
		return err
	}
	console.notef("wrote part %s to %s; `midlayer merge` joins the parts", r.shard, r.out)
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
