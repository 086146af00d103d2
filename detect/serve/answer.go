package serve

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/midlayer/midlayer/tokenizer"
)

// answer turns one choice's tokens into text, up to the first stop string.
type answer struct {
	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Stream
	stops     []string
	text      []byte
	shown     int  // bytes that have been handed out
	cut       bool // at a stop string

	spans  []tokenizer.Span // of each token in the text
	placed int              // tokens whose spans are final; the rest wait for a character's end
	open   []int32          // the tokens since the last that ended a character
}

func newAnswer(t *tokenizer.Tokenizer, stops []string) *answer {
	return &answer{tokenizer: t, decoder: t.NewStream(), stops: stops}
}

// add returns the text that a token makes safe to show.
func (a *answer) add(token int32) string {
	piece := a.decoder.Next(token)
	span := tokenizer.Span{Start: len(a.text), End: len(a.text) + len(piece)}
	a.append(piece)
	a.spans, a.open = append(a.spans, span), append(a.open, token)
	// Decoding them alone shows a character as broken for which the decoder still waits.
	const broken = string(utf8.RuneError)
	if !strings.HasSuffix(a.tokenizer.Decode(a.open), broken) || strings.HasSuffix(piece, broken) {
		a.placed, a.open = len(a.spans), a.open[:0]
	}
	return a.show(len(a.text) - a.doubtful())
}

// end returns the text that was held back.
func (a *answer) end() string {
	if !a.cut {
		a.append(a.decoder.Flush())
	}
	return a.show(len(a.text))
}

func (a *answer) append(piece string) {
	if piece == "" {
		return
	}
	// Tokens that share a character each cover all of it, as the tokenizer's offsets do.
	_, size := utf8.DecodeRuneInString(piece)
	for ; a.placed < len(a.spans); a.placed++ {
		a.spans[a.placed].End = len(a.text) + size
	}
	a.text = append(a.text, piece...)
	unshown := a.text[a.shown:]
	for _, stop := range a.stops {
		if at := bytes.Index(unshown, []byte(stop)); at >= 0 {
			a.text, a.cut = a.text[:min(a.shown+at, len(a.text))], true
		}
	}
}

// doubtful returns how many bytes at the text's end may turn out to begin a stop string.
func (a *answer) doubtful() (most int) {
	if a.cut {
		return 0
	}
	for _, stop := range a.stops {
		for length := min(len(stop)-1, len(a.text)-a.shown); length > most; length-- {
			if string(a.text[len(a.text)-length:]) == stop[:length] {
				most = length
			}
		}
	}
	return most
}

func (a *answer) show(end int) string {
	text := string(a.text[a.shown:end])
	a.shown = end
	return text
}
