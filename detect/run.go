package detect

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/dense"
	"github.com/midlayer/midlayer/transformer"
)

// run takes models through datasets. Studies, shards, merges, rechecks and training are all runs.
type run struct {
	Study
	device  tensor.Info
	models  []*model
	encoder *sentences // nil unless samples are compared
	parts   []string   // work folders that hold all of the models' work, in a merge

	workers           workers
	analysing, saving *lane

	mutex   sync.Mutex
	seconds map[string]float64
}

type model struct {
	Source
	identity
	text     Text
	loaded   *transformer.Model
	pairings []*pairing

	transfer, leftOut []*Cell
}

// identity is a model's files, and the key of all that shapes its output.
type identity struct {
	input Input
	key   journal.Key
}

func (s *Study) start() *run {
	threads := runtime.GOMAXPROCS(0)
	if s.Overlap {
		threads = max(1, threads-1) // one is left to feed the device
	}
	r := &run{Study: *s, workers: make(workers, threads), seconds: map[string]float64{}}
	r.Settings = s.complete()
	for _, source := range s.Models {
		m := &model{Source: source}
		for _, data := range s.Data {
			p := &pairing{name: data.Set.Name, model: m, data: data, methods: data.methods(r.Methods), scores: map[Method]dense.Matrix{}}
			if len(s.Models) > 1 {
				p.name += " with " + source.Name
			}
			m.pairings = append(m.pairings, p)
		}
		r.models = append(r.models, m)
	}
	return r
}

// time starts a stopwatch, and returns the function that adds its reading to a stage.
func (r *run) time(stage string) (stop func()) {
	started := time.Now()
	return func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.seconds[stage] += time.Since(started).Seconds()
	}
}

// eachModel does some work with one model loaded at a time, and waits for what that began in the background.
func (r *run) eachModel(ctx context.Context, work func(context.Context, *model) error) error {
	defer r.time("total")()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r.analysing, r.saving = newLane(3, fail), newLane(2, fail)
	if err := r.throughModels(ctx, work); err != nil {
		fail(err)
	}
	r.analysing.running.Wait()
	r.saving.running.Wait()
	return context.Cause(ctx)
}

func (r *run) throughModels(ctx context.Context, work func(context.Context, *model) error) error {
	if r.parts == nil {
		if err := r.prepare(ctx); err != nil {
			return err
		}
		if r.encoder != nil {
			defer r.encoder.loaded.Close()
		}
		work = r.loading(work)
	}
	for _, m := range r.models {
		if err := work(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// prepare does all that can fail before a language model is loaded.
func (r *run) prepare(ctx context.Context) (err error) {
	if err := r.keepPlan(); err != nil {
		return err
	}
	r.device = r.Backend.Info()
	compares := false
	for _, m := range r.models {
		if m.text, err = m.Text(); err != nil {
			return err
		}
		for _, p := range m.pairings {
			if err := r.encodeRows(p); err != nil {
				return err
			}
			compares = compares || slices.Contains(p.methods, ConsistencySemantic)
		}
	}
	if compares {
		r.encoder, err = r.loadSentences(ctx)
	}
	return err
}

// loading wraps work on a model in loading and closing it.
func (r *run) loading(work func(context.Context, *model) error) func(context.Context, *model) error {
	return func(ctx context.Context, m *model) (err error) {
		stop := r.time("loading")
		if m.loaded, m.input, err = m.loadHashed(ctx, r.Backend, r.Progress); err != nil {
			return err
		}
		stop()
		m.key, m.text.Config = m.input.key(r.device), m.loaded.Config
		return cmp.Or(work(ctx, m), m.loaded.Close())
	}
}

// measure does all of a model's work on a pairing's rows, and analyses nothing.
func (r *run) measure(ctx context.Context, p *pairing) error {
	if p.data.Set.Unanswered() {
		if err := r.answer(ctx, p); err != nil {
			return err
		}
	}
	if err := r.read(ctx, p, readingFor(p.methods, p.model.text.Config)); err != nil {
		return err
	}
	return r.ask(ctx, p)
}

func (r *run) provenance() Provenance {
	p := Provenance{Device: r.device, Seconds: r.seconds}
	if r.encoder != nil {
		p.Inputs = append(p.Inputs, r.encoder.input)
	}
	for _, m := range r.models {
		p.Inputs = append(p.Inputs, m.input)
	}
	for _, data := range r.Data {
		p.Inputs = append(p.Inputs, dataInput(data.Set))
	}
	return p
}
