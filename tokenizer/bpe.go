package tokenizer

import (
	"fmt"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// metaspace is SentencePiece's stand-in for a space.
const metaspace = "▁"

// bpe is byte-pair encoding, over bytes or over characters.
type bpe struct {
	*vocabulary
	merges       mergeTable
	single       [256]int32 // the token of each one-byte text
	fallback     [256]int32 // the <0xXX> tokens, if byte fallback is on
	unknown      int32
	fuseUnknown  bool
	ignoreMerges bool // a word that is a token is never cut
	separable    bool // no merge joins a word to the metaspace that follows it
	// intact notes the tokens whose text has been seen to merge back into them.
	// Most words are such a token, and then cost one look-up.
	intact []atomic.Bool
}

func newBPE(file *modelFile, v *vocabulary) (*bpe, error) {
	switch {
	case len(v.tokens) > maxTokens:
		return nil, overLimit("the largest id", maxTokens-1)
	case file.Dropout != 0:
		return nil, unsupported("BPE option", "dropout")
	case file.ContinuingSubwordPrefix != "":
		return nil, unsupported("BPE option", "continuing_subword_prefix")
	case file.EndOfWordSuffix != "":
		return nil, unsupported("BPE option", "end_of_word_suffix")
	}
	m := &bpe{
		vocabulary: v, unknown: v.find(file.UnkToken), fuseUnknown: file.FuseUnk, ignoreMerges: file.IgnoreMerges,
		merges: newMergeTable(len(file.merges)), intact: make([]atomic.Bool, len(v.tokens)),
	}
	for b := range 256 {
		m.single[b], m.fallback[b] = m.lookup(string([]byte{byte(b)})), noToken
		if file.ByteFallback {
			if m.fallback[b] = v.find(fmt.Sprintf("<0x%02X>", b)); v.byteLevel && m.single[b] == noToken {
				return nil, unsupported("with ByteLevel, the BPE option", "byte_fallback")
			}
		}
	}
	if m.unknown == noToken && file.UnkToken != "" {
		return nil, fmt.Errorf("the unknown token %q is not in the vocabulary", file.UnkToken)
	}
	m.separable = !v.byteLevel && !m.ignoreMerges && m.unknown != noToken && m.lookup(metaspace) != noToken
	var text []byte
	for rank, pair := range file.merges {
		text, _ = v.appendText(text[:0], pair[0])
		middle := len(text)
		text, _ = v.appendText(text, pair[1])
		left, right, merged := m.lookup(view(text[:middle])), m.lookup(view(text[middle:])), m.lookup(view(text))
		if min(left, right, merged) == noToken {
			return nil, fmt.Errorf("merge %d, of %q and %q, needs a token that is not in the vocabulary", rank+1, pair[0], pair[1])
		}
		m.merges.add(left, right, merged)
		if strings.HasPrefix(pair[1], metaspace) && !strings.HasSuffix(pair[0], metaspace) {
			m.separable = false
		}
	}
	return m, nil
}

func (m *bpe) encode(e *encoder, word string, start int) {
	if !m.separable {
		m.encodePart(e, word, start)
		return
	}
	// SentencePiece models get a whole text as one word. Cutting it where no
	// merge can cross changes nothing but the time.
	for word != "" {
		size := firstWord(word)
		m.encodePart(e, word[:size], start)
		word, start = word[size:], start+size
	}
}

// firstWord returns the length of text's leading metaspaces and what follows up to the next.
func firstWord(text string) int {
	i := 0
	for strings.HasPrefix(text[i:], metaspace) {
		i += len(metaspace)
	}
	for i < len(text) && (text[i] != metaspace[0] || !strings.HasPrefix(text[i:], metaspace)) {
		i++
	}
	return i
}

func (m *bpe) encodePart(e *encoder, word string, start int) {
	id := m.lookup(word)
	if id != noToken && (m.ignoreMerges || m.intact[id].Load()) {
		e.emit(id, start, start+len(word))
		return
	}
	symbols, dropped := m.cut(e.merger.symbols[:0], word)
	symbols = e.merger.merge(&m.merges, symbols)
	if len(symbols) == 1 && symbols[0].id == id {
		m.intact[id].Store(true)
	}
	if dropped && m.byteLevel {
		m.emitShifted(e, symbols, word, start)
		return
	}
	for _, s := range symbols {
		e.emit(s.id, start, start+int(s.size))
		start += int(s.size)
	}
}

// cut appends a symbol for each byte or character of word. It reports whether
// it dropped one for which the vocabulary has no token of any kind.
func (m *bpe) cut(symbols []symbol, word string) (_ []symbol, dropped bool) {
	unknown := 0 // bytes that wait for the next known character, even past fallback bytes
	flush := func() {
		if unknown > 0 {
			symbols, unknown = append(symbols, symbol{id: m.unknown, size: int32(unknown)}), 0
		}
	}
	for i, size := 0, 0; i < len(word); i += size {
		id := m.single[word[i]]
		if size = 1; word[i] >= utf8.RuneSelf && !m.byteLevel {
			_, size = utf8.DecodeRuneInString(word[i:])
			id = m.lookup(word[i : i+size])
		}
		switch {
		case id != noToken:
			flush()
			symbols = append(symbols, symbol{id: id, size: int32(size)})
		case m.canFallBack(word[i : i+size]):
			for _, b := range []byte(word[i : i+size]) {
				symbols = append(symbols, symbol{id: m.fallback[b], size: 1})
			}
		case m.unknown != noToken:
			if !m.fuseUnknown {
				flush()
			}
			unknown += size
		default:
			dropped = true
		}
	}
	flush()
	return symbols, dropped
}

func (m *bpe) canFallBack(character string) bool {
	for _, b := range []byte(character) {
		if m.fallback[b] == noToken {
			return false
		}
	}
	return true
}

// emitShifted gives the offsets that tokenizers does to a word that lost a
// byte: it lays the spellings of the tokens end to end over that of the word.
func (m *bpe) emitShifted(e *encoder, symbols []symbol, word string, start int) {
	i, into := 0, 0 // a byte of word, and a position in its spelling
	for _, s := range symbols {
		first := i
		for _, b := range []byte(m.tokens[s.id]) {
			into += spelledSize(b)
		}
		for i < len(word) && into >= spelledSize(word[i]) {
			into -= spelledSize(word[i])
			i++
		}
		e.emit(s.id, start+first, start+i+min(into, 1))
	}
}
