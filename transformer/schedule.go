package transformer

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// scheduler decides which tokens make up each step of generation. It knows nothing of the model.
//
// The samples of a prompt share the cache of all its tokens but the last. Each feeds that one
// itself, so a sample's first draw is a step like any other. A stem that all prompts begin with,
// such as a system message, is shared by all.
type scheduler struct {
	prompts    [][]int32
	samples    int // of each prompt
	seed       uint64
	sampleSpan int // slots that a sample may fill
	maxStreams int
	maxTokens  int // in a step
	free       freeSlots
	stem       sharedPrompt // holds the first slots for good

	nextPrompt int
	admitting  *sharedPrompt // has samples yet to start
	streams    []*stream     // samples under way, those of one prompt side by side

	// The step: a row for each stream, then any prompt tokens.
	ids, keys []int32
	runs      []tensor.Run
	paths     []tensor.Span // backs the streams' runs
}

// sharedPrompt is a prompt that holds cache slots.
type sharedPrompt struct {
	index             int
	key               uint64
	span              tensor.Span // its tokens between the stem and the last; the first sample's slots follow
	filled            int
	started, finished int // samples
}

// stream is a sample under way.
type stream struct {
	prompt *sharedPrompt
	sample int
	slot   int   // the first of its own
	fed    int   // tokens in its own slots, counting the current step's
	token  int32 // to feed next
	done   bool
}

// next plans a step, and reports whether there was anything left to do.
func (s *scheduler) next() bool {
	s.streams = slices.DeleteFunc(s.streams, func(t *stream) bool { return t.done })
	s.ids, s.keys, s.runs, s.paths = s.ids[:0], s.keys[:0], s.runs[:0], s.paths[:0]
	prefills := s.admit()
	for _, t := range s.streams {
		key := mix(mix(t.prompt.key+uint64(t.sample)) + uint64(t.fed))
		t.fed++
		first := len(s.paths)
		for _, span := range [...]tensor.Span{s.stem.span, t.prompt.span, {Slot: t.slot, Len: t.fed}} {
			if span.Len > 0 {
				s.paths = append(s.paths, span)
			}
		}
		s.ids, s.keys = append(s.ids, t.token), append(s.keys, int32(key), int32(key>>32))
		s.runs = append(s.runs, tensor.Run{Path: s.paths[first:], Tokens: 1})
	}
	for _, part := range prefills {
		s.ids = append(s.ids, part.tokens...)
		s.runs = append(s.runs, tensor.Run{Path: part.path, Tokens: len(part.tokens)})
	}
	return len(s.ids) > 0
}

// prefill is a stretch of a prompt, and the slots up to its end.
type prefill struct {
	tokens []int32
	path   []tensor.Span
}

// minStem is the shortest stem that saves more than attention loses by visiting one more span.
const minStem = 16

// stemLength returns how many tokens to share among all prompts, leaving each its last.
func stemLength(prompts [][]int32) int {
	length := len(prompts[0])
	for _, prompt := range prompts {
		length = commonPrefix(prompts[0][:length], prompt[:len(prompt)-1])
	}
	if length < minStem {
		return 0
	}
	return length
}

// admit starts prompts and samples, in order, while the step and the cache have room.
func (s *scheduler) admit() (prefills []prefill) {
	room := s.maxTokens - len(s.streams)
	// fill computes as much of a span as the step has room for. So many tokens of the stem precede it.
	fill := func(p *sharedPrompt, stem int) {
		if count := min(room, p.span.Len-p.filled); count > 0 {
			tokens := s.prompts[p.index][stem+p.filled:][:count]
			p.filled, room = p.filled+count, room-count
			path := extendPath(extendPath(nil, tensor.Span{Len: stem}), tensor.Span{Slot: p.span.Slot, Len: p.filled})
			prefills = append(prefills, prefill{tokens, path})
		}
	}
	fill(&s.stem, 0)
	for room > 0 && len(s.streams) < s.maxStreams && (s.admitting != nil || s.openPrompt()) {
		p := s.admitting
		tokens := s.prompts[p.index]
		if fill(p, s.stem.span.Len); room == 0 {
			break
		}
		slot := p.span.Slot + p.span.Len
		if p.started > 0 {
			span, found := s.free.reserve(s.sampleSpan)
			if !found {
				break
			}
			slot = span.Slot
		}
		s.streams = append(s.streams, &stream{prompt: p, sample: p.started, slot: slot, token: tokens[len(tokens)-1]})
		room--
		if p.started++; p.started == s.samples {
			s.admitting = nil
		}
	}
	return prefills
}

// openPrompt reserves slots for the next prompt and for one sample, so that it can always finish.
func (s *scheduler) openPrompt() bool {
	if s.nextPrompt == len(s.prompts) {
		return false
	}
	tokens := s.prompts[s.nextPrompt]
	span, found := s.free.reserve(len(tokens) - 1 - s.stem.span.Len + s.sampleSpan)
	if !found {
		return false
	}
	span.Len -= s.sampleSpan
	s.admitting = &sharedPrompt{index: s.nextPrompt, key: promptKey(s.seed, tokens), span: span}
	s.nextPrompt++
	return true
}

// finish ends a sample. Its row stays where it is until the next step.
func (s *scheduler) finish(t *stream) {
	t.done = true
	s.free.release(tensor.Span{Slot: t.slot, Len: s.sampleSpan})
	if t.prompt.finished++; t.prompt.finished == s.samples {
		s.free.release(t.prompt.span)
	}
}

// promptKey depends on a prompt's tokens, not its place, so batching and resuming move no draw.
func promptKey(seed uint64, tokens []int32) uint64 {
	text := binary.LittleEndian.AppendUint64(make([]byte, 0, 8+4*len(tokens)), seed)
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, uint32(token))
	}
	hash := fnv.New64a()
	hash.Write(text)
	return mix(hash.Sum64())
}

// mix is a bijection with the constants of SplitMix64's finalizer.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
