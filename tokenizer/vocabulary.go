package tokenizer

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// A vocabulary maps between ids and the text that tokens stand for.
type vocabulary struct {
	byteLevel bool     // tokenizer.json spells each byte as a printable character
	tokens    []string // by id; added tokens included
	ids       map[string]int32
}

func newVocabulary(entries []entry, byteLevel bool) (*vocabulary, error) {
	if len(entries) == 0 {
		return nil, errors.New("the model has no vocabulary")
	}
	size := 0
	for _, e := range entries {
		// A few ids may be unused, but a huge one must not size the tables.
		if e.id < 0 || e.id >= 2*len(entries)+1024 {
			return nil, fmt.Errorf("token %q has id %d in a vocabulary of %d", e.token, e.id, len(entries))
		}
		size = max(size, e.id+1)
	}
	v := &vocabulary{byteLevel, make([]string, size), make(map[string]int32, len(entries))}
	for _, e := range entries {
		text, reachable := v.text(e.token)
		if v.tokens[e.id] != "" && v.tokens[e.id] != text {
			return nil, fmt.Errorf("token %q shares id %d with another", e.token, e.id)
		}
		v.tokens[e.id] = text
		if !reachable {
			text = unreachable + text
		}
		v.ids[text] = int32(e.id)
	}
	return v, nil
}

// unreachable is put before the key of a byte-level token that is spelled
// outside the alphabet, so that no text finds it. It is not UTF-8.
const unreachable = "\xff\xff\xff\xffunreachable "

// text returns what a token, as tokenizer.json spells it, stands for. A
// byte-level token outside the alphabet stands for itself, and ok is false.
func (v *vocabulary) text(token string) (text string, ok bool) {
	if !v.byteLevel {
		return token, true
	}
	var buffer [64]byte
	bytes, ok := appendBytes(buffer[:0], token)
	if !ok || len(bytes) == len(token) {
		return token, ok
	}
	return string(bytes), true
}

// find returns the id of a token as tokenizer.json spells it.
func (v *vocabulary) find(token string) (int32, bool) {
	if !v.byteLevel {
		id, ok := v.ids[token]
		return id, ok
	}
	var buffer [64]byte
	key, ok := appendBytes(buffer[:0], token)
	if !ok {
		key = []byte(unreachable + token)
	}
	id, ok := v.ids[string(key)]
	return id, ok
}

// alphabet holds the character that spells each byte: itself if printable in
// Latin-1, else the next one from U+0100 up. spelled is its inverse, plus one.
var alphabet, spelled = func() (alphabet [256]rune, spelled [0x144]uint16) {
	next := rune(0x100)
	for b := range rune(256) {
		alphabet[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			alphabet[b] = next
			next++
		}
		spelled[alphabet[b]] = uint16(b) + 1
	}
	return alphabet, spelled
}()

// appendBytes appends the bytes that token spells in the alphabet.
func appendBytes(dst []byte, token string) ([]byte, bool) {
	for _, r := range token {
		if int(r) >= len(spelled) || spelled[r] == 0 {
			return dst, false
		}
		dst = append(dst, byte(spelled[r]-1))
	}
	return dst, true
}

// spelledSize returns how many bytes the spelling of b takes.
func spelledSize(b byte) int { return utf8.RuneLen(alphabet[b]) }
