package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"reflect"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/judge"
	"github.com/midlayer/midlayer/detect/split"
)

// subject names one set of figures in results.json.
type subject struct {
	Model     string        `json:"model"`
	Data      string        `json:"data"`
	Method    detect.Method `json:"method"`
	TrainedOn []string      `json:"trained_on,omitempty"`
	Layer     *int          `json:"layer,omitempty"`      // the cell's
	HeldLayer *int          `json:"held_layer,omitempty"` // for the figures at one layer
}

// evidence is a line of all_scores.jsonl.zst: every score behind one set of figures.
type evidence struct {
	subject
	Tests []scoredTest `json:"tests"`
}

type scoredTest struct {
	detect.Test
	Rows   []int     `json:"rows"`
	Scores []float64 `json:"scores"`
}

// answered is a line after those: what a model said, exactly, which a spreadsheet's cell cannot always hold.
type answered struct {
	Model   string   `json:"model"`
	Data    string   `json:"data"`
	Answers []answer `json:"answers"`
}

type answer struct {
	Line     int           `json:"line"`
	ID       string        `json:"id,omitempty"`
	Question string        `json:"question"`
	Answer   string        `json:"answer"`
	Gold     []string      `json:"gold"`
	Verdict  judge.Verdict `json:"automatic_label"`
}

// subjects yields each set of figures and its tests.
func subjects(results *detect.Results) iter.Seq2[subject, *[]detect.Test] {
	return func(yield func(subject, *[]detect.Test) bool) {
		for _, cell := range results.AllCells() {
			s := subject{Model: cell.Model, Data: cell.Data, Method: cell.Method, TrainedOn: cell.TrainedOn, Layer: cell.Layer}
			if !yield(s, &cell.Tests) {
				return
			}
			for i := range cell.Layers {
				if s.HeldLayer = &cell.Layers[i].Layer; !yield(s, &cell.Layers[i].Tests) {
					return
				}
			}
		}
	}
}

func writeEvidence(out io.Writer, results *detect.Results) error {
	compressed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(compressed)
	for s, tests := range subjects(results) {
		line := evidence{subject: s}
		for _, test := range *tests {
			line.Tests = append(line.Tests, scoredTest{test, test.Rows, test.Scores})
		}
		err = cmp.Or(err, encoder.Encode(line))
	}
	for _, data := range results.Prepared {
		line := answered{Model: data.Summary.Model, Data: data.Set.Name}
		for _, a := range data.Answers {
			line.Answers = append(line.Answers, answer{a.Line, a.ID, a.Question(), a.Answer, a.Gold, a.Verdict})
		}
		if line.Answers != nil {
			err = cmp.Or(err, encoder.Encode(line))
		}
	}
	return cmp.Or(err, compressed.Close())
}

// readEvidence replaces the tests of results, whose rows are known.
func readEvidence(in io.Reader, results *detect.Results) error {
	plain, err := zstd.NewReader(in)
	if err != nil {
		return err
	}
	defer plain.Close()
	decoder := json.NewDecoder(plain)
	for s, tests := range subjects(results) {
		var line evidence
		if err := decoder.Decode(&line); err != nil {
			return fmt.Errorf("the scores of %s on %s: %w", s.Method, s.Data, err)
		}
		data := results.DataOf(&detect.Cell{Model: s.Model, Data: s.Data})
		if data == nil || !reflect.DeepEqual(line.subject, s) || len(line.Tests) == 0 {
			return fmt.Errorf("the scores of %s on %s are not of the cell and layer that %s has there", s.Method, s.Data, ResultsName)
		}
		*tests = nil
		for i, test := range line.Tests {
			if len(test.Rows) != len(test.Scores) || !tested(data, s, test.Rows, i, len(line.Tests)) {
				return fmt.Errorf("%s on %s was not tested on the rows that %s names", s.Method, s.Data, splitsName)
			}
			test.Test.Rows, test.Test.Scores = test.Rows, test.Scores
			*tests = append(*tests, test.Test)
		}
	}
	for _, data := range results.Prepared {
		if data.Summary.Judged > 0 {
			if err := readAnswers(decoder, data); err != nil {
				return err
			}
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, fmt.Errorf("it has more than %s accounts for", ResultsName))
	}
	return nil
}

func readAnswers(decoder *json.Decoder, data *detect.Data) error {
	var line answered
	if err := decoder.Decode(&line); err != nil {
		return fmt.Errorf("the answers to %s: %w", data.Set.Name, err)
	}
	if line.Model != data.Summary.Model || line.Data != data.Set.Name {
		return fmt.Errorf("the answers to %s are missing", data.Set.Name)
	}
	for _, a := range line.Answers {
		row := dataset.Row{Line: a.Line, ID: a.ID, Messages: []dataset.Message{{Role: "user", Content: a.Question}}, Answer: a.Answer, Gold: a.Gold}
		data.Answers = append(data.Answers, detect.Answer{Row: row, Verdict: a.Verdict})
	}
	return nil
}

// tested reports whether rows can be those of the i-th of so many tests.
func tested(data *detect.Data, s subject, rows []int, i, tests int) bool {
	rows = slices.Sorted(slices.Values(rows))
	switch {
	case len(rows) == 0:
		return false
	case s.TrainedOn != nil:
		return rows[0] >= 0 && rows[len(rows)-1] < len(data.Hallucinated)
	case data.Protocol == detect.Paper && !s.Method.Trains():
		return slices.Equal(rows, split.All(len(data.Hallucinated)))
	}
	return tests == len(data.Splits) && slices.Equal(rows, data.Splits[i].Test)
}
