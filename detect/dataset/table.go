package dataset

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// headerSearchLines is how far down a title may push the header.
const headerSearchLines = 50

var quotedCell = regexp.MustCompile(`(?m)(^|\t)"`)

// parseTable reads CSV or TSV. The header shows the separator.
func parseTable(text []byte, emit func(fields record, line int) error) error {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	number, offset := 0, 0
	for line := range bytes.Lines(text) {
		if number++; number > headerSearchLines {
			break
		}
		offset += len(line)
		if names, separator := parseHeader(line); names != nil {
			reader := tableReader(text[offset:], separator)
			// Tab-separated files often leave quotes unescaped. That is safe to allow while no cell starts with one.
			reader.LazyQuotes = separator == '\t' && !quotedCell.Match(text[offset:])
			return parseBody(reader, names, number, emit)
		}
	}
	return errors.New("no header row: " + wantedFields)
}

// parseHeader returns the column names of a line that is a header, or nil.
func parseHeader(line []byte) (names []string, separator rune) {
	for _, candidate := range ",;\t|" {
		cells, err := tableReader(line, candidate).Read()
		if err != nil || len(cells) <= len(names) {
			continue
		}
		present := record{}
		for i, cell := range cells {
			cells[i] = fieldName(cell)
			present[cells[i]] = value{}
		}
		if present.layout() != nil {
			names, separator = cells, candidate
		}
	}
	return names, separator
}

func tableReader(text []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	return reader
}

func parseBody(reader *csv.Reader, names []string, headerLine int, emit func(fields record, line int) error) error {
	filled := func(cell string) bool { return strings.TrimSpace(cell) != "" }
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if parse := (*csv.ParseError)(nil); errors.As(err, &parse) {
			return fmt.Errorf(`line %d: %w; put the cell in quotes and write each " inside it as ""`, headerLine+parse.StartLine, parse.Err)
		}
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(cells, filled) {
			continue
		}
		line, _ := reader.FieldPos(0)
		line += headerLine
		if len(cells) > len(names) && slices.ContainsFunc(cells[len(names):], filled) {
			return fmt.Errorf("line %d: %d cells under a header of %d; put text that holds %q in quotes", line, len(cells), len(names), reader.Comma)
		}
		if absent := names[min(len(cells), len(names)):]; slices.Contains(absent, "label") || slices.Contains(absent, "hallucinated") {
			return fmt.Errorf("line %d: the row ends before its label, with %d of %d cells", line, len(cells), len(names))
		}
		cells = append(cells, make([]string, len(names))...)
		fields := record{}
		for i, name := range names {
			if err := fields.set(name, value{text: strings.TrimSpace(cells[i])}); err != nil {
				return fmt.Errorf("line %d: %w", headerLine, err)
			}
		}
		if err := emit(fields, line); err != nil {
			return err
		}
	}
}
