package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

const maxNesting = 100

// jsonReader walks a stream of rows, arrays of rows, and objects that wrap such an array. It only
// finds where each value ends, and leaves the value to encoding/json, whose own Decoder neither
// bounds a value nor tells its line nor takes Python's NaN.
type jsonReader struct {
	*source
	emit    emitter
	emitted int
	raw     []byte // the last value
}

func parseJSON(source *source, emit emitter) error {
	reader := &jsonReader{source: source, emit: emit}
	for {
		first, err := reader.peek()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case first == '[':
			err = reader.array()
		case err == nil:
			err = reader.row(true)
		}
		if err != nil {
			return err
		}
	}
}

// parseObject reads text that holds one object and nothing else.
func parseObject(source *source) (record, error) {
	reader := &jsonReader{source: source}
	fields, err := reader.object(false)
	if err != nil {
		return nil, err
	}
	if _, err := reader.peek(); !errors.Is(err, io.EOF) {
		return nil, errors.New("broken JSON: text follows the row")
	}
	return fields, nil
}

func (r *jsonReader) array() error {
	return r.each(']', func() int { return r.line }, func() error { return r.row(false) })
}

func (r *jsonReader) row(mayWrap bool) error {
	if _, err := r.peek(); err != nil {
		return cutShort(r.line, err)
	}
	line := r.line
	fields, err := r.object(mayWrap)
	if err != nil || fields == nil {
		return err
	}
	r.emitted++
	return r.emit(fields, line)
}

// object returns one row's fields or, if it may wrap, emits the rows under "rows" or "records" and returns nil.
func (r *jsonReader) object(mayWrap bool) (record, error) {
	first, err := r.peek()
	line, emitted := r.line, r.emitted
	if err != nil {
		return nil, cutShort(line, err)
	}
	if first != '{' {
		return nil, lineError{line, errors.New("a row must be a JSON object")}
	}
	fields, wraps, room := record{}, false, maxRecordBytes
	err = r.each('}', func() int { return line }, func() error {
		if _, err := r.expect(line, `"`); err != nil {
			return err
		}
		if err := r.value(line, &room); err != nil {
			return err
		}
		name := fieldName(jsonValue(r.raw).text)
		if _, err := r.expect(line, ":"); err != nil {
			return err
		}
		r.held = r.held[1:]
		first, err := r.peek()
		if err != nil {
			return cutShort(line, err)
		}
		if mayWrap && first == '[' && (name == "rows" || name == "records") {
			wraps = true
			return r.array()
		}
		if err := r.value(line, &room); err != nil {
			return err
		}
		if err := fields.set(name, jsonValue(r.raw)); err != nil {
			return lineError{line, err}
		}
		return nil
	})
	switch {
	case err != nil || wraps && fields.layout() == nil:
		return nil, err
	case r.emitted > emitted:
		return nil, lineError{line, errors.New("the object is a row, and also holds others under rows or records; keep one or the other")}
	}
	return fields, nil
}

// each reads the array or object whose opening byte is next. Faults are placed at line().
func (r *jsonReader) each(closing byte, line func() int, element func() error) error {
	r.held = r.held[1:]
	if next, _ := r.peek(); next == closing {
		r.held = r.held[1:]
		return nil
	}
	for {
		if err := element(); err != nil {
			return err
		}
		r.peek() // moves the line on; expect meets any error again
		next, err := r.expect(line(), ","+string(closing))
		if err != nil {
			return err
		}
		if r.held = r.held[1:]; next == closing {
			return nil
		}
		if next, _ := r.peek(); next == closing {
			return lineError{line(), fmt.Errorf("broken JSON: remove the comma before %c", closing)}
		}
	}
}

// expect peeks at a byte that must be one of those wanted.
func (r *jsonReader) expect(line int, wanted string) (byte, error) {
	next, err := r.peek()
	if err != nil {
		return 0, cutShort(line, err)
	}
	if strings.IndexByte(wanted, next) < 0 {
		return 0, lineError{line, fmt.Errorf("broken JSON: found %.1q where %s should be", r.held, strings.Join(strings.Split(wanted, ""), " or "))}
	}
	return next, nil
}

// value reads the next value into raw and takes its size from room.
func (r *jsonReader) value(line int, room *int) error {
	r.raw = r.raw[:0]
	var frame valueFrame
	for !frame.done {
		if err := r.fill(); err != nil {
			return cutShort(line, err)
		}
		count := frame.scan(r.held)
		r.raw, r.held = append(r.raw, r.held[:count]...), r.held[count:]
		if *room -= count; *room < 0 {
			return lineError{line, errRecordSize}
		}
	}
	if frame.depth > maxNesting {
		return lineError{line, fmt.Errorf("the row is nested deeper than the limit of %d levels", maxNesting)}
	}
	r.line += bytes.Count(r.raw, []byte("\n"))
	if frame.nonFinite {
		r.raw = withoutNonFinite(r.raw)
	}
	if !json.Valid(r.raw) {
		return lineError{line, fmt.Errorf("broken JSON: %w", json.Unmarshal(r.raw, new(struct{})))}
	}
	return nil
}

// valueFrame finds the end of a value that arrives in pieces.
type valueFrame struct {
	depth                 int
	quoted, escaped, done bool
	nonFinite             bool // it may hold NaN or Infinity
}

// scan returns how much of text belongs to the value.
func (f *valueFrame) scan(text []byte) int {
	for i, next := range text {
		switch {
		case f.escaped:
			f.escaped = false
		case f.quoted:
			f.escaped, f.quoted = next == '\\', next != '"'
			f.done = next == '\n' || !f.quoted && f.depth == 0 // no string holds a line end, so do not wait for more
		case f.depth == 0 && strings.IndexByte(",]} \t\n", next) >= 0:
			f.done = true
			return i
		case next == '"':
			f.quoted = true
		case next == '[' || next == '{':
			f.depth++
			f.done = f.depth > maxNesting
		case next == ']' || next == '}':
			f.depth--
			f.done = f.depth == 0
		case next == 'N' || next == 'I':
			f.nonFinite = true
		}
		if f.done {
			return i + 1
		}
	}
	return len(text)
}

// withoutNonFinite turns the NaN and Infinity that Python writes, as in the paper's files, into null.
func withoutNonFinite(text []byte) []byte {
	result := make([]byte, 0, len(text))
	frame := valueFrame{depth: 1}
next:
	for len(text) > 0 {
		for _, word := range []string{"NaN", "Infinity", "-Infinity"} {
			if !frame.quoted && bytes.HasPrefix(text, []byte(word)) {
				result, text = append(result, "null"...), text[len(word):]
				continue next
			}
		}
		frame.scan(text[:1])
		result, text = append(result, text[0]), text[1:]
	}
	return result
}

// jsonValue takes valid JSON.
func jsonValue(raw []byte) value {
	switch {
	case raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0:
		return value{text: string(raw[1 : len(raw)-1])}
	case raw[0] == '"' || raw[0] == 'n':
		var text string
		_ = json.Unmarshal(raw, &text) // a valid string, or null
		return value{text: text}
	}
	return value{text: string(raw), nested: raw[0] == '[' || raw[0] == '{'}
}

func cutShort(line int, err error) error {
	if errors.Is(err, io.EOF) {
		return lineError{line, errors.New("broken JSON: the file ends too early")}
	}
	return err
}
