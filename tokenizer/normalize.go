package tokenizer

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalizer is a list of rewrites. Each returns its piece untouched when it has nothing to do.
type normalizer []func(piece) piece

func (n normalizer) apply(p piece) piece {
	for _, rewrite := range n {
		p = rewrite(p)
	}
	return p
}

func newNormalizer(c *component) (normalizer, error) {
	var n normalizer
	for _, step := range c.steps() {
		switch step.Type {
		case "NFC":
			n = append(n, normalForm(norm.NFC, norm.NFD))
		case "NFD":
			n = append(n, normalForm(norm.NFD, norm.NFD))
		case "NFKC":
			n = append(n, normalForm(norm.NFKC, norm.NFKD))
		case "NFKD":
			n = append(n, normalForm(norm.NFKD, norm.NFKD))
		case "Lowercase":
			n = append(n, lower)
		case "Prepend":
			n = append(n, func(p piece) piece { return p.prepend(step.Prepend) })
		case "Replace":
			find, err := step.Pattern.compile()
			if err != nil {
				return nil, err
			}
			n = append(n, func(p piece) piece { return p.replace(find(nil, p.text), step.Content) })
		case "Strip":
			n = append(n, func(p piece) piece { return strip(p, step.StripLeft, step.StripRight) })
		case "BertNormalizer":
			n = append(n, bertNormalizer(step)...)
		default:
			return nil, unsupported("normalizer", step.Type)
		}
	}
	return n, nil
}

func bertNormalizer(c *component) (n normalizer) {
	if c.CleanText {
		n = append(n, clean)
	}
	if c.HandleChineseChars {
		n = append(n, padIdeographs)
	}
	if c.StripAccents == nil && c.Lowercase || c.StripAccents != nil && *c.StripAccents {
		n = append(n, normalForm(norm.NFD, norm.NFD), dropAccents)
	}
	if c.Lowercase {
		n = append(n, lower)
	}
	return n
}

func strip(p piece, left, right bool) piece {
	if left {
		p = p.slice(skip(p.text, 0, space, space), len(p.text))
	}
	if right {
		p = p.slice(0, len(strings.TrimRightFunc(p.text, space.has)))
	}
	return p
}

func clean(p piece) piece {
	if !strings.ContainsFunc(p.text, func(r rune) bool { return r != ' ' && (control | space).has(r) }) {
		return p
	}
	return p.mapClass(control|space, func(r rune) string {
		if control.has(r) {
			return ""
		}
		return " "
	})
}

func padIdeographs(p piece) piece {
	return p.mapClass(ideograph, func(r rune) string { return " " + string(r) + " " })
}

func dropAccents(p piece) piece { return p.mapClass(accent, func(rune) string { return "" }) }

func lower(p piece) piece {
	if isASCII(p.text) { // no byte moves
		p.text = strings.ToLower(p.text)
		return p
	}
	return p.mapClass(capital, func(r rune) string {
		if r == 'İ' { // the one capital whose lower case is two characters
			return "i\u0307"
		}
		return string(lowercase[r])
	})
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// mapClass replaces each character that has a property in c.
func (p piece) mapClass(c class, replacement func(rune) string) piece {
	next := skip(p.text, 0, c, 0)
	if next == len(p.text) {
		return p
	}
	var r rewriter
	r.grow(len(p.text))
	r.keep(&p, 0, next)
	for next < len(p.text) {
		character, size := utf8.DecodeRuneInString(p.text[next:])
		r.write(replacement(character), p.origin(next, next+size))
		done := next + size
		next = skip(p.text, done, c, 0)
		r.keep(&p, done, next)
	}
	return r.piece()
}
