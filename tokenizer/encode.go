package tokenizer

import (
	"math"
	"slices"
)

// An input is a text to encode, and says where in it special tokens may be recognized. By default
// they are recognized nowhere.
type input struct {
	text        string
	literalFrom int   // no special token may reach past this byte
	literal     []int // nor cover any of these bytes, which are in ascending order
	continues   bool  // the text follows other tokens, so it gets no prefix space
	idsOnly     bool  // the caller needs no offsets
}

// trusted returns an input in which every special token is recognized.
func trusted(text string) input { return input{text: text, literalFrom: math.MaxInt} }

// isLiteral reports whether a special token at the given bytes must stay text.
func (in *input) isLiteral(match Span) bool {
	i, _ := slices.BinarySearch(in.literal, match.Start)
	return match.End > in.literalFrom || i < len(in.literal) && in.literal[i] < match.End
}

// A model cuts one word into tokens. It appends their ids to e, with offsets
// that count from start.
type model interface {
	encode(e *encoder, word string, start int)
}

// An encoder is the state of one call, pooled for its buffers.
type encoder struct {
	*Tokenizer
	ids      []int32
	offsets  []Span
	input    input
	words    []Span     // a stack: each pre-tokenizer stage pushes its words, and pops them when done
	cache    *wordCache // nil while another call has it
	merger   merger
	rewriter rewriter
	key      []byte // WordPiece's look-up key
}

// encode runs the pipeline: added tokens, normalizer, normalized added tokens,
// pre-tokenizer, model. It puts the ids in before and after around the result.
func (t *Tokenizer) encode(in input, before, after []int32) Encoding {
	e, _ := t.encoders.Get().(*encoder)
	if e == nil {
		e = &encoder{Tokenizer: t}
	}
	defer t.encoders.Put(e)
	e.cache = nil
	if t.recentWords.inUse.TryLock() {
		defer t.recentWords.inUse.Unlock()
		e.cache = t.recentWords
	}
	e.ids, e.offsets, e.input = e.ids[:0], e.offsets[:0], in
	e.rewriter.noPrefix = in.continues

	for _, id := range before {
		e.emit(id, 0, 0)
	}
	e.splitAdded(&t.added.raw, piece{text: in.text}, func(raw piece) {
		e.rewriter.reset()
		e.splitAdded(&t.added.normalized, t.normalizer.apply(&e.rewriter, raw), func(normalized piece) {
			e.preTokenize(t.stages, normalized)
		})
	})
	for _, id := range after {
		e.emit(id, 0, 0)
	}
	ids := make([]int32, len(e.ids))
	copy(ids, e.ids)
	if in.idsOnly {
		return Encoding{IDs: ids}
	}
	offsets := make([]Span, len(e.offsets))
	copy(offsets, e.offsets)
	return Encoding{ids, offsets}
}

func (e *encoder) emit(id int32, start, end int) {
	e.ids = append(e.ids, id)
	e.offsets = append(e.offsets, Span{start, end})
}

// preTokenize passes p through the stages, of which there is at least one, and
// the resulting words through the model.
func (e *encoder) preTokenize(stages []stage, p piece) {
	if stages[0].rewrite != nil {
		p = stages[0].rewrite(&e.rewriter, p)
	}
	frame := len(e.words)
	e.words = stages[0].split(e.words, p.text)
	if len(stages) > 1 {
		for _, word := range e.words[frame:] {
			e.preTokenize(stages[1:], p.slice(word.Start, word.End))
		}
	} else {
		first := len(e.offsets)
		for _, word := range e.words[frame:] {
			e.encodeWord(p.text, word)
		}
		for i := first; i < len(e.offsets) && !e.input.idsOnly; i++ {
			e.offsets[i] = p.origin(e.offsets[i].Start, e.offsets[i].End)
		}
	}
	e.words = e.words[:frame]
}
