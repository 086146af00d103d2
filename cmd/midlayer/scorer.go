package main

import (
	"context"
	"flag"

	"github.com/midlayer/midlayer/detect"
)

// scorerFlags are shared by the commands that use a detector.
type scorerFlags struct {
	*modelFlags
	flags           *flag.FlagSet
	detector, model string
	rate            *float64
}

func addScorerFlags(flags *flag.FlagSet) *scorerFlags {
	s := &scorerFlags{modelFlags: addModelFlags(flags), flags: flags, rate: rateFlag(flags, "the detector's")}
	setDefaultText(flags, "quant", "the detector's")
	setDefaultText(flags, "precision", "int8 for a built-in detector, else the detector's")
	flags.StringVar(&s.detector, "detector", detect.Grounded, "`grounded|facts|FILE`: checks against a context, checks without one, or is a file that train wrote")
	flags.StringVar(&s.model, "model", "", "the `folder` or Hub name of the detector's model (default where train found it)")
	return s
}

// open loads the detector and its model. The caller calls done, which closes the device.
func (s *scorerFlags) open(ctx context.Context, console *console) (scorer *detect.Scorer, done func(), err error) {
	detector, err := detect.OpenDetector(s.detector)
	if err != nil {
		return nil, nil, err
	}
	if *s.rate != 0 {
		if detector, err = detector.WithFalsePositiveRate(*s.rate); err != nil {
			return nil, nil, err
		}
	}
	source, err := s.findAgain(ctx, console, detector.Model, s.model)
	if err != nil {
		return nil, nil, err
	}
	if given(s.flags, "quant") {
		source.Quantize = s.quantize()
	}
	if !given(s.flags, "precision") {
		*s.precision = string(detector.ScoringPrecision())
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
