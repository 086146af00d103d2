package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/eval"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/detect/method"
	"github.com/midlayer/midlayer/detect/study"
	"github.com/midlayer/midlayer/detect/study/store"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
)

// Inputs holds a run's models and datasets as they are now, and says how many rows to rerun.
type Inputs struct {
	Models  []lm.Source     // in the run's order
	Encoder lm.Source       // if the run used one
	Data    []dataset.Set   // as read from their files, in the run's order
	Methods []method.Method // the run's methods that are not built in
	Backend tensor.Backend

	Rows     int // how many rows of each dataset to rerun, sampled with Seed
	Seed     uint64
	Progress lm.Progress
}

// Reproduced says what a rerun compared. A gap is the difference between a recomputed score and the
// stored one, divided by the spread of that fold's scores.
type Reproduced struct {
	Rows, Scores          int
	LargestGap, Tolerance float64
	// Exact says that the run and the rerun used the same arithmetic. Without that, a generated token
	// could differ, so no answer is generated again and the sampling methods are left out.
	Exact bool
}

// rerun is the state of one call to Rerun.
type rerun struct {
	Inputs
	Reproduced
	results *study.Results
	methods []method.Method
	probes  *safetensors.File
	encoder *lm.Encoder
}

// Rerun puts some of a run's rows through its models again, and scores them with the stored probes. It
// returns an error for any input or score that differs. results must come from [Verify].
func Rerun(ctx context.Context, folder string, results *study.Results, inputs Inputs) (Reproduced, error) {
	r := &rerun{Inputs: inputs, results: results}
	err := r.run(ctx, folder)
	return r.Reproduced, err
}

func (r *rerun) run(ctx context.Context, folder string) (err error) {
	recorded := r.results.Provenance
	if r.methods, err = study.Lookup(r.results.Methods, r.Methods...); err != nil {
		return err
	}
	r.Exact = recorded.Device.CPUKernels != "" && lm.Arithmetic(recorded.Device) == lm.Arithmetic(r.Backend.Info())
	r.Tolerance = 1e-3 // a probe's rounding depends on the batch
	if !r.Exact {
		r.Tolerance = 0.25
		r.methods = slices.DeleteFunc(r.methods, func(m method.Method) bool { return m.Needs().Samples > 0 })
	}
	drawn, err := r.drawRows()
	if err != nil {
		return err
	}
	if r.probes, err = safetensors.Open(filepath.Join(folder, store.ProbesName)); err != nil {
		return err
	}
	defer r.probes.Close()
	if encoders := recorded.Of(lm.KindEncoder); len(encoders) > 0 && method.NeedsOf(r.methods...).Encoder {
		if r.encoder, err = lm.LoadEncoder(ctx, r.Backend, r.Encoder, lm.Options{Progress: r.Progress}); err != nil {
			return err
		}
		defer r.encoder.Close()
		if encoders[0].Difference(r.encoder.Artifact) != "" {
			return fmt.Errorf("%s is not the sentence encoder that the run used", r.Encoder.Folder)
		}
	}
	for i := range r.Models {
		if err := r.runModel(ctx, i, drawn[i]); err != nil {
			return err
		}
	}
	if r.Scores == 0 {
		return errors.New("none of the drawn rows was ever tested; draw more")
	}
	return nil
}

// drawRows checks the datasets against the run, and returns a random sample of rows to run again,
// indexed by model and dataset.
func (r *rerun) drawRows() (drawn [][][]candidate, err error) {
	files := r.results.Provenance.Of(lm.KindData)
	if len(r.Data) != len(files) || len(r.Models) != len(r.results.Models) {
		return nil, fmt.Errorf("the run had %d models and %d datasets", len(r.results.Models), len(files))
	}
	r.Data = slices.Clone(r.Data)
	for i, file := range files {
		if !slices.Contains(slices.Collect(maps.Values(file.SHA256)), r.Data[i].SHA256) {
			return nil, fmt.Errorf("%s is not the file that the run read as %s: its hash differs", r.Data[i].Source, file.Name)
		}
		r.Data[i].Name = file.Name
	}
	drawn = make([][][]candidate, len(r.Models))
	for i, model := range r.results.Models {
		for _, set := range r.Data {
			stored := r.results.DataOf(model.Name, set.Name)
			if stored == nil {
				return nil, fmt.Errorf("the run has no rows of %s", set.Name)
			}
			var candidates []candidate
			if r.results.LabelRules == study.LabelRules {
				candidates, err = prepareAgain(r.results, set, stored)
			} else {
				candidates, err = findByDigest(set, stored)
			}
			if err != nil {
				return nil, err
			}
			random := rand.New(rand.NewPCG(r.Seed, 4))
			random.Shuffle(len(candidates), func(a, b int) { candidates[a], candidates[b] = candidates[b], candidates[a] })
			drawn[i] = append(drawn[i], candidates[:min(len(candidates), r.Inputs.Rows)])
		}
	}
	return drawn, nil
}

func (r *rerun) runModel(ctx context.Context, i int, drawn [][]candidate) error {
	source, described := r.Models[i], r.results.Models[i]
	source.Name = described.Name
	model, err := lm.Load(ctx, r.Backend, source, lm.Options{Progress: r.Progress})
	if err != nil {
		return err
	}
	defer model.Close()
	if difference := r.results.Provenance.Of(lm.KindModel)[i].Difference(model.Artifact); difference != "" {
		return fmt.Errorf("%s is not the model that the run used: it differs in %s", source.Folder, difference)
	}
	summary := study.Summarize(model)
	summary.Int8 = described.Int8 // a rerun may be on another device
	if summary != described {
		return fmt.Errorf("%s is not as the run describes it", source.Folder)
	}
	for j, set := range r.Data {
		if r.Exact {
			if err := r.compareAnswers(ctx, model, set, drawn[j]); err != nil {
				return err
			}
		}
		if err := r.compareScores(ctx, model, set, drawn[j]); err != nil {
			return err
		}
	}
	return nil
}

// compareAnswers has the model answer the drawn questions again.
func (r *rerun) compareAnswers(ctx context.Context, model *lm.Model, questions dataset.Set, drawn []candidate) error {
	drawn = slices.DeleteFunc(slices.Clone(drawn), func(c candidate) bool { return c.reply == nil })
	questions.Rows = nil
	for _, c := range drawn {
		questions.Rows = append(questions.Rows, c.Row)
	}
	replies, err := model.Answer(ctx, questions, r.results.Decoding)
	for i, reply := range replies {
		again, _ := drawn[i].Judge(reply.Text)
		if stored := drawn[i].reply; again.Answer != stored.Text || reply.Truncated != stored.Truncated {
			return fmt.Errorf("%s: the model answers %.60q, but the run has %.60q", questions.Where(i), reply.Text, stored.Text)
		}
	}
	return err
}

// compareScores computes the drawn rows' features again, and checks every score that the run stored for
// those rows.
func (r *rerun) compareScores(ctx context.Context, model *lm.Model, set dataset.Set, drawn []candidate) error {
	places := map[int]int{} // maps a row's index among the stored rows to its index among the drawn rows
	set.Rows = nil
	for _, c := range drawn {
		if c.index >= 0 {
			places[c.index] = len(set.Rows)
			set.Rows = append(set.Rows, c.Row)
		}
	}
	r.Reproduced.Rows += len(places)
	name := model.Artifact.Name
	inputs := &method.Inputs{Model: model, Encoder: r.encoder, Set: set, Needs: method.NeedsOf(r.methods...), Settings: r.results.Settings.Settings}
	for _, m := range r.methods {
		if len(places) == 0 || r.results.Find(name, set.Name, m.Name()) == nil {
			continue
		}
		features, err := m.Features(ctx, inputs)
		if err != nil {
			return err
		}
		defer features.Close()
		for _, result := range r.results.All() {
			if result.Model != name || result.Data != set.Name || result.Method != m.Name() {
				continue
			}
			if err := r.compareResult(result, m, features, places); err != nil {
				return fmt.Errorf("%s of %s: %w", m.Name(), set.Name, err)
			}
		}
	}
	return nil
}

func (r *rerun) compareResult(result *study.Result, m method.Method, features method.Features, places map[int]int) error {
	folds := slices.Clone(result.Folds)
	if !method.Trains(m) { // a probe's weights are kept only for the chosen layer
		for _, layer := range result.Layers {
			folds = append(folds, layer.Folds...)
		}
	}
	for i, fold := range folds {
		prefix := store.FoldPrefix(r.results, result, i)
		saved := func(name string) (safetensors.Tensor, bool) { return r.probes.Tensor(prefix + name) }
		classifier, err := method.Restore(m, fold.Choice, features, saved)
		if err != nil {
			return err
		}
		if err := r.compareFold(fold, study.HeavyTailed(m.Name()), places, func(place int) ([]float64, error) {
			return classifier.Score(features, []int{place})
		}); err != nil {
			return err
		}
	}
	return nil
}

// compareFold rescores the fold's test rows that were drawn, and compares each score with the stored
// one.
func (r *rerun) compareFold(fold eval.Fold, byLogarithm bool, places map[int]int, score func(place int) ([]float64, error)) error {
	scale := func(score float64) float64 { return score }
	if byLogarithm { // a few huge scores would hide any change to the rest
		scale = math.Log
	}
	sorted := make([]float64, len(fold.Scores))
	for i, stored := range fold.Scores {
		sorted[i] = scale(stored)
	}
	slices.Sort(sorted)
	spread := cmp.Or(stat.PopStdDev(sorted, nil), 1)
	if r.Exact { // one outlier, in a row that was not drawn, must not widen the limit
		interquartileRange := sorted[3*len(sorted)/4] - sorted[len(sorted)/4]
		spread = min(spread, cmp.Or(interquartileRange, 1))
	}
	for i, row := range fold.Rows {
		place, isDrawn := places[row]
		if !isDrawn {
			continue
		}
		scores, err := score(place)
		if err != nil {
			return err
		}
		again := scale(scores[0])
		gap := math.Abs(again-scale(fold.Scores[i])) / max(spread, math.Abs(again)/100)
		if !(gap <= r.Tolerance) {
			return fmt.Errorf("row %d scores %.6g, but the run has %.6g", row, scores[0], fold.Scores[i])
		}
		r.Scores++
		r.LargestGap = max(r.LargestGap, gap)
	}
	return nil
}
