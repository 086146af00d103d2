// Package audit checks a saved run.
//
// [Verify] needs only the run's folder. It checks every file's hash, and recomputes every metric from
// the per-row scores. [Rerun] also needs the models and the rows. It puts some rows through the model
// again, which catches scores that were forged together with all their metrics and hashes.
package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/midlayer/midlayer/detect/eval"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/detect/method"
	"github.com/midlayer/midlayer/detect/study"
	"github.com/midlayer/midlayer/detect/study/store"
	"github.com/midlayer/midlayer/internal/fsutil"
)

// Verified summarizes what [Verify] checked.
type Verified struct {
	Results         *study.Results
	Files           int
	Metrics, Scores int    // the number of sets of metrics, and of the scores behind them
	ManifestSHA256  string // if kept somewhere safe, this hash reveals a later change to any file
}

// Verify checks a run's files against its manifest, and its tables against the per-row scores.
// The error names the first difference.
func Verify(ctx context.Context, folder string) (v Verified, err error) {
	if !fsutil.Exists(filepath.Join(folder, store.ResultsName)) {
		return v, fmt.Errorf("%s holds no finished run: it has no %s", folder, store.ResultsName)
	}
	manifest, err := store.OpenManifest(folder)
	if err != nil {
		return v, err
	}
	if err := manifest.CheckFiles(ctx, folder); err != nil {
		return v, err
	}
	if v.Results, err = store.Open(folder); err != nil {
		return v, err
	}
	if !describes(manifest, v.Results) {
		return v, fmt.Errorf("%s and %s disagree on the settings, inputs or files", store.ManifestName, store.ResultsName)
	}
	if err := recompute(v.Results); err != nil {
		return v, fmt.Errorf("%s: %w", folder, err)
	}
	if err := checkTables(folder, v.Results); err != nil {
		return v, err
	}
	for _, result := range v.Results.All() {
		v.count(result.Folds)
		for _, layer := range result.Layers {
			v.count(layer.Folds)
		}
	}
	v.Files = len(manifest.Outputs)
	v.ManifestSHA256, err = fsutil.HashFile(ctx, filepath.Join(folder, store.ManifestName))
	return v, err
}

func (v *Verified) count(folds []eval.Fold) {
	v.Metrics++
	for _, fold := range folds {
		v.Scores += len(fold.Scores)
	}
}

// describes reports whether a manifest agrees with the results on their settings, inputs and files.
func describes(m *store.Manifest, results *study.Results) bool {
	var datasets []string
	for _, summary := range results.Summaries {
		datasets = append(datasets, summary.Name)
	}
	sameData := func(input lm.Artifact, name string) bool { return input.Name == name }
	sameModel := func(input lm.Artifact, model study.ModelSummary) bool {
		return input.Name == model.Name && input.Quant == model.Quant && input.Random() == model.Random && input.RunsInInt8(m.Device) == model.Int8
	}
	_, hasAnswers := store.Tables(results)[store.AnswersName]
	return reflect.DeepEqual(m.Settings, results.Settings) &&
		(m.Outputs[store.AnswersName] != "") == hasAnswers &&
		slices.EqualFunc(m.Of(lm.KindData), slices.Compact(datasets), sameData) &&
		slices.EqualFunc(m.Of(lm.KindModel), results.Models, sameModel)
}

// recompute recalculates every number that is derived from the scores, labels, groups and answers. It
// refuses results that no study could have given.
func recompute(r *study.Results) error {
	if err := checkStructure(r); err != nil {
		return err
	}
	for i, data := range r.Data {
		data.Count()
		r.Summaries[i] = data.Summary
	}
	for _, result := range r.All() {
		r.DataOf(result.Model, result.Data).Measure(&result.Result, r.Trains(result.Method))
		if r.Protocol == method.Paper && len(result.Layers) > 0 {
			best := eval.Best(len(result.Layers), func(i int) float64 { return result.Layers[i].AUROC })
			result.Layer = &result.Layers[best].Layer
		}
	}
	for _, g := range r.Geometry {
		if g == nil || len(g.Layers) == 0 {
			return errors.New("a geometry has no layers")
		}
		g.BestRatio = r.LayerAt(g.BestSeparated())
	}
	r.Compare()
	return nil
}

// checkTables regenerates results.json and each CSV file in memory, and compares them with the files in
// the folder.
func checkTables(folder string, results *study.Results) error {
	tables := store.Tables(results)
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		var recomputed bytes.Buffer
		if err := tables[name](&recomputed, results); err != nil {
			return fmt.Errorf("the scores give no metrics: %w", err)
		}
		if err := compareFile(filepath.Join(folder, name), &recomputed); err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(folder, name), err)
		}
	}
	return nil
}

func compareFile(path string, recomputed io.Reader) error {
	stored, err := os.Open(path)
	if err != nil {
		return err
	}
	defer stored.Close()
	if filepath.Ext(path) == ".json" {
		return compareJSON(stored, recomputed)
	}
	return compareCSV(stored, recomputed)
}
