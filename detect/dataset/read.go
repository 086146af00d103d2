package dataset

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Input past these sizes is refused. The first two bound a [Set]; a [Stream] may be of any length.
const (
	MaxFileBytes = 1 << 30 // after decompression
	MaxFileRows  = 2_000_000
	MaxRowBytes  = 1 << 20 // the text of one row

	maxRowItems    = 10_000   // messages and gold answers
	maxRecordBytes = 16 << 20 // one row as written, with its escapes and ignored fields
	maxGapBytes    = 64 << 20 // text without a row; a spreadsheet may save a million blank ones
)

// ReadFile reads JSON Lines, a JSON array, CSV or TSV, plain or compressed with gzip or zstd.
func ReadFile(path string) (Set, error) {
	file, err := os.Open(path)
	if err != nil {
		return Set{}, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > MaxFileBytes {
		return Set{}, fmt.Errorf("%s: %w", path, errFileSize)
	}
	return Read(file, path)
}

// Read collects the rows that [Stream] gives.
func Read(input io.Reader, name string) (Set, error) {
	return collect(input, name, MaxFileBytes, MaxFileRows)
}

func collect(input io.Reader, name string, maxBytes int64, maxRows int) (Set, error) {
	set := Set{Source: name}
	set.Name, _ = splitName(name)
	hash := sha256.New()
	var full [][]Row // one growing slice would leave several times its size in outgrown copies
	const batch = 1 << 10
	for row, err := range stream(io.TeeReader(input, hash), name, &set.Unverifiable, maxBytes) {
		if err != nil {
			return Set{}, err
		}
		if len(full)*batch+len(set.Rows) == maxRows {
			return Set{}, fmt.Errorf("%s: more than the limit of %d rows", name, maxRows)
		}
		if set.Rows = append(set.Rows, row); len(set.Rows) == batch {
			full, set.Rows = append(full, set.Rows), make([]Row, 0, batch)
		}
	}
	set.Rows = slices.Concat(append(full, set.Rows)...)
	set.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return set, nil
}

// Stream gives the rows of any form that [ReadFile] takes one at a time, in bounded memory, each as
// soon as it has arrived. An error ends it, and input without a row is one. The name is for
// messages; its extension, or else the first character, tells JSON from a table.
// Unless it is nil, *unverifiable counts the FEVER claims left out, as in a [Set].
func Stream(input io.Reader, name string, unverifiable *int) iter.Seq2[Row, error] {
	if unverifiable == nil {
		unverifiable = new(int)
	}
	return stream(input, name, unverifiable, unlimited)
}

// emitter takes the record that starts at a line.
type emitter func(fields record, line int) error

var (
	errStopped = errors.New("the caller wants no more rows")
	errRowSize = fmt.Errorf("the row is larger than the limit of %d MiB", MaxRowBytes>>20)
)

func stream(input io.Reader, name string, unverifiable *int, limit int64) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		_, extension := splitName(name)
		found := false
		err := parse(input, extension, limit, func(fields record, line int) error {
			rows, err := checkedRows(fields)
			if errors.Is(err, errUnverifiable) {
				*unverifiable++
				return nil
			}
			if err != nil {
				return lineError{line, err}
			}
			for _, row := range rows {
				if row.Line, found = line, true; !yield(row, nil) {
					return errStopped
				}
			}
			return nil
		})
		if err == nil && !found {
			err = errors.New("no rows")
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(Row{}, fmt.Errorf("%s: %w", name, err))
		}
	}
}

func parse(input io.Reader, extension string, limit int64, emit emitter) error {
	plain, err := decompressed(input)
	if err != nil {
		return err
	}
	defer plain.Close()
	source := newSource(plain, limit)
	parse := parseTable
	if isJSON(source, extension) {
		parse = parseJSON
	}
	return parse(source, func(fields record, line int) error {
		source.gap = 0
		return emit(fields, line)
	})
}

// ParseRow reads one JSON object, such as a request's, as a line of a file is read.
func ParseRow(object []byte) (Row, error) {
	fields, err := parseObject(newSource(bytes.NewReader(object), unlimited))
	if located := (lineError{}); errors.As(err, &located) {
		err = located.cause
	}
	if err != nil {
		return Row{}, err
	}
	rows, err := checkedRows(fields)
	if err != nil {
		return Row{}, err
	}
	if len(rows) != 1 {
		return Row{}, fmt.Errorf("this benchmark's layout holds %d answers; give each a row with prompt and answer", len(rows))
	}
	return rows[0], nil
}

// splitName returns a path's last element without its extensions, and the extension that tells the form.
func splitName(path string) (stem, extension string) {
	cut := func(name string) (string, string) {
		return strings.TrimSuffix(name, filepath.Ext(name)), strings.ToLower(filepath.Ext(name))
	}
	if stem, extension = cut(filepath.Base(path)); extension == ".gz" || extension == ".zst" {
		return cut(stem)
	}
	return stem, extension
}

func isJSON(source *source, extension string) bool {
	switch extension {
	case ".json", ".jsonl", ".ndjson":
		return true
	case ".csv", ".tsv":
		return false
	}
	first, err := source.peek()
	return err != nil || first == '{' || first == '['
}

// checkedRows returns a record's rows, each with an answer and within the limit.
func checkedRows(fields record) ([]Row, error) {
	for _, field := range fields { // a list of empty items takes far more memory than text
		if len(field.text) > MaxRowBytes && strings.Count(field.text, ",")+strings.Count(field.text, "|")+strings.Count(field.text, "'") > MaxRowBytes {
			return nil, errRowSize
		}
	}
	rows, err := fields.rows()
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if len(row.Messages)+len(row.Gold) > maxRowItems {
			return nil, fmt.Errorf("the row has more than the limit of %d messages and gold answers", maxRowItems)
		}
		if textSize(row) > MaxRowBytes {
			return nil, errRowSize
		}
		if strings.TrimSpace(row.Answer) == "" && len(row.Gold) == 0 {
			return nil, errors.New("the answer is empty")
		}
	}
	return rows, nil
}

func textSize(row Row) int {
	size := len(row.ID) + len(row.Group) + len(row.Prompt) + len(row.Answer)
	for _, message := range row.Messages {
		size += len(message.Role) + len(message.Content)
	}
	for _, answer := range row.Gold {
		size += len(answer)
	}
	return size
}

// lineError places a fault in the input.
type lineError struct {
	line  int
	cause error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }
func (e lineError) Unwrap() error { return e.cause }
