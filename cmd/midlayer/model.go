package main

import (
	"cmp"
	"context"
	"flag"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/transformer"
	"github.com/midlayer/midlayer/transformer/hub"
)

const modelUsage = "a `folder`, a Hub name with an optional @revision, or random:SHAPE"

// modelFlags are shared by the commands that give a model text.
type modelFlags struct {
	*deviceFlags
	quantize  func() bool
	tokenizer string
}

func addModelFlags(flags *flag.FlagSet) *modelFlags {
	m := &modelFlags{deviceFlags: addDeviceFlags(flags), quantize: addQuantFlag(flags)}
	flags.StringVar(&m.tokenizer, "tokenizer", "", "the `folder` or Hub name of a tokenizer for random models")
	return m
}

// source finds a model's files, downloading them if need be.
func (m *modelFlags) source(ctx context.Context, console *console, name string) (detect.Source, error) {
	model, err := fetchModel(ctx, console, name)
	source := detect.Source{Name: name, Folder: model.Folder, Commit: model.Commit, Tokenizer: model.Folder, Quantize: m.quantize()}
	if err != nil || !source.Random() {
		return source, err
	}
	if m.tokenizer == "" {
		return source, usagef("%s has no tokenizer of its own; give one with -tokenizer", name)
	}
	borrowed, err := fetch(ctx, console, m.tokenizer, (*hub.Client).Tokenizer)
	source.Tokenizer = borrowed.Folder
	return source, err
}

// withModel opens the device, and loads a model once prepare has accepted the input.
func (m *modelFlags) withModel(ctx context.Context, console *console, name string, prepare func(detect.Text) error, use func(*transformer.Model) error) error {
	backend, err := m.open(console)
	if err != nil {
		return err
	}
	defer backend.Close()
	source, err := m.source(ctx, console, name)
	if err != nil {
		return err
	}
	text, err := source.Text()
	if err != nil {
		return err
	}
	if err := prepare(text); err != nil {
		return err
	}
	model, err := source.Load(ctx, backend, console.progress)
	if err != nil {
		return err
	}
	return cmp.Or(use(model), model.Close())
}
