package report

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/transformer"
)

// Verified says what was found to hold.
type Verified struct {
	Results         *detect.Results
	Files           int
	Figures, Scores int    // sets of figures, and the scores behind them
	ManifestSHA256  string // vouches for every file, if it is kept somewhere safe
	// Notes tell of prose that is not worded as this version words it, so that only its hash was checked.
	Notes []string
}

// Verify checks a run's files against its manifest, recomputes every figure from the per-row scores,
// and checks the tables and the figures quoted in prose against those. The error names the first difference.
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
	if !m.describes(v.Results) {
		return v, fmt.Errorf("%s and %s disagree on the settings, inputs or files", manifestName, ResultsName)
	}
	if err := v.Results.Recompute(); err != nil {
		return v, fmt.Errorf("%s: %w", folder, err)
	}
	if err := checkTables(folder, v.Results); err != nil {
		return v, err
	}
	if v.Notes, err = checkProse(folder, v.Results); err != nil {
		return v, err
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
	for _, name := range slices.Concat(everyRunsFiles, slices.Sorted(maps.Keys(m.Outputs))) {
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

// describes reports whether the manifest is that of some results.
func (m *manifest) describes(results *detect.Results) bool {
	var names []string
	for _, data := range results.Data {
		names = append(names, data.Name)
	}
	return reflect.DeepEqual(m.Settings, results.Settings) && (m.Outputs[answersName] != "") == hasAnswers(results) &&
		slices.EqualFunc(m.Of(detect.DataInput), slices.Compact(names), func(input detect.Input, name string) bool { return input.Name == name }) &&
		slices.EqualFunc(m.Of(detect.ModelInput), results.Models, func(input detect.Input, model detect.ModelSummary) bool {
			return input.Name == model.Name && input.Quant == model.Quant && transformer.IsRandom(input.Location) == model.Random
		})
}

// checkTables writes results.json and each CSV file again, and compares them with the folder's.
func checkTables(folder string, results *detect.Results) error {
	for _, file := range []struct {
		name    string
		write   func(io.Writer, *detect.Results) error
		compare func(stored, recomputed io.Reader) error
	}{
		{ResultsName, writeResults, compareJSON}, {splitsName, writeSplits, compareCSV}, {scoresName, writeScores, compareCSV},
		{figuresName, writeFigures, compareCSV}, {answersName, writeAnswers, compareCSV},
	} {
		if file.name == answersName && !hasAnswers(results) {
			continue
		}
		var recomputed bytes.Buffer
		if err := file.write(&recomputed, results); err != nil {
			return fmt.Errorf("the scores give no figures: %w", err)
		}
		if err := read(filepath.Join(folder, file.name), func(stored io.Reader) error { return file.compare(stored, &recomputed) }); err != nil {
			return err
		}
	}
	return nil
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
