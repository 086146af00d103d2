package transformer

import (
	"context"
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// drawing runs the steps of one call of Generate. A step is one chunk through every block.
type drawing struct {
	*Model
	scheduler
	settings *Generation
	stop     []int32
	results  [][]Sample
	finished int // samples

	chunk            chunk
	caches           []tensor.Cache
	ids, keys, drawn tensor.Tensor
	logits           tensor.Tensor
	tokens           []int32 // drawn in the last step

	layers []int           // that hooks ask for, hook after hook
	states []tensor.Tensor // for each of those, every stream's state in the last step
	each   selection       // copies the streams' rows
}

// draw generates all samples. Its hooks are hidden states pooled by Last.
func (m *Model) draw(ctx context.Context, prompts [][]int32, settings *Generation) ([][]Sample, error) {
	defer m.scratch.Trim()
	d := &drawing{Model: m, settings: settings, results: make([][]Sample, len(prompts))}
	d.scheduler = scheduler{prompts: prompts, samples: settings.Samples, seed: settings.Seed, sampleSpan: settings.MaxTokens}
	for i := range d.results {
		d.results[i] = make([]Sample, settings.Samples)
	}
	if !settings.IgnoreStop {
		d.stop = slices.Concat(m.Config.StopTokens, settings.Stop)
	}
	for _, hook := range settings.Hooks.Hidden {
		d.layers = append(d.layers, hook.Layers...)
	}
	if len(d.layers) > 0 {
		d.sampleSpan++ // the last token drawn is fed too, for its state
	}
	if err := d.allocate(); err != nil {
		return nil, err
	}
	for d.next() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := d.step(); err != nil {
			return nil, err
		}
		if err := d.collect(); err != nil {
			return nil, err
		}
	}
	return d.results, nil
}

// allocate sizes the steps and the cache to the work and to the device.
func (d *drawing) allocate() error {
	stem := stemLength(d.prompts)
	lengths, tokens := make([]int, len(d.prompts)), stem
	for i, prompt := range d.prompts {
		lengths[i] = len(prompt) - 1 - stem
		tokens += lengths[i] + d.samples
	}
	slices.Sort(lengths)
	longest := stem + lengths[len(lengths)-1] + d.sampleSpan
	if err := d.reachPosition(longest); err != nil {
		return err
	}

	// The cache is what limits a small device, so steps are a quarter of a chunk, which still keeps
	// the matmuls busy, and the cache gets all that they leave.
	budget, width := d.newBudget(), d.Config.Hidden
	d.maxTokens = min(max(budget.chunk/4, min(budget.chunk, tile/2)), tokens)
	// Waves of equal size leave no small one for last.
	samples := len(d.prompts) * d.samples
	waves := ceilDiv(samples, budget.fit(16, 4*int64(width*max(len(d.layers), 1)), d.maxTokens))
	d.maxStreams = ceilDiv(samples, waves)
	d.chunk = d.newChunk(d.maxTokens)
	d.chunk.residual = d.scratch.Tensor("residual", tensor.Float32, d.maxTokens, width)
	d.ids = d.scratch.Tensor("ids", tensor.Int32, d.maxTokens, 1)
	d.keys = d.scratch.Tensor("keys", tensor.Int32, d.maxStreams, 2)
	d.drawn = d.scratch.Tensor("drawn", tensor.Int32, d.maxStreams, 1)
	d.logits = d.scratch.Tensor("logits", tensor.Float32, min(budget.logitRows, d.maxStreams), d.Config.Vocabulary)
	d.tokens = make([]int32, d.maxStreams)
	for i := range d.layers {
		d.states = append(d.states, d.scratch.Tensor(fmt.Sprint("states ", i), tensor.Float32, d.maxStreams, width))
	}
	rows := make([]int32, d.maxStreams)
	for i := range rows {
		rows[i] = int32(i)
	}
	d.each = selectEach(rows)
	d.each.upload(d.scratch, "streams")

	// Room for every stream, and for as many of the longest prompts as they usually span.
	wanted := stem + d.maxStreams*d.sampleSpan
	for _, length := range lengths[max(len(lengths)-2*(d.maxStreams/d.samples+1), 0):] {
		wanted += length
	}
	slots := max(d.newBudget().fit(1, int64(len(d.blocks))*d.scratch.SlotBytes(), wanted), longest)
	d.caches = d.scratch.Caches(len(d.blocks), slots)
	d.stem.span.Len, d.free = stem, freeSlots{{Slot: stem, Len: slots - stem}}
	if err := d.scratch.Err(); err != nil {
		return fmt.Errorf("generating with a cache of %d tokens: %w", slots, err)
	}
	return nil
}

// step runs what the scheduler planned. Writes come first and reads last, so that a device can
// replay the operations between them as one graph.
func (d *drawing) step() error {
	backend, count, streams := d.backend, len(d.scheduler.ids), len(d.streams)
	ids := d.ids.Slice(0, count)
	backend.WriteInts(ids, d.scheduler.ids)
	if streams > 0 {
		backend.WriteInts(d.keys.Slice(0, streams), d.scheduler.keys)
	}
	c := d.chunk.over(d.chunk.residual.Slice(0, count), d.scratch.Plan(0, d.runs))
	if err := d.scratch.Err(); err != nil {
		return err
	}

	backend.Embed(c.residual, d.embedding, ids, tensor.Store)
	d.keepStates(0, c.residual)
	for i := range d.blocks {
		b := &d.blocks[i]
		d.project(b, &c, d.caches[i])
		d.attend(b, &c, d.caches[i])
		d.feed(b, &c)
		d.keepStates(i+1, c.residual)
	}
	for from, to := range pieces(0, streams, d.logits.Rows) {
		logits := d.logits.Slice(0, to-from)
		d.predict(logits, c.residual.Slice(from, to), c.normed)
		backend.Sample(d.drawn.Slice(from, to), logits, d.keys.Slice(from, to), d.settings.Sampling)
	}

	if streams > 0 {
		backend.ReadInts(d.tokens[:streams], d.drawn.Slice(0, streams))
	}
	return backend.Sync()
}

// keepStates copies the streams' states aside, on the device: only the draw tells which of them
// were a sample's last.
func (d *drawing) keepStates(layer int, residual tensor.Tensor) {
	streams := len(d.streams)
	for i, wanted := range d.layers {
		switch {
		case wanted != layer || streams == 0:
		case layer == len(d.blocks):
			d.backend.Norm(d.states[i].Slice(0, streams), residual.Slice(0, streams), d.finalNorm)
		default:
			d.each.pool(d.backend, d.states[i], residual, 0, streams, tensor.Mean)
		}
	}
}

// collect hands the step's tokens to their samples, and finishes those that have ended.
func (d *drawing) collect() error {
	before := d.finished
	for row, t := range d.streams {
		token, sample := d.tokens[row], &d.results[t.prompt.index][t.sample]
		switch {
		case token < 0:
			return &RowError{t.prompt.index, ErrNotFinite}
		case len(sample.Tokens) == d.settings.MaxTokens:
		case slices.Contains(d.stop, token):
			sample.Stopped = true
		default:
			sample.Tokens, t.token = append(sample.Tokens, token), token
			if onToken := d.settings.OnToken; onToken != nil {
				if err := onToken(t.prompt.index, t.sample, token); err != nil {
					return err
				}
			}
		}
		if sample.Stopped || t.fed == d.sampleSpan {
			d.finish(t)
			d.finished++
		}
	}
	if d.finished == before {
		return nil
	}
	if progress := d.settings.Hooks.Progress; progress != nil {
		progress(d.finished)
	}
	return d.readStates()
}

// readStates fills the captures of the samples that ended in the last step.
func (d *drawing) readStates() error {
	for row, t := range d.streams {
		if !t.done {
			continue
		}
		sample, states := &d.results[t.prompt.index][t.sample], d.states
		for _, hook := range d.settings.Hooks.Hidden {
			own := make([][]float32, len(hook.Layers))
			for i, state := range take(&states, len(own)) {
				own[i] = make([]float32, state.Cols)
				d.backend.Read(own[i], state.Slice(row, row+1))
			}
			sample.Hidden = append(sample.Hidden, own)
		}
	}
	return d.backend.Sync()
}
