package transformer

import "slices"

// ending is a sample that ended in the last step.
type ending struct {
	*job
	sample int
	result Sample
}

// outcome is a draw that a sample goes on with.
type outcome struct {
	token int32
	last  bool
}

// collect hands the step's tokens to their samples, and reports those that have ended.
func (b *Batcher) collect() error {
	stepped := b.running
	b.running = b.spare[:0]
	for index, t := range stepped {
		if index < len(b.ends) {
			b.advance(t, index)
		} else {
			b.running = append(b.running, t)
		}
	}
	clear(stepped)
	b.spare = stepped
	if len(b.endings) == 0 {
		return nil
	}
	if err := b.model.backend.Sync(); err != nil {
		return err
	}
	for _, e := range b.endings {
		if e.result.finite(&b.hooks) {
			e.OnEnd(e.sample, e.result, nil)
		} else {
			e.OnEnd(e.sample, Sample{}, ErrNotFinite)
		}
	}
	clear(b.endings)
	b.endings = b.endings[:0]
	return nil
}

// advance moves a stream past its last token. It, or the streams that it parts into, may run on.
func (b *Batcher) advance(t *stream, index int) {
	first := b.head.firsts[index]
	if !b.states.finite(index) || !t.closing && b.head.tokens[first] < 0 {
		// The fault may be the lender's: an overflow can spoil the tokens computed along with it.
		if t.alone = t.borrowed; t.alone {
			b.postpone(t)
		} else {
			b.vacate(t)
			t.fail(ErrNotFinite)
		}
		return
	}
	b.states.pool(t, index)

	// The first sample that goes on keeps the stream, with those that drew the same.
	samples, lead, leadPlace := t.samples, outcome{}, 0
	var forks map[outcome]*stream
	var order []*stream
	t.samples = samples[:0]
	for i, sample := range samples {
		next, goesOn := b.judge(t, index, sample, first+i)
		switch {
		case !goesOn:
		case len(t.samples) == 0:
			t.samples, lead, leadPlace = append(t.samples, sample), next, first+i
		case next == lead:
			t.samples = append(t.samples, sample)
		case forks[next] != nil:
			forks[next].samples = append(forks[next].samples, sample)
		default:
			if forks == nil {
				forks = map[outcome]*stream{}
			}
			other := t.fork([]int{sample})
			b.share(other, t, t.filled)
			b.extend(other, next, first+i)
			forks[next], order = other, append(order, other)
		}
	}
	if len(t.samples) == 0 {
		b.retire(t)
		return
	}
	b.extend(t, lead, leadPlace)
	b.running = append(append(b.running, t), order...)
}

// judge passes on a sample's draw, which is at a place among the step's, or ends the sample.
func (b *Batcher) judge(t *stream, index, sample, place int) (next outcome, goesOn bool) {
	end := func(stopped bool, more ...int32) {
		result := Sample{Tokens: slices.Concat(t.tokens[len(t.Prompt):], more), Stopped: stopped, Capture: b.capture(t, index)}
		b.endings = append(b.endings, ending{t.job, sample, result})
	}
	if t.closing {
		end(false)
		return next, false
	}
	token := b.head.tokens[place]
	if !t.IgnoreStop && (slices.Contains(b.model.Config.StopTokens, token) || slices.Contains(t.Stop, token)) {
		end(true)
		return next, false
	}
	refused := t.OnToken != nil && !t.OnToken(sample, token)
	next = outcome{token, refused || t.drawn()+1 == t.MaxTokens}
	if next.last && len(b.states.taps) == 0 {
		end(false, token)
		b.head.note(&b.endings[len(b.endings)-1].result.Capture, place)
		return next, false
	}
	return next, true
}

// extend adds a draw to a stream.
func (b *Batcher) extend(t *stream, next outcome, place int) {
	t.tokens, t.closing = append(t.tokens, next.token), next.last
	b.head.note(&t.scores, place)
}
