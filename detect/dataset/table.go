package dataset

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	headerSearchLines = 50      // how far down a title may push the header
	maxHeaderBytes    = 1 << 20 // of the header and all above it
	maxSeparators     = 1 << 20 // in one row: encoding/csv keeps 40 bytes for each cell
	fence             = "```"
)

// table is what a header says.
type table struct {
	names     []string
	used      []int // the columns that a record reads
	separator rune
	fields    record // of the latest row
	fenced    bool   // it was copied with the ``` that Markdown puts around it
}

// parseTable reads CSV or TSV. The header shows the separator.
func parseTable(source *source, emit emitter) error {
	var text []byte
	for first := source.line; source.line <= headerSearchLines; {
		above, line := len(text), source.line
		var err error
		if text, err = source.appendLine(text, maxHeaderBytes); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if len(text) > maxHeaderBytes {
			return fmt.Errorf("no header row within the limit of %d MiB: %s", maxHeaderBytes>>20, wantedFields)
		}
		t := parseHeader(text[above:])
		if t.names == nil {
			continue
		}
		if err := t.findColumns(); err != nil {
			return lineError{line, err}
		}
		if stray := t.rowAmong(text[:above]); stray >= 0 {
			return lineError{first + stray, fmt.Errorf("this reads as a row, but the header is below it, on line %d; move the header up", line)}
		}
		t.fenced = bytes.Contains(text[:above], []byte(fence))
		return t.parseBody(source, emit)
	}
	return errors.New("no header row, and JSON would begin with { or [: " + wantedFields)
}

// parseHeader returns a table without names if the line is no header.
func parseHeader(line []byte) (t table) {
	for _, candidate := range ",;\t|" {
		cells, err := tableReader(bytes.NewReader(line), candidate).Read()
		if err != nil || len(cells) <= len(t.names) {
			continue
		}
		present := record{}
		for i, cell := range cells {
			cells[i] = fieldName(cell)
			present[cells[i]] = value{}
		}
		if present.layout() != nil {
			t = table{names: cells, separator: candidate}
		}
	}
	return t
}

func (t *table) findColumns() error {
	t.fields = record{}
	for i, name := range t.names {
		if err := t.fields.set(name, value{}); err != nil {
			return err
		}
		if t.fields.has(name) {
			t.used = append(t.used, i)
		}
	}
	return nil
}

// rowAmong returns the index of a line above the header that is a row and no title, or -1. Sorting a
// sheet with its header puts rows there. One line without a label may be a title with a comma in it.
func (t *table) rowAmong(title []byte) int {
	earlier := -1
	for i, line := range slices.Collect(bytes.Lines(title)) {
		cells, err := tableReader(bytes.NewReader(line), t.separator).Read()
		if err != nil || len(cells) < 2 || len(cells) != len(t.names) {
			continue
		}
		fields, err := t.record(cells)
		if err != nil {
			continue
		}
		rows, err := checkedRows(fields)
		switch {
		case err != nil || !slices.ContainsFunc(cells[1:], filled):
		case earlier >= 0:
			return earlier
		case rows[0].Label != Unlabelled:
			return i
		default:
			earlier = i
		}
	}
	return -1
}

func tableReader(input io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(input)
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	reader.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	return reader
}

func filled(cell string) bool { return strings.TrimSpace(cell) != "" }

func (t *table) parseBody(source *source, emit emitter) error {
	lines := &rowLines{source: source, separator: string(t.separator)}
	reader := tableReader(lines, t.separator)
	quotedCell, bareQuoteLine := false, 0
	for {
		if err := lines.startRow(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// Tab-separated files often leave quotes unescaped. That is safe to allow while no cell starts with one.
		if t.separator == '\t' && bytes.IndexByte(lines.text, '"') >= 0 {
			quotedCell = quotedCell || lines.text[0] == '"' || bytes.Contains(lines.text, []byte("\t\""))
			if reader.LazyQuotes = !quotedCell; reader.LazyQuotes {
				bareQuoteLine = lines.first
			} else if bareQuoteLine > 0 {
				return quoteError(bareQuoteLine, csv.ErrBareQuote)
			}
		}
		cells, err := reader.Read()
		if err != nil {
			if parse := (*csv.ParseError)(nil); errors.As(err, &parse) {
				return quoteError(lines.first, parse.Err)
			}
			return err
		}
		if !slices.ContainsFunc(cells, filled) || t.fenced && string(bytes.TrimSpace(lines.text)) == fence && len(cells) == 1 {
			continue
		}
		fields, err := t.record(cells)
		if err != nil {
			return lineError{lines.first, err}
		}
		if err := emit(fields, lines.first); err != nil {
			return err
		}
	}
}

func quoteError(line int, cause error) error {
	return lineError{line, fmt.Errorf(`%w; put the cell in quotes and write each " inside it as ""`, cause)}
}

func (t *table) record(cells []string) (record, error) {
	if len(cells) > len(t.names) && slices.ContainsFunc(cells[len(t.names):], filled) {
		return nil, fmt.Errorf("%d cells under a header of %d; put text that holds %q in quotes", len(cells), len(t.names), t.separator)
	}
	for _, column := range t.used {
		var cell value
		if name := t.names[column]; column < len(cells) {
			cell.text = strings.TrimSpace(cells[column])
		} else if name == "label" || name == "hallucinated" {
			return nil, fmt.Errorf("the row ends before its label, with %d of %d cells", len(cells), len(t.names))
		}
		t.fields[t.names[column]] = cell
	}
	return t.fields, nil
}

// rowLines hands encoding/csv one line at a time, so that it never reads past a row or holds too large a one.
type rowLines struct {
	source           *source
	separator        string
	text, unread     []byte // the current line
	first            int    // the row's first line
	size, separators int    // of the row so far
}

// startRow moves to the next line that is not empty, as encoding/csv would.
func (r *rowLines) startRow() error {
	for {
		r.first, r.size, r.separators = r.source.line, 0, 0
		if err := r.nextLine(); err != nil || r.text[0] != '\n' {
			return err
		}
	}
}

func (r *rowLines) nextLine() (err error) {
	if r.text, err = r.source.appendLine(r.text[:0], maxRecordBytes); err != nil {
		return err
	}
	r.size += len(r.text)
	r.separators += bytes.Count(r.text, []byte(r.separator))
	switch {
	case r.size > maxRecordBytes:
		return lineError{r.first, errRecordSize}
	case r.separators > maxSeparators:
		return lineError{r.first, fmt.Errorf("the row has more than the limit of %d separators", maxSeparators)}
	}
	r.unread = r.text
	return nil
}

func (r *rowLines) Read(buffer []byte) (int, error) {
	if len(r.unread) == 0 {
		if err := r.nextLine(); err != nil {
			return 0, err
		}
	}
	count := copy(buffer, r.unread)
	r.unread = r.unread[count:]
	return count, nil
}
