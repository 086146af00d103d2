package detect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
)

// Recheck puts some of a finished study's rows through its models again, and compares their scores.
type Recheck struct {
	Results *Results
	// Probes finds the arrays of the probe that scored one of a cell's tests.
	Probes func(cell *Cell, test int) func(name string) (safetensors.Tensor, bool)

	Models  []Source      // in the order of Results.Models
	Encoder Source        // if the study used one
	Data    []dataset.Set // as read, in the order of the study's inputs
	Backend tensor.Backend

	Rows     int // of each dataset, drawn by Seed
	Seed     uint64
	Progress Progress
}

// Rechecked says what was compared. Gaps are in standard deviations of a test's scores.
type Rechecked struct {
	Rows, Scores          int
	LargestGap, Tolerance float64
	// Exact says that both runs had the same arithmetic. If not, a drawn token may differ, so sampling
	// methods and rows that the model answers are left out.
	Exact bool
}

// Run returns an error for any input or score that differs from the study's.
func (c Recheck) Run(ctx context.Context) (Rechecked, error) {
	recorded := c.Results.Provenance
	family := func(device tensor.Info) string { name, _, _ := strings.Cut(device.Name, ","); return name }
	outcome := Rechecked{Tolerance: 0.25}
	study := Study{Settings: c.Results.Settings, Models: c.Models, Encoder: c.Encoder, Backend: c.Backend, Progress: c.Progress}
	if outcome.Exact = recorded.Device.Operand == tensor.Single && family(recorded.Device) == family(c.Backend.Info()); outcome.Exact {
		outcome.Tolerance = 1e-3 // probes round differently in other batches
	} else {
		study.Methods = slices.DeleteFunc(slices.Clone(study.Methods), Method.Samples)
	}
	inputs := recorded.Of(DataInput)
	if len(c.Data) != len(inputs) || len(c.Models) != len(c.Results.Models) {
		return outcome, fmt.Errorf("the run had %d models and %d datasets", len(c.Results.Models), len(inputs))
	}
	for i, set := range c.Data {
		if !slices.Contains(slices.Collect(maps.Values(inputs[i].SHA256)), set.SHA256) {
			return outcome, fmt.Errorf("%s is not the file that the run read as %s: its hash differs", set.Source, inputs[i].Name)
		}
		set.Name = inputs[i].Name
		study.Data = append(study.Data, &Data{Set: set})
	}
	r := study.start()
	for i, m := range r.models {
		m.Name = c.Results.Models[i].Name
		for _, p := range m.pairings {
			if err := c.sample(p, outcome.Exact); err != nil {
				return outcome, err
			}
		}
	}
	err := r.eachModel(ctx, func(ctx context.Context, m *model) error {
		same := func(input Input) bool { return input.difference(m.input) == "" }
		if !slices.ContainsFunc(recorded.Of(ModelInput), same) {
			return fmt.Errorf("%s is not the model that the run used: its files differ", m.Folder)
		}
		for _, p := range m.pairings {
			if err := r.measure(ctx, p); err != nil {
				return err
			}
			if err := c.compare(p, &outcome); err != nil {
				return err
			}
		}
		return nil
	})
	return outcome, err
}

func (c Recheck) stored(p *pairing) *Data {
	return c.Results.DataOf(&Cell{Model: p.model.Name, Data: p.data.Set.Name})
}

// sample narrows a pairing to some of the rows that the study used.
func (c Recheck) sample(p *pairing, generate bool) error {
	stored, given := c.stored(p), map[string]dataset.Row{}
	if stored == nil {
		return fmt.Errorf("the run has no rows of %s", p.data.Set.Name)
	}
	for _, row := range p.data.Set.Rows {
		given[rowIdentity(digest(row), row.Label)] = row
	}
	p.data = &Data{Set: p.data.Set}
	p.data.Set.Rows = nil
	for _, i := range rand.New(rand.NewPCG(c.Seed, 4)).Perm(len(stored.Digests)) {
		row, found := given[stored.identity(i)]
		if !found {
			row, found = given[rowIdentity(stored.Digests[i], dataset.Unlabelled)]
		}
		if !found {
			return fmt.Errorf("%s has no row with the text and label of the run's row %d", p.data.Set.Source, i)
		}
		if len(p.data.Set.Rows) < c.Rows && (generate || row.Gold == nil) {
			p.data.Set.Rows = append(p.data.Set.Rows, row)
		}
	}
	p.methods = slices.DeleteFunc(slices.Clone(p.methods), func(m Method) bool { return c.Results.Cell(p.model.Name, p.data.Set.Name, m) == nil })
	return nil
}

func rowIdentity(digest string, label dataset.Label) string { return fmt.Sprint(digest, label) }

func (d *Data) identity(row int) string {
	if d.Hallucinated[row] {
		return rowIdentity(d.Digests[row], dataset.Hallucinated)
	}
	return rowIdentity(d.Digests[row], dataset.Truthful)
}

func (c Recheck) compare(p *pairing, outcome *Rechecked) error {
	stored, again := c.stored(p), map[string]int{}
	for i, row := range p.data.Set.Rows {
		again[rowIdentity(digest(row), row.Label)] = i
	}
	found := map[int]int{} // the sample's rows, by the study's
	for row := range stored.Digests {
		if i, sampled := again[stored.identity(row)]; sampled {
			found[row] = i
		}
	}
	if p.data.Summary.Refused > 0 || len(found) < len(again) {
		return fmt.Errorf("%s: the model's answers get other labels than in the run", p.name)
	}
	outcome.Rows += len(p.data.Set.Rows)
	for _, cell := range c.Results.AllCells() {
		if cell.Model != p.model.Name || c.Results.DataOf(cell) != stored || !cell.Method.is(p.methods...) {
			continue
		}
		for s := range cell.Tests {
			if err := c.compareTest(p, cell, s, found, outcome); err != nil {
				return fmt.Errorf("%s of %s: %w", cell.Method, p.name, err)
			}
		}
	}
	return nil
}

func (c Recheck) compareTest(p *pairing, cell *Cell, s int, found map[int]int, o *Rechecked) error {
	test := cell.Tests[s]
	if layers := p.layers(cell.Method); layers != nil && !slices.Contains(layers, test.layer()) {
		return fmt.Errorf("there is no layer %d", test.layer())
	}
	x := p.input(cell.Method, test.layer(), test.Recipe)
	scorer := probe.Identity{}.Fit(probe.Data{}, nil, 0, 0)
	if cell.Method.Trains() {
		var err error
		if scorer, err = probe.FromTensors(c.Probes(cell, s), x.Cols); err != nil {
			return err
		}
	}
	spread := cmp.Or(stat.PopStdDev(test.Scores, nil), 1)
	for i, row := range test.Rows {
		if at, sampled := found[row]; sampled {
			score := scorer.Score(x, []int{at})[0]
			gap := math.Abs(score-test.Scores[i]) / max(spread, math.Abs(score)/100)
			if !(gap <= o.Tolerance) {
				return fmt.Errorf("row %d scores %.6g, but the run has %.6g", row, score, test.Scores[i])
			}
			o.Scores, o.LargestGap = o.Scores+1, max(o.LargestGap, gap)
		}
	}
	return nil
}
