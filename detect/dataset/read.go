package dataset

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Input past these sizes is refused.
const (
	MaxFileBytes = 1 << 30 // after decompression
	MaxRowBytes  = 1 << 20 // the text of one row
)

// ReadFile reads JSON Lines, a JSON array, CSV or TSV, plain or ending in .gz or .zst.
func ReadFile(path string) (Set, error) {
	file, err := os.Open(path)
	if err != nil {
		return Set{}, err
	}
	defer file.Close()
	return Read(file, path)
}

// Read is ReadFile for a stream. The name's extension tells the compression.
func Read(input io.Reader, name string) (Set, error) {
	set := Set{Source: name}
	if err := set.read(input); err != nil {
		return Set{}, fmt.Errorf("%s: %w", name, err)
	}
	return set, nil
}

func (s *Set) read(input io.Reader) error {
	hash := sha256.New()
	input = io.TeeReader(input, hash)
	name := filepath.Base(s.Source)
	switch strings.ToLower(filepath.Ext(name)) {
	case ".gz":
		reader, err := gzip.NewReader(input)
		if err != nil {
			return err
		}
		input, name = reader, trimExtension(name)
	case ".zst":
		reader, err := zstd.NewReader(input, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer reader.Close()
		input, name = reader, trimExtension(name)
	}
	text, err := readText(input)
	if err != nil {
		return err
	}
	s.Name, s.SHA256 = trimExtension(name), hex.EncodeToString(hash.Sum(nil))

	parse := parseTable
	if isJSON(text, strings.ToLower(filepath.Ext(name))) {
		parse = parseJSON
	}
	if err := parse(text, s.add); err != nil {
		return err
	}
	if len(s.Rows) == 0 {
		return errors.New("no rows")
	}
	return nil
}

func trimExtension(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }

func isJSON(text []byte, extension string) bool {
	switch extension {
	case ".json", ".jsonl", ".ndjson":
		return true
	case ".csv", ".tsv":
		return false
	}
	text = bytes.TrimSpace(text)
	return len(text) == 0 || text[0] == '{' || text[0] == '['
}

// readText returns UTF-8 without a byte-order mark.
func readText(input io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxFileBytes {
		return nil, fmt.Errorf("larger than the limit of %d MiB", MaxFileBytes>>20)
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: not UTF-8 text; save the file as CSV or JSON in UTF-8", number)
		}
	}
	return text, nil
}

// add appends the rows of the record that starts at a line.
func (s *Set) add(fields record, line int) error {
	rows, err := fields.rows()
	if errors.Is(err, errUnverifiable) {
		s.Unverifiable++
		return nil
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	for _, row := range rows {
		if len(row.Lead())+len(row.Answer) > MaxRowBytes {
			return fmt.Errorf("line %d: the row is larger than the limit of %d MiB", line, MaxRowBytes>>20)
		}
		if strings.TrimSpace(row.Answer) == "" && row.Gold == nil {
			return fmt.Errorf("line %d: the answer is empty", line)
		}
		row.Line = line
		s.Rows = append(s.Rows, row)
	}
	return nil
}
