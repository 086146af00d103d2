package detect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"gonum.org/v1/gonum/stat"

	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor/dense"
)

// evaluation puts one method through a protocol. The method offers candidates, one for each layer
// that it could read, and the protocol chooses among them.
type evaluation struct {
	data     *Data
	method   Method
	features []dense.Matrix // by candidate
	layers   []int          // of each candidate; nil for one candidate with no layer

	task string       // shown as progress, if set
	key  *journal.Key // of the features, if their fits are worth keeping
}

func (e *evaluation) learner() probe.Learner {
	paper := e.data.protocol == Paper
	switch {
	case e.method == MLP:
		return probe.Network{Hidden: []int{256, 64}, Standardise: !paper}
	case e.method == Linear && paper:
		return probe.Network{}
	case e.method == Linear || e.method == Surface:
		return probe.Logistic{}
	}
	return probe.Identity{}
}

func (e *evaluation) trains() bool { return e.method.IsProbe() || e.method == Surface }

// splits are the protocol's, except that the paper measures an untrained score on all rows at once.
func (e *evaluation) splits() []split.Split {
	if e.data.protocol == Paper && !e.trains() {
		all := split.All(len(e.data.Hallucinated))
		return []split.Split{{Train: all, Test: all}}
	}
	return e.data.Splits
}

func (e *evaluation) candidate(i int) probe.Data {
	return probe.Data{X: e.features[i], Hallucinated: e.data.Hallucinated}
}

func (r *run) evaluate(ctx context.Context, e *evaluation) (*Cell, error) {
	tuned, err := r.tune(ctx, e)
	if err != nil {
		return nil, err
	}
	splits, learner, paper := e.splits(), e.learner(), e.data.protocol == Paper
	cell := &Cell{Data: e.data.Set.Name, Method: e.method}
	merits := make([]float64, len(tuned))
	for c := range tuned {
		var tests []Test
		for s, outcome := range tuned[c] {
			tests = append(tests, e.test(c, splits[s], outcome))
			merits[c] += outcome.Validation
		}
		figures := e.figures(tests)
		if paper {
			merits[c] = figures.AUROC
		}
		if len(tuned) > 1 {
			cell.Layers = append(cell.Layers, LayerFigures{e.layers[c], figures})
		}
	}
	best := choose(len(tuned), func(c int) float64 { return merits[c] })
	cell.Layer, cell.Tests = e.layer(best), make([]Test, len(splits))

	// The last task fits the probe to keep. The others test what each split chose.
	err = r.workers.each(ctx, len(splits)+1, func(s int) {
		if s == len(splits) {
			if e.method.IsProbe() {
				cell.Probe = learner.Fit(e.candidate(best), split.All(len(e.data.Hallucinated)), medianSetting(tuned[best]), r.Seed)
			}
			return
		}
		if paper {
			cell.Tests[s] = e.test(best, splits[s], tuned[best][s])
			return
		}
		c := choose(len(tuned), func(c int) float64 { return tuned[c][s].Validation })
		outcome := tuned[c][s]
		outcome.Scores = learner.Fit(e.candidate(c), splits[s].Train, outcome.Setting, r.Seed+uint64(s)).Score(e.features[c], splits[s].Test)
		cell.Tests[s] = e.test(c, splits[s], outcome)
	})
	if err != nil {
		return nil, err
	}
	cell.Figures = e.figures(cell.Tests)
	if !e.trains() {
		for c, scores := range e.features {
			cell.Histograms = append(cell.Histograms, histogram(scores.Data, e.data.Hallucinated, e.layer(c)))
		}
	}
	return cell, nil
}

// tune returns the outcome of each candidate on each split.
func (r *run) tune(ctx context.Context, e *evaluation) ([][]probe.Tuned, error) {
	splits, learner := e.splits(), e.learner()
	tuned, keys := make([][]probe.Tuned, len(e.features)), make([]journal.Key, len(e.features))
	for c := range keys {
		keys[c] = journal.KeyOf(c)
	}
	var kept journal.Journal
	if e.key != nil {
		kept = journal.Open(r.Work, "probes", journal.KeyOf(*e.key, learner, e.data.Hallucinated, splits, r.Seed))
	}
	return tuned, r.resolve(job{
		task: e.task, unit: "fits", weight: len(splits), journal: kept, keys: keys, chunk: 4 * cap(r.workers),
		compute: func(items []int, progress func(int)) ([][]byte, error) {
			outcomes := make([]probe.Tuned, len(items)*len(splits))
			var done atomic.Int64
			err := r.workers.each(ctx, len(outcomes), func(i int) {
				s := i % len(splits)
				outcomes[i] = learner.Tune(e.candidate(items[i/len(splits)]), splits[s], r.Seed+uint64(s))
				progress(int(done.Add(1)))
			})
			values := make([][]byte, len(items))
			for i := 0; i < len(items) && err == nil; i++ {
				if values[i], err = json.Marshal(outcomes[i*len(splits):][:len(splits)]); err != nil {
					err = fmt.Errorf("%s on %s gave a score that is not finite: %w", e.method, e.data.Set.Name, err)
				}
			}
			return values, err
		},
		use: func(c int, value []byte) error { return json.Unmarshal(value, &tuned[c]) },
	})
}

// choose returns the candidate of the highest merit, and of equals the one nearest the middle.
func choose(candidates int, merit func(c int) float64) int {
	offCentre := func(c int) float64 { return math.Abs(float64(2*c - candidates + 1)) }
	return slices.MaxFunc(split.All(candidates), func(a, b int) int {
		return cmp.Or(cmp.Compare(merit(a), merit(b)), cmp.Compare(offCentre(b), offCentre(a)))
	})
}

func medianSetting(tuned []probe.Tuned) float64 {
	return slices.SortedFunc(slices.Values(tuned), func(a, b probe.Tuned) int { return cmp.Compare(a.Setting, b.Setting) })[len(tuned)/2].Setting
}

func (e *evaluation) layer(candidate int) *int {
	if e.layers == nil {
		return nil
	}
	return new(e.layers[candidate])
}

func (e *evaluation) test(candidate int, s split.Split, outcome probe.Tuned) Test {
	if e.data.protocol == Paper && e.trains() {
		outcome.Threshold = 0 // a probability of one half
	}
	return Test{Layer: e.layer(candidate), Setting: outcome.Setting, Threshold: outcome.Threshold, Rows: s.Test, Scores: outcome.Scores}
}

// figures averages over splits. Scores of different fits are never pooled: their scales differ.
func (e *evaluation) figures(tests []Test) Figures {
	var figures Figures
	var measured []metric.Test
	var aurocs []float64
	for s, test := range tests {
		labels := split.Pick(e.data.Hallucinated, test.Rows)
		m := Metrics{AUPRC: metric.AUPRC(test.Scores, labels)}
		m.Accuracy, m.F1 = metric.Classify(test.Scores, labels, test.Threshold)
		if e.data.protocol == Paper && e.method.IsProbe() {
			m.AUPRC = truthfulAUPRC(test.Scores, labels)
		}
		figures.add(m, 1/float64(len(tests)))
		aurocs = append(aurocs, metric.AUROC(test.Scores, labels))
		measured = append(measured, metric.Test{Scores: test.Scores, Positive: labels, Groups: split.Pick(e.data.Groups, test.Rows)})
		if e.trains() || len(e.features) > 1 {
			measured[s].TrainingRows = len(e.splits()[s].Train)
		}
	}
	figures.estimate = metric.Mean(measured)
	figures.AUROC, figures.Interval = figures.estimate.AUROC, figures.estimate.Interval()
	if len(aurocs) > 1 {
		figures.Deviation = stat.PopStdDev(aurocs, nil)
	}
	return figures
}

// truthfulAUPRC counts truthful as positive, as the paper does for its probes alone.
func truthfulAUPRC(scores []float64, hallucinated []bool) float64 {
	reversed, truthful := make([]float64, len(scores)), make([]bool, len(scores))
	for i := range scores {
		reversed[i], truthful[i] = -scores[i], !hallucinated[i]
	}
	return metric.AUPRC(reversed, truthful)
}

func (m *Metrics) add(other Metrics, weight float64) {
	m.AUROC += weight * other.AUROC
	m.AUPRC += weight * other.AUPRC
	m.Accuracy += weight * other.Accuracy
	m.F1 += weight * other.F1
}
