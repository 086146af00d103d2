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
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, fmt.Errorf("it has more than %s accounts for", ResultsName))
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
