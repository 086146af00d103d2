package detect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/midlayer/midlayer/tensor"
)

// Study runs every model on every dataset with every method.
type Study struct {
	Settings
	Models  []Source
	Data    []*Data // from Prepare under the same Settings
	Encoder Source  // needed only for ConsistencySemantic
	Backend tensor.Backend

	// Work is a folder that keeps finished work for later runs. Empty keeps none.
	Work string
	// MemoryLimit is the cap, if any, that Backend was opened with. Under the same cap, a GPU
	// resumes with the batches that it began with.
	MemoryLimit int64
	// Overlap fits probes while the model reads on. It suits a backend that leaves the CPU idle.
	Overlap  bool
	Progress Progress
}

// Run does the study. Every row is encoded for every model before the first is loaded.
func (s *Study) Run(ctx context.Context) (*Results, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	return s.start().study(ctx)
}

func (s *Study) check() error {
	if !slices.Contains([]Protocol{"", Audited, Paper}, s.Protocol) {
		return fmt.Errorf("unknown protocol %q", s.Protocol)
	}
	if len(s.Models) == 0 || len(s.Data) == 0 {
		return errors.New("a study needs a model and a dataset")
	}
	for _, method := range s.Methods {
		if !slices.Contains(Methods(), method) {
			return fmt.Errorf("unknown method %q", method)
		}
	}
	for i, source := range s.Models {
		if slices.ContainsFunc(s.Models[:i], func(other Source) bool { return other.Name == source.Name }) {
			return fmt.Errorf("two models are named %q", source.Name)
		}
	}
	for i, data := range s.Data {
		if slices.ContainsFunc(s.Data[:i], func(other *Data) bool { return other.Set.Name == data.Set.Name }) {
			return fmt.Errorf("two datasets are named %q", data.Set.Name)
		}
		if data.Protocol != s.complete().Protocol {
			return fmt.Errorf("%s was prepared under another protocol", data.Set.Name)
		}
	}
	return nil
}

func (r *run) study(ctx context.Context) (*Results, error) {
	if err := r.eachModel(ctx, r.studyModel); err != nil {
		return nil, err
	}
	return r.assemble(), nil
}

func (r *run) studyModel(ctx context.Context, m *model) error {
	transfers := len(m.pairings) > 1 && r.Protocol != Paper
	var analysed sync.WaitGroup
	analyse := func(task func() error) {
		analysed.Add(1)
		r.analysing.start(func() error {
			defer analysed.Done()
			defer r.time("probes")()
			return task()
		})
		if !r.Overlap {
			r.analysing.running.Wait()
		}
	}
	for _, p := range m.pairings {
		if p.data.Set.Unanswered() {
			if err := r.answer(ctx, p); err != nil {
				return err
			}
			if err := p.data.label(r.Seed); err != nil {
				return err
			}
		}
		if err := r.read(ctx, p, readingFor(p.methods, m.text.Config)); err != nil {
			return err
		}
		analyse(func() error { return r.analyseStates(ctx, p, transfers) })
		if err := r.ask(ctx, p); err != nil {
			return err
		}
		analyse(func() error { return r.evaluateAll(ctx, p, func(m Method) bool { return !m.readsStates() }) })
	}
	if transfers {
		analysed.Wait()
		analyse(func() error { return r.transfer(ctx, m) })
	}
	return nil
}

// analyseStates runs the methods that read a row's own states, and then frees those unless told to keep them.
func (r *run) analyseStates(ctx context.Context, p *pairing, keep bool) error {
	err := r.evaluateAll(ctx, p, func(m Method) bool {
		return m.readsStates() && (!m.is(Perplexity, TokenEntropy) || p.features.predicted())
	})
	if first := p.methods[0]; err == nil && first.IsProbe() {
		p.geometry, err = r.describe(ctx, p, *p.cell(first).Layer)
	}
	if !keep && p.features != nil {
		*p.features = features{}
	}
	return err
}
