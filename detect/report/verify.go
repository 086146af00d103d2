package report

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/safetensors"
)

// Verified says what was found to hold.
type Verified struct {
	Results         *detect.Results
	Files           int
	Figures, Scores int    // sets of figures, and the scores behind them
	ManifestSHA256  string // vouches for every file, if it is kept somewhere safe
}

// Verify checks a run's files against its manifest, recomputes every figure from the per-row scores,
// and checks the tables against those. The error names the first difference.
func Verify(ctx context.Context, folder string) (v Verified, err error) {
	if _, err := os.Stat(filepath.Join(folder, ResultsName)); errors.Is(err, fs.ErrNotExist) {
		return v, fmt.Errorf("%s holds no finished run: it has no %s", folder, ResultsName)
	}
	var m manifest
	if err := readVersioned(filepath.Join(folder, manifestName), &m); err != nil {
		return v, err
	}
	if err := m.checkFiles(ctx, folder); err != nil {
		return v, err
	}
	if v.Results, err = Open(folder); err != nil {
		return v, err
	}
	if !reflect.DeepEqual(m.Settings, v.Results.Settings) || v.Results.Optimistic != (m.Settings.Protocol == detect.Paper) {
		return v, fmt.Errorf("%s and %s disagree on the settings", manifestName, ResultsName)
	}
	if err := v.Results.Recompute(); err != nil {
		return v, err
	}
	for _, file := range []struct {
		name    string
		write   func(io.Writer, *detect.Results) error
		compare func(stored, recomputed io.Reader) error
	}{
		{ResultsName, writeResults, compareJSON}, {splitsName, writeSplits, compareCSV},
		{scoresName, writeScores, compareCSV}, {figuresName, writeFigures, compareCSV},
	} {
		var recomputed bytes.Buffer
		if err := file.write(&recomputed, v.Results); err != nil {
			return v, fmt.Errorf("the scores give no figures: %w", err)
		}
		if err := read(filepath.Join(folder, file.name), func(stored io.Reader) error { return file.compare(stored, &recomputed) }); err != nil {
			return v, err
		}
	}
	for _, tests := range subjects(v.Results) {
		v.Figures++
		for _, test := range *tests {
			v.Scores += len(test.Scores)
		}
	}
	v.Files = len(m.Outputs)
	v.ManifestSHA256, err = detect.HashFile(ctx, filepath.Join(folder, manifestName))
	return v, err
}

func (m *manifest) checkFiles(ctx context.Context, folder string) error {
	for _, name := range slices.Concat([]string{ResultsName, PageName, probesName, figuresName, scoresName, splitsName, evidenceName}, slices.Sorted(maps.Keys(m.Outputs))) {
		if m.Outputs[name] == "" || !filepath.IsLocal(name) {
			return fmt.Errorf("%s has no hash for a file %q in its folder", manifestName, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Outputs)) {
		if sum, err := detect.HashFile(ctx, filepath.Join(folder, name)); err != nil {
			return err
		} else if sum != m.Outputs[name] {
			return fmt.Errorf("%s has changed since the run: its SHA-256 is not the manifest's", filepath.Join(folder, name))
		}
	}
	return nil
}

// agree allows for the last bits, in which processors differ.
func agree(a, b float64) bool { return math.Abs(a-b) <= 1e-12*max(1, math.Abs(a)) }

func compareJSON(stored, recomputed io.Reader) error {
	var values [2]any
	for i, in := range []io.Reader{stored, recomputed} {
		if err := json.NewDecoder(in).Decode(&values[i]); err != nil {
			return err
		}
	}
	return compareValues("", values[0], values[1])
}

// compareValues looks only at the fields that were stored: a later midlayer may compute more.
func compareValues(path string, stored, recomputed any) error {
	switch value := stored.(type) {
	case map[string]any:
		fields, _ := recomputed.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if err := compareValues(path+"."+name, value[name], fields[name]); err != nil {
				return err
			}
		}
		return nil
	case []any:
		items, _ := recomputed.([]any)
		if len(items) != len(value) {
			return fmt.Errorf("%s has %d items, but the scores give %d", path, len(value), len(items))
		}
		for i := range value {
			if err := compareValues(fmt.Sprintf("%s[%d]", path, i), value[i], items[i]); err != nil {
				return err
			}
		}
		return nil
	case float64:
		if number, ok := recomputed.(float64); ok && agree(value, number) {
			return nil
		}
	}
	if stored != recomputed {
		return fmt.Errorf("%s is %v, but the scores give %v", path, stored, recomputed)
	}
	return nil
}

func compareCSV(stored, recomputed io.Reader) error {
	readers := [2]*csv.Reader{csv.NewReader(stored), csv.NewReader(recomputed)}
	var header []string
	for {
		have, err := readers[0].Read()
		want, end := readers[1].Read()
		switch {
		case errors.Is(err, io.EOF) && errors.Is(end, io.EOF):
			return nil
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case err != nil || len(have) > len(want):
			return errors.New("it has other lines than the scores give")
		case header == nil:
			header = want
		}
		for i, cell := range have {
			if cell != want[i] && !agreeAsNumbers(cell, want[i]) {
				line, _ := readers[0].FieldPos(i)
				return fmt.Errorf("line %d: %s is %.40q, but the run's other files give %.40q", line, header[i], cell, want[i])
			}
		}
	}
}

func agreeAsNumbers(a, b string) bool {
	first, firstErr := strconv.ParseFloat(a, 64)
	second, secondErr := strconv.ParseFloat(b, 64)
	return firstErr == nil && secondErr == nil && !math.IsInf(first, 0) && agree(first, second)
}

// Rerun runs a recheck of a folder's results with the probes that the folder holds.
func Rerun(ctx context.Context, folder string, recheck detect.Recheck) (detect.Rechecked, error) {
	probes, err := safetensors.Open(filepath.Join(folder, probesName))
	if err != nil {
		return detect.Rechecked{}, err
	}
	defer probes.Close()
	recheck.Probes = func(cell *detect.Cell, test int) func(string) (safetensors.Tensor, bool) {
		return func(name string) (safetensors.Tensor, bool) {
			return probes.Tensor(testPrefix(recheck.Results, cell, test) + name)
		}
	}
	return recheck.Run(ctx)
}
