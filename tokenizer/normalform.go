package tokenizer

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A glyph is a character on its way through Unicode normalization. Package norm
// supplies the data but cannot do the work: it keeps no offsets, and it inserts
// a joiner into long runs of marks.
type glyph struct {
	character rune
	combining uint8 // the canonical combining class
	consumes  int   // how many input characters it stands for
}

// normalForm returns the rewrite to form, whose decomposing half is given too.
func normalForm(form, decomposed norm.Form) rewrite {
	return func(r *rewriter, p piece) piece {
		if form.QuickSpanString(p.text) == len(p.text) {
			return p
		}
		glyphs := decompose(p.text, decomposed)
		if form != decomposed {
			glyphs = compose(glyphs)
		}
		done := 0
		for _, g := range glyphs {
			// A glyph belongs to the first character that it consumes, or else to the one before.
			at := done
			if g.consumes == 0 {
				at = max(done-1, 0)
			}
			r.write(string(g.character), p.origin(at, at+1))
			for range g.consumes {
				_, size := utf8.DecodeRuneInString(p.text[done:])
				done += size
			}
		}
		return r.take()
	}
}

// decompose returns text decomposed, with each run of marks in canonical order.
func decompose(text string, form norm.Form) []glyph {
	glyphs := make([]glyph, 0, len(text))
	for _, character := range text {
		if !normalizable.has(character) {
			glyphs = append(glyphs, glyph{character, 0, 1})
			continue
		}
		consumes := 1
		for _, part := range form.String(string(character)) {
			glyphs = append(glyphs, glyph{part, form.PropertiesString(string(part)).CCC(), consumes})
			consumes = 0
		}
	}
	for start := 0; start < len(glyphs); start++ {
		end := start
		for end < len(glyphs) && glyphs[end].combining != 0 {
			end++
		}
		if end-start > 1 {
			slices.SortStableFunc(glyphs[start:end], func(a, b glyph) int { return cmp.Compare(a.combining, b.combining) })
		}
		start = end
	}
	return glyphs
}

// compose is canonical composition, in place.
func compose(glyphs []glyph) []glyph {
	out, starter := glyphs[:0], -1
	for _, g := range glyphs {
		if last := len(out) - 1; starter >= 0 && (starter == last || out[last].combining < g.combining) {
			if composite, ok := composePair(out[starter].character, g.character); ok {
				out[starter].character = composite
				out[starter].consumes += g.consumes
				continue
			}
		}
		if g.combining == 0 {
			starter = len(out)
		}
		out = append(out, g)
	}
	return out
}

func composePair(first, second rune) (rune, bool) {
	if second < utf8.RuneSelf || norm.NFC.PropertiesString(string(second)).BoundaryBefore() {
		return 0, false
	}
	composed := norm.NFC.String(string(first) + string(second))
	composite, size := utf8.DecodeRuneInString(composed)
	return composite, size == len(composed) && normalizable.has(composite)
}
