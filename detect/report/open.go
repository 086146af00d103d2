package report

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/split"
)

// Open reads a run's folder: its figures, every score behind them, each row's label and group, and what
// a model answered, but no other row's text. It checks no figure; [Verify] does.
func Open(folder string) (*detect.Results, error) {
	results, m := new(detect.Results), new(manifest)
	if err := cmp.Or(readVersioned(filepath.Join(folder, ResultsName), results), readVersioned(filepath.Join(folder, manifestName), m)); err != nil {
		return nil, err
	}
	if slices.Contains(results.AllCells(), nil) {
		return nil, fmt.Errorf("%s has an empty cell", ResultsName)
	}
	results.Provenance = m.Provenance
	if err := read(filepath.Join(folder, splitsName), func(in io.Reader) error { return readSplits(in, results) }); err != nil {
		return nil, err
	}
	if hasAnswers(results) {
		if err := read(filepath.Join(folder, answersName), func(in io.Reader) error { return readAnswers(in, results) }); err != nil {
			return nil, err
		}
	}
	return results, read(filepath.Join(folder, evidenceName), func(in io.Reader) error { return readEvidence(in, results) })
}

func read(path string, parse func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := parse(bufio.NewReader(file)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// readVersioned reads a JSON file, unless it is of another format.
func readVersioned(path string, value any) error {
	return read(path, func(in io.Reader) error {
		var header struct{ Format int }
		text, err := io.ReadAll(in)
		if err = cmp.Or(err, json.Unmarshal(text, &header)); err != nil {
			return err
		}
		if header.Format != detect.Format {
			return fmt.Errorf("it has format %d, and this midlayer reads format %d", header.Format, detect.Format)
		}
		return json.Unmarshal(text, value)
	})
}

// readSplits fills results.Prepared. Each dataset's first split lists its rows.
func readSplits(in io.Reader, results *detect.Results) error {
	reader := csv.NewReader(in)
	reader.FieldsPerRecord = len(splitsHeader)
	if _, err := reader.Read(); err != nil {
		return err
	}
	named := map[[2]string]*detect.Data{}
	for _, summary := range results.Data {
		data := &detect.Data{Set: dataset.Set{Name: summary.Name}, Summary: summary, Protocol: results.Protocol}
		results.Prepared, named[[2]string{inert(summary.Name), inert(summary.Model)}] = append(results.Prepared, data), data
	}
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		cell := func(name string) string { return cells[slices.Index(splitsHeader, name)] }
		if data := named[[2]string{cell("data"), cell("answered_by")}]; data == nil || !addRow(data, cell) {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("line %d is out of place", line)
		}
	}
	if slices.ContainsFunc(results.Prepared, func(data *detect.Data) bool { return data.Splits == nil }) {
		return errors.New("a dataset has no rows")
	}
	return nil
}

func addRow(data *detect.Data, cell func(name string) string) bool {
	number := func(name string) int {
		value, err := strconv.ParseUint(cell(name), 10, 31)
		if err != nil {
			return -1
		}
		return int(value)
	}
	s, row := number("split"), number("row")
	if s == len(data.Splits) {
		data.Splits = append(data.Splits, split.Split{})
	}
	if s == 0 && row == len(data.Set.Rows) {
		data.Set.Rows = append(data.Set.Rows, dataset.Row{ID: cell("id"), Line: number("line")})
		data.Hallucinated, data.Groups = append(data.Hallucinated, cell("hallucinated") == "1"), append(data.Groups, number("group"))
		data.Digests = append(data.Digests, cell("digest"))
	}
	if s < 0 || s != len(data.Splits)-1 || row < 0 || row >= len(data.Set.Rows) {
		return false
	}
	switch last := &data.Splits[s]; cell("part") {
	case "train":
		last.Train = append(last.Train, row)
	case "test":
		last.Test = append(last.Test, row)
	}
	return true
}
