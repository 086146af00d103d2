package transformer

import (
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

const (
	// minStem is the shortest beginning that saves more, if shared, than attention loses by
	// visiting one more span.
	minStem = 16
	// maxRetired is how many ended streams stay in the cache for later prompts to borrow from.
	maxRetired = 16
)

// scheduler decides which tokens make up each step of generation. It knows nothing of the model.
//
// Streams start in order of arrival, and take cache slots a page at a time. When those run out,
// the youngest gives up its own and waits to read its tokens again, so the oldest always advances.
type scheduler struct {
	maxSamples int // under way
	maxTokens  int // in a step; at least maxSamples
	page       int
	slots      slots

	waiting []*stream
	running []*stream // oldest first; only the last can be in the middle of its prompt
	retired []*stream // oldest first

	// The step: a run for each running stream.
	ids   []int32
	runs  []tensor.Run
	paths []tensor.Span // backs the runs
	ends  []int32       // the row of the last token of each stream that reaches it
}

// plan lays out a step, which is empty only if nothing is left to do.
func (s *scheduler) plan() {
	s.dropCancelled()
	for i := 0; i < len(s.running); i++ {
		s.grow(i)
	}
	s.ids, s.runs, s.paths, s.ends = s.ids[:0], s.runs[:0], s.paths[:0], s.ends[:0]
	samples, promised := 0, 0
	for i := 0; len(s.ids) < s.maxTokens && (i < len(s.running) || s.admit(s.maxSamples-samples, promised)); i++ {
		t := s.running[i]
		samples, promised = samples+len(t.samples), promised+(len(t.samples)-1)*s.pageOf(t)
		count := min(len(t.tokens)-t.filled, s.maxTokens-len(s.ids))
		s.ids = append(s.ids, t.tokens[t.filled:][:count]...)
		if t.filled += count; t.filled == len(t.tokens) {
			s.ends = append(s.ends, int32(len(s.ids)-1))
		}
		first := len(s.paths)
		s.paths = appendCut(s.paths, t.path, t.filled)
		s.runs = append(s.runs, tensor.Run{Path: s.paths[first:], Tokens: count})
	}
}

func (s *scheduler) dropCancelled() {
	cancelled := func(t *stream) bool {
		err := t.ctx.Err()
		if err != nil {
			s.vacate(t)
			t.fail(err)
		}
		return err != nil
	}
	s.running, s.waiting = slices.DeleteFunc(s.running, cancelled), slices.DeleteFunc(s.waiting, cancelled)
}

// pageOf is how many slots a stream takes at once, from its last token on.
func (s *scheduler) pageOf(t *stream) int { return min(s.page, t.positions-len(t.tokens)+1) }

// grow finds a slot for a running stream's last token, or makes the stream wait.
func (s *scheduler) grow(index int) {
	t := s.running[index]
	if t.reserved >= len(t.tokens) {
		return
	}
	for s.slots.free < s.pageOf(t) && s.forget() {
	}
	for s.slots.free == 0 {
		last := len(s.running) - 1
		s.postpone(s.running[last])
		if s.running = slices.Delete(s.running, last, last+1); last == index {
			return
		}
	}
	s.reserve(t, min(s.pageOf(t), s.slots.free))
}

// admit starts up to so many samples of the first waiting stream, as far as the cache has a page
// for each besides the slots promised to those that will fork.
func (s *scheduler) admit(samples, promised int) bool {
	if len(s.waiting) == 0 || samples == 0 {
		return false
	}
	t := s.waiting[0]
	s.borrow(t)
	samples = min(samples, len(t.samples))
	before, page := len(t.tokens)-1-t.filled, s.pageOf(t)
	for s.slots.free < promised+before+samples*page && s.forget() {
	}
	if samples = min(samples, (s.slots.free-promised-before)/page); samples < 1 {
		s.vacate(t)
		return false
	}
	s.reserve(t, before+page)
	if samples < len(t.samples) {
		s.waiting[0], t.samples = t.fork(t.samples[samples:]), t.samples[:samples]
	} else {
		s.waiting[0], s.waiting = nil, s.waiting[1:]
	}
	s.running = append(s.running, t)
	return true
}

// borrow starts a stream's path with the longest beginning of its tokens that the cache holds.
func (s *scheduler) borrow(t *stream) {
	var lender *stream
	wanted, longest := t.tokens[:len(t.tokens)-1], minStem-1
	for _, list := range [...][]*stream{s.running, s.retired} {
		for _, other := range list {
			held := other.tokens[:other.filled]
			if longest >= min(len(wanted), len(held)) || wanted[longest] != held[longest] {
				continue
			}
			if length := commonPrefix(wanted, held); length > longest {
				lender, longest = other, length
			}
		}
	}
	if t.borrowed = lender != nil && !t.alone; t.borrowed {
		s.share(t, lender, longest)
	}
}

// share gives a stream that holds no slots the first positions of another.
func (s *scheduler) share(t, lender *stream, positions int) {
	t.path, t.reserved, t.filled = s.slots.share(lender.path, positions), positions, positions
}

// reserve takes free slots, in one piece if forgetting can make room for that.
func (s *scheduler) reserve(t *stream, count int) {
	for s.slots.gaps.fitting(count) < 0 && s.forget() {
	}
	t.path, t.reserved = s.slots.extend(t.path, count), t.reserved+count
}

func (s *scheduler) vacate(t *stream) {
	s.slots.release(t.path)
	t.path, t.reserved, t.filled = nil, 0, 0
}

// postpone makes a stream the next to start. The caller takes it off the running list.
func (s *scheduler) postpone(t *stream) {
	s.vacate(t)
	s.waiting = slices.Insert(s.waiting, 0, t)
}

// retire ends a stream. Its last token is not kept, as it may not have passed every block.
func (s *scheduler) retire(t *stream) {
	if kept := min(t.filled, len(t.tokens)-1); kept >= minStem {
		if len(s.retired) == maxRetired {
			s.forget()
		}
		record := &stream{tokens: slices.Clone(t.tokens)}
		s.share(record, t, kept)
		s.retired = append(s.retired, record)
	}
	s.vacate(t)
}

// forget frees the oldest retired stream, if there is one.
func (s *scheduler) forget() bool {
	if len(s.retired) == 0 {
		return false
	}
	s.vacate(s.retired[0])
	s.retired = slices.Delete(s.retired, 0, 1)
	return true
}
