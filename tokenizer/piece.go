package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A piece is part of the input, perhaps rewritten, that knows where its bytes came from.
type piece struct {
	text    string
	origins []Span // the input character behind each byte; nil while text is a slice of the input
	start   int    // where that slice starts
}

func (p *piece) slice(start, end int) piece {
	if p.origins == nil {
		return piece{text: p.text[start:end], start: p.start + start}
	}
	return piece{text: p.text[start:end], origins: p.origins[start:end]}
}

// origin returns the whole input characters behind p.text[start:end], which is not empty.
func (p *piece) origin(start, end int) Span {
	if p.origins != nil {
		return Span{p.origins[start].Start, p.origins[end-1].End}
	}
	for limit := max(start-utf8.UTFMax+1, 0); start > limit && !utf8.RuneStart(p.text[start]); {
		start--
	}
	for limit := min(end+utf8.UTFMax-1, len(p.text)); end < limit && !utf8.RuneStart(p.text[end]); {
		end++
	}
	return Span{p.start + start, p.start + end}
}

// prepend puts prefix before a piece that is not empty, as part of its first character.
func (p piece) prepend(prefix string) piece {
	if p.text == "" {
		return p
	}
	var r rewriter
	r.grow(len(prefix) + len(p.text))
	r.write(prefix, p.origin(0, 1))
	r.keep(&p, 0, len(p.text))
	return r.piece()
}

// replace puts content in place of each match, as part of the match's last character.
func (p piece) replace(matches []Span, content string) piece {
	if len(matches) == 0 {
		return p
	}
	var r rewriter
	r.grow(len(p.text) + len(matches)*len(content))
	done := 0
	for _, match := range matches {
		r.keep(&p, done, match.Start)
		r.write(content, p.origin(match.End-1, match.End))
		done = match.End
	}
	r.keep(&p, done, len(p.text))
	return r.piece()
}

// A rewriter builds a new piece.
type rewriter struct {
	text    strings.Builder
	origins []Span
}

func (r *rewriter) grow(size int) {
	r.text.Grow(size)
	r.origins = make([]Span, 0, size)
}

func (r *rewriter) write(text string, origin Span) {
	r.text.WriteString(text)
	r.attribute(origin)
}

func (r *rewriter) writeRune(character rune, origin Span) {
	r.text.WriteRune(character)
	r.attribute(origin)
}

// attribute gives an origin to the bytes that have none yet.
func (r *rewriter) attribute(origin Span) {
	for len(r.origins) < r.text.Len() {
		r.origins = append(r.origins, origin)
	}
}

// keep copies p.text[start:end] unchanged.
func (r *rewriter) keep(p *piece, start, end int) {
	r.text.WriteString(p.text[start:end])
	if p.origins != nil {
		r.origins = append(r.origins, p.origins[start:end]...)
		return
	}
	origins := r.origins
	for i := start; i < end; {
		_, size := utf8.DecodeRuneInString(p.text[i:end])
		for range size {
			origins = append(origins, Span{p.start + i, p.start + i + size})
		}
		i += size
	}
	r.origins = origins
}

func (r *rewriter) piece() piece { return piece{text: r.text.String(), origins: r.origins} }
