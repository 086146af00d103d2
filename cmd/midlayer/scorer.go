package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"

	"github.com/midlayer/midlayer/detect"
)

// scorerFlags are shared by the commands that use a detector.
type scorerFlags struct {
	*modelFlags
	flags           *flag.FlagSet
	detector, model string
}

func addScorerFlags(flags *flag.FlagSet) *scorerFlags {
	s := &scorerFlags{modelFlags: addModelFlags(flags), flags: flags}
	flags.Lookup("quant").Usage = "how to hold the weights: `nf4|none` (default the detector's)"
	flags.StringVar(&s.detector, "detector", "", "the `file` that train wrote")
	flags.StringVar(&s.model, "model", "", "the `folder` or Hub name of the detector's model (default where train found it)")
	return s
}

// open loads the detector and its model. The caller calls done, which closes the device.
func (s *scorerFlags) open(ctx context.Context, console *console) (scorer *detect.Scorer, done func(), err error) {
	if s.detector == "" {
		return nil, nil, usagef("%s needs -detector", s.flags.Name())
	}
	detector, err := detect.OpenDetector(s.detector)
	if err != nil {
		return nil, nil, err
	}
	source, err := s.recorded(ctx, console, detector.Model, s.model)
	if err != nil {
		return nil, nil, err
	}
	if given(s.flags, "quant") {
		source.Quantize = s.quantize()
	}
	backend, err := s.modelFlags.open(console)
	if err != nil {
		return nil, nil, err
	}
	if scorer, err = detector.Load(ctx, backend, source, console.progress); err != nil {
		backend.Close()
		return nil, nil, err
	}
	return scorer, func() { scorer.Close(); backend.Close() }, nil
}

// recorded finds a model that a file names, or the one that stands in for it.
func (m *modelFlags) recorded(ctx context.Context, console *console, input detect.Input, instead string) (detect.Source, error) {
	flags := *m
	flags.tokenizer = cmp.Or(m.tokenizer, input.Tokenizer)
	source, err := flags.source(ctx, console, cmp.Or(instead, input.Location))
	if err != nil && instead == "" {
		err = fmt.Errorf("%w; if %s is elsewhere now, say where", err, input.Name)
	}
	source.Name, source.Quantize = input.Name, input.Quant == "nf4"
	return source, err
}
