package detect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/transformer"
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

// run is a study in progress.
type run struct {
	*Study
	workers           workers
	analysing, saving *lane
	sentences         *sentences

	mutex      sync.Mutex
	provenance Provenance
}

type model struct {
	Source
	text     Text
	pairings []*pairing
	key      journal.Key
	loaded   *transformer.Model
}

// pairing is one model on one dataset. Analysis fills cells and geometry, perhaps in the background.
type pairing struct {
	name    string
	model   *model
	data    *Data
	rows    []transformer.Row
	prompts [][]int32 // nil if nothing is sampled

	scores   map[Method][]float64 // of the sampling methods
	cells    []*Cell
	geometry *Geometry
}

// Run does the study. Every row is encoded for every model before the first is loaded.
func (s *Study) Run(ctx context.Context) (*Results, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if err := s.keepPlan(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := s.start(cancel)
	finish := r.time("total")
	models, err := r.encode()
	if err == nil {
		err = r.runModels(ctx, models)
	}
	if err != nil {
		cancel(err)
	}
	r.analysing.running.Wait()
	r.saving.running.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	results, err := r.assemble(ctx, models)
	r.saving.running.Wait()
	finish()
	return results, err
}

func (s *Study) start(fail context.CancelCauseFunc) *run {
	threads := runtime.GOMAXPROCS(0)
	if s.Overlap {
		threads = max(1, threads-1) // one is left to feed the device
	}
	return &run{
		Study: s, workers: make(workers, threads), analysing: newLane(2, fail), saving: newLane(2, fail),
		provenance: Provenance{Seconds: map[string]float64{}},
	}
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
		if (data.protocol == Paper) != (s.Protocol == Paper) {
			return fmt.Errorf("%s was prepared under another protocol", data.Set.Name)
		}
	}
	return nil
}

// time starts a stopwatch, and returns the function that adds its reading to a stage.
func (r *run) time(stage string) (stop func()) {
	started := time.Now()
	return func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.provenance.Seconds[stage] += time.Since(started).Seconds()
	}
}

// samples reports whether a dataset gets the sampling methods: each row needs a prompt to sample from.
func (r *run) samples(data *Data) bool {
	return slices.ContainsFunc(r.Methods, Method.Samples) && !slices.ContainsFunc(data.Set.Rows, dataset.Row.IsStatement)
}

func (r *run) encode() ([]*model, error) {
	defer r.time("tokenizing")()
	var models []*model
	for _, source := range r.Models {
		text, err := source.Text()
		if err != nil {
			return nil, err
		}
		m := &model{Source: source, text: text}
		for _, data := range r.Data {
			p := &pairing{name: data.Set.Name, model: m, data: data}
			if len(r.Models) > 1 {
				p.name += " with " + source.Name
			}
			if p.rows, err = text.Rows(data.Set); err != nil {
				return nil, err
			}
			if r.samples(data) {
				p.prompts = make([][]int32, len(p.rows))
			}
			for i := range p.prompts {
				if p.prompts[i], err = text.Prompt(data.Set.Rows[i], sampleTokens); err != nil {
					return nil, fmt.Errorf("%s: %w", data.Set.Where(i), err)
				}
			}
			m.pairings = append(m.pairings, p)
		}
		models = append(models, m)
	}
	return models, nil
}

func (r *run) runModels(ctx context.Context, models []*model) (err error) {
	if r.wants(ConsistencySemantic) && slices.ContainsFunc(r.Data, r.samples) {
		if r.sentences, err = r.loadSentences(ctx); err != nil {
			return err
		}
		defer r.sentences.encoder.Close()
	}
	for _, m := range models {
		if err := r.runModel(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// identify records a model's files, and returns the key of all that shapes its output.
func (r *run) identify(ctx context.Context, source Source) (journal.Key, error) {
	input, err := source.input(ctx)
	r.provenance.Inputs = append(r.provenance.Inputs, input)
	shape, device := "", r.Backend.Info()
	if source.Random() {
		shape = source.Folder
	}
	return journal.KeyOf(workVersion, shape, input.SHA256, source.Quantize, device.Operand, device.Quantized, device.Cache), err
}

func (r *run) load(ctx context.Context, m *model) error {
	defer r.time("loading")()
	var hashing sync.WaitGroup
	var hashErr, loadErr error
	hashing.Go(func() { m.key, hashErr = r.identify(ctx, m.Source) })
	m.loaded, loadErr = m.Load(ctx, r.Backend, r.Progress)
	hashing.Wait()
	if loadErr == nil && hashErr != nil {
		m.loaded.Close()
	}
	return cmp.Or(loadErr, hashErr)
}

func (r *run) runModel(ctx context.Context, m *model) error {
	if err := r.load(ctx, m); err != nil {
		return err
	}
	defer m.loaded.Close()
	m.text.Config = m.loaded.Config
	for _, p := range m.pairings {
		if r.wants(Linear, MLP, AttentionEntropy) {
			stop := r.time("reading")
			s, err := r.readStates(ctx, p)
			if err != nil {
				return err
			}
			stop()
			r.analysing.start(func() error { return r.analyse(ctx, p, s) })
			if !r.Overlap {
				r.analysing.running.Wait()
			}
		}
		if p.prompts != nil {
			if err := r.scoreSamples(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// analyse runs the methods that read a row's own states.
func (r *run) analyse(ctx context.Context, p *pairing, s *states) error {
	defer r.time("probes")()
	for _, method := range []Method{Linear, MLP, AttentionEntropy} {
		if !r.wants(method) {
			continue
		}
		e := &evaluation{data: p.data, method: method}
		if method.IsProbe() {
			e.features, e.layers, e.key = s.hidden, split.All(len(s.hidden)), &s.key
			e.task = fmt.Sprintf("fitting %s on %s", method, p.name)
		} else {
			for _, block := range slices.Compact([]int{0, len(s.entropy) / 2, len(s.entropy) - 1}) {
				e.features, e.layers = append(e.features, s.entropy[block]), append(e.layers, block+1)
			}
		}
		cell, err := r.evaluate(ctx, e)
		if err != nil {
			return err
		}
		p.cells = append(p.cells, cell)
	}
	var err error
	if first := p.cells[0]; first.Method.IsProbe() {
		p.geometry, err = r.describe(ctx, p, s, *first.Layer)
	}
	return err
}

// scoreSamples runs the methods that read the model's own answers to a row's prompt.
func (r *run) scoreSamples(ctx context.Context, p *pairing) error {
	stop := r.time("sampling")
	outcomes, err := r.draw(ctx, p)
	if err != nil {
		return err
	}
	p.scores = map[Method][]float64{}
	for _, outcome := range outcomes {
		p.scores[Inside] = append(p.scores[Inside], outcome.Inside)
		p.scores[ConsistencyExact] = append(p.scores[ConsistencyExact], exactDisagreement(outcome.Texts))
	}
	stop()
	if r.sentences != nil {
		defer r.time("comparing samples")()
		p.scores[ConsistencySemantic], err = r.semanticDisagreement(ctx, p.name, outcomes)
	}
	return err
}
