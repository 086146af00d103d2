package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// jsonReader walks a stream of rows, arrays of rows, and objects that wrap such an array.
type jsonReader struct {
	*json.Decoder
	text          []byte
	counted, line int // text[:counted] ends on this line
	emit          func(fields record, line int) error
}

func parseJSON(text []byte, emit func(fields record, line int) error) error {
	text = withoutNonFinite(text)
	reader := &jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1, emit: emit}
	for {
		var err error
		switch reader.peek() {
		case 0:
			return nil
		case '[':
			err = reader.array()
		default:
			err = reader.object(true)
		}
		if err != nil {
			return err
		}
	}
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|-?Infinity|NaN`)

// withoutNonFinite turns the NaN and Infinity that Python writes, as in the paper's files, into null.
func withoutNonFinite(text []byte) []byte {
	if !bytes.Contains(text, []byte("NaN")) && !bytes.Contains(text, []byte("Infinity")) {
		return text
	}
	return stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("null")
	})
}

// peek moves the line count to the next value and returns its first byte, or 0 at the end.
func (r *jsonReader) peek() byte {
	rest := bytes.TrimLeft(r.text[r.InputOffset():], " \t\r\n,:")
	if len(rest) == 0 {
		return 0
	}
	next := len(r.text) - len(rest)
	r.line += bytes.Count(r.text[r.counted:next], []byte("\n"))
	r.counted = next
	return rest[0]
}

func (r *jsonReader) array() error {
	if _, err := r.Token(); err != nil {
		return malformed(r.line, err)
	}
	for r.More() {
		if err := r.object(false); err != nil {
			return err
		}
	}
	if _, err := r.Token(); err != nil {
		return malformed(r.line, err)
	}
	return nil
}

// object reads one row or, if it may wrap, the rows under its "rows" or "records".
func (r *jsonReader) object(mayWrap bool) error {
	first := r.peek()
	line := r.line
	if _, err := r.Token(); err != nil {
		return malformed(line, err)
	}
	if first != '{' {
		return fmt.Errorf("line %d: a row must be a JSON object", line)
	}
	fields, wraps := record{}, false
	for r.More() {
		token, err := r.Token()
		if err != nil {
			return malformed(line, err)
		}
		key, _ := token.(string)
		name := fieldName(key)
		if mayWrap && (name == "rows" || name == "records") && r.peek() == '[' {
			wraps = true
			if err := r.array(); err != nil {
				return err
			}
			continue
		}
		var raw json.RawMessage
		if err := r.Decode(&raw); err != nil {
			return malformed(line, err)
		}
		if err := fields.set(name, jsonValue(raw)); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	if _, err := r.Token(); err != nil {
		return malformed(line, err)
	}
	if wraps {
		return nil
	}
	return r.emit(fields, line)
}

func jsonValue(raw json.RawMessage) value {
	var text string
	if json.Unmarshal(raw, &text) == nil { // a string, or null
		return value{text: text}
	}
	return value{text: string(raw), nested: raw[0] == '[' || raw[0] == '{'}
}

func malformed(line int, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("line %d: broken JSON: the file ends too early", line)
	}
	return fmt.Errorf("line %d: broken JSON: %w", line, err)
}
