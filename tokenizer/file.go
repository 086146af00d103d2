package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// tokenizerFile is tokenizer.json. Its truncation and padding are left out on purpose.
type tokenizerFile struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component
	PreTokenizer  *component `json:"pre_tokenizer"`
	PostProcessor *component `json:"post_processor"`
	Decoder       *component
	Model         modelFile
}

type modelFile struct {
	Type                    string
	Dropout                 float64
	UnkToken                string `json:"unk_token"`
	ContinuingSubwordPrefix string `json:"continuing_subword_prefix"`
	EndOfWordSuffix         string `json:"end_of_word_suffix"`
	FuseUnk                 bool   `json:"fuse_unk"`
	ByteFallback            bool   `json:"byte_fallback"`
	IgnoreMerges            bool   `json:"ignore_merges"`
	MaxInputCharsPerWord    int    `json:"max_input_chars_per_word"`

	entries []entry
	merges  [][2]string
}

type entry struct {
	token string
	id    int
}

// parseFile reads the vocabulary and the merges itself, because they are nearly
// all of the file and encoding/json would take most of a short run's time over
// them. That package gets the rest.
func parseFile(text string) (*tokenizerFile, error) {
	var file tokenizerFile
	var rest []byte
	c, kept := &cursor{text: text}, 0
	cutOut := func(read func()) {
		rest = append(append(rest, text[kept:c.at]...), "null"...)
		read()
		kept = c.at
	}
	c.object(func(key string) {
		if key != "model" {
			c.skipValue()
			return
		}
		c.object(func(key string) {
			switch {
			case key == "vocab" && c.peek() == '{':
				cutOut(func() { file.Model.entries = c.entries() })
			case key == "merges" && c.peek() == '[':
				cutOut(func() { file.Model.merges = c.merges() })
			default:
				c.skipValue()
			}
		})
	})
	if c.err != nil {
		return nil, c.err
	}
	return &file, json.Unmarshal(append(rest, text[kept:]...), &file)
}

// A cursor walks JSON text. After an error it stays at the end.
type cursor struct {
	text string
	at   int
	err  error
}

func (c *cursor) fail(want string) {
	switch {
	case c.err != nil:
	case c.at >= len(c.text):
		c.err = errors.New("the JSON ends early: the file is empty or cut short")
	default:
		c.err = fmt.Errorf("line %d: want %s, found %.20q", 1+strings.Count(c.text[:c.at], "\n"), want, c.text[c.at:])
	}
	c.at = len(c.text)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (c *cursor) peek() byte {
	for i := c.at; i < len(c.text); i++ {
		if b := c.text[i]; b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			c.at = i
			return b
		}
	}
	c.at = len(c.text)
	return 0
}

func (c *cursor) accept(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.at++
	return true
}

func (c *cursor) expect(b byte) {
	if !c.accept(b) {
		c.fail(strconv.QuoteRune(rune(b)))
	}
}

func (c *cursor) list(opening, closing byte, item func()) {
	if c.expect(opening); c.accept(closing) {
		return
	}
	for item(); c.accept(','); {
		item()
	}
	c.expect(closing)
}

func (c *cursor) object(value func(key string)) {
	c.list('{', '}', func() {
		key := c.string()
		c.expect(':')
		value(key)
	})
}

func (c *cursor) skipValue() {
	decoder := json.NewDecoder(strings.NewReader(c.text[c.at:]))
	if err := decoder.Decode(new(json.RawMessage)); err != nil {
		c.fail(fmt.Sprintf("a JSON value (%v)", err))
		return
	}
	c.at += int(decoder.InputOffset())
}

func (c *cursor) string() string {
	c.expect('"')
	start, escaped := c.at, false
	for i := start; i < len(c.text); i++ {
		switch c.text[i] {
		case '\\':
			escaped = true
			i++
		case '"':
			c.at = i + 1
			if escaped {
				return c.unescape(c.text[start-1 : c.at])
			}
			return c.text[start:i]
		}
	}
	c.at = len(c.text)
	c.fail("a closing quote")
	return ""
}

func (c *cursor) unescape(quoted string) (text string) {
	if json.Unmarshal([]byte(quoted), &text) != nil {
		c.at -= len(quoted)
		c.fail("a valid string")
	}
	return text
}

func (c *cursor) entries() []entry {
	entries := make([]entry, 0, strings.Count(c.text[c.at:], ":"))
	c.object(func(token string) {
		c.peek()
		end := c.at
		for end < len(c.text) && '0' <= c.text[end] && c.text[end] <= '9' {
			end++
		}
		id, err := strconv.Atoi(c.text[c.at:end])
		if err != nil {
			c.fail("a token id")
			return
		}
		c.at, entries = end, append(entries, entry{token, id})
	})
	return entries
}

// merges reads both spellings of a merge: "a b" and ["a", "b"].
func (c *cursor) merges() [][2]string {
	merges := make([][2]string, 0, strings.Count(c.text[c.at:], `"`)/2)
	c.list('[', ']', func() {
		var pair [2]string
		if c.accept('[') {
			pair[0] = c.string()
			c.expect(',')
			pair[1] = c.string()
			c.expect(']')
		} else if line := c.string(); strings.HasPrefix(line, "#version") {
			return
		} else {
			pair[0], pair[1], _ = strings.Cut(line, " ")
		}
		merges = append(merges, pair)
	})
	return merges
}
