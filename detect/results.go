package detect

import (
	"slices"

	"github.com/midlayer/midlayer/detect/geometry"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/tensor"
)

// Format is the version of the files that a study's results are saved in.
const Format = 1

// Results is all that a study found. Its JSON form is results.json, and depends only on the
// inputs, the settings and the kind of device.
type Results struct {
	Format int `json:"format"`
	Settings
	Optimistic bool           `json:"optimistic"` // choices were made on the test rows
	Models     []ModelSummary `json:"models"`
	Data       []DataSummary  `json:"datasets"`
	Findings   []Finding      `json:"findings"`
	Cells      []*Cell        `json:"cells"` // by model, dataset and method
	// Transfer holds trained methods tested on one dataset after training on another, and LeftOut
	// after training on all others.
	Transfer []*Cell     `json:"transfer,omitempty"`
	LeftOut  []*Cell     `json:"leave_one_out,omitempty"`
	Geometry []*Geometry `json:"geometry,omitempty"`

	Prepared   []*Data    `json:"-"` // the rows behind each of Data
	Provenance Provenance `json:"-"`
}

// Cell returns one method's figures on one model and dataset, or nil.
func (r *Results) Cell(model, data string, method Method) *Cell {
	for _, cell := range r.Cells {
		if cell.Model == model && cell.Data == data && cell.Method == method {
			return cell
		}
	}
	return nil
}

// AllCells returns Cells, Transfer and LeftOut.
func (r *Results) AllCells() []*Cell { return slices.Concat(r.Cells, r.Transfer, r.LeftOut) }

// DataOf returns the rows that a cell was tested on, or nil.
func (r *Results) DataOf(cell *Cell) *Data {
	for _, data := range r.Prepared {
		if data.Summary.Name == cell.Data && data.Summary.Serves(cell.Model) {
			return data
		}
	}
	return nil
}

// ModelsOn returns the models that read a dataset's rows.
func (r *Results) ModelsOn(data DataSummary) []ModelSummary {
	return slices.DeleteFunc(slices.Clone(r.Models), func(m ModelSummary) bool { return !data.Serves(m.Name) })
}

// ModelSummary describes a model as it ran.
type ModelSummary struct {
	Name   string `json:"name"`
	Quant  string `json:"quant"` // nf4 or none
	Blocks int    `json:"blocks"`
	Hidden int    `json:"hidden"`
	Random bool   `json:"random,omitempty"` // invented weights: only timings mean anything
}

// DataSummary describes a dataset as it was used.
type DataSummary struct {
	Name         string `json:"name"`
	RowsRead     int    `json:"rows_read"`
	Duplicates   int    `json:"duplicates"` // among the rows read
	Rows         int    `json:"rows"`
	Hallucinated int    `json:"hallucinated"`
	Groups       int    `json:"groups"`

	Conflicts int    `json:"conflicts,omitempty"` // texts with both labels
	Capped    int    `json:"capped,omitempty"`    // rows that a limit left out
	PaperSet  string `json:"paper_set,omitempty"` // if these are the paper's own rows of that set

	// For questions that a model answered, and whose labels are therefore automatic.
	Model   string `json:"model,omitempty"`
	Judged  int    `json:"judged,omitempty"`
	Refused int    `json:"refused,omitempty"` // of those; they are not among the rows
}

// Serves reports whether these are the rows that a model read.
func (d DataSummary) Serves(model string) bool { return d.Model == "" || d.Model == model }

// Finding is something a reader should know, in plain words. Data is empty if it concerns the whole run.
type Finding struct {
	Data string `json:"data"`
	Kind string `json:"kind"`
	Text string `json:"text"`
}

// Metrics are means over a protocol's splits.
type Metrics struct {
	AUROC    float64 `json:"auroc"`
	AUPRC    float64 `json:"auprc"`
	Accuracy float64 `json:"accuracy"`
	F1       float64 `json:"f1"` // of the truthful class
}

// Figures are metrics with the uncertainty of the AUROC.
type Figures struct {
	Metrics
	Interval  [2]float64 `json:"auroc_ci"`
	Deviation float64    `json:"auroc_std"` // between splits
	// MeanScore moves with every score, so a changed one shows even where the ranking stays.
	MeanScore float64 `json:"mean_score"`

	estimate metric.Estimate
}

// LayerFigures are a method's figures with the layer held fixed.
type LayerFigures struct {
	Layer int `json:"layer"`
	Figures
	Tests []Test `json:"-"`
}

// Cell is one method on one model and dataset.
type Cell struct {
	Model  string `json:"model"`
	Data   string `json:"data"`
	Method Method `json:"method"`
	// TrainedOn names the datasets that the method was fitted to, if Data is not among them.
	TrainedOn []string `json:"trained_on,omitempty"`
	// Layer is the chosen layer, or nil if the method reads none. Under the audited protocol each
	// split chooses its own, and this is the best on validation rows over all splits.
	Layer *int `json:"layer"`
	Figures
	Note string `json:"note,omitempty"`

	OverSurface    *metric.Difference `json:"over_surface,omitempty"`
	OverLinear     *metric.Difference `json:"over_linear,omitempty"`
	OverPerplexity *metric.Difference `json:"over_perplexity,omitempty"`
	FixedLayer     *FixedLayer        `json:"fixed_layer,omitempty"` // of the linear probe
	Published      *Published         `json:"published,omitempty"`

	Tests  []Test         `json:"splits"`
	Layers []LayerFigures `json:"layers,omitempty"`

	// Final is fitted to all rows at Layer, for use on new ones, if the method trains.
	Final      Test        `json:"-"`
	Histograms []Histogram `json:"-"`

	merits []float64 // by which Layer was chosen
}

// Test is what was chosen in one split, and the scores of its test rows.
type Test struct {
	Layer *int `json:"layer"`
	Recipe
	Setting      float64 `json:"setting,omitempty"` // a logistic probe's penalty, a network's epochs
	Threshold    float64 `json:"threshold"`
	TrainingRows int     `json:"training_rows,omitempty"` // behind anything fitted or chosen

	Probe  *probe.Probe `json:"-"`
	Rows   []int        `json:"-"` // in Data.Set
	Scores []float64    `json:"-"`
}

func (t Test) layer() int {
	if t.Layer == nil {
		return 0
	}
	return *t.Layer
}

// FixedLayer is the cost of not choosing a layer for this dataset. The layer is the best on the
// model's other datasets or, with no others, the middle one.
type FixedLayer struct {
	Layer int               `json:"layer"`
	AUROC float64           `json:"auroc"`
	Loss  metric.Difference `json:"loss"`
}

// Histogram counts each class's scores in equal bins from Low to High. For Perplexity it counts their log₁₀.
type Histogram struct {
	Layer                  *int
	Low, High              float64
	Truthful, Hallucinated []int
}

// Geometry describes one model's states on one dataset.
type Geometry struct {
	Model       string                `json:"model"`
	Data        string                `json:"data"`
	Layers      []geometry.Separation `json:"layers"`
	BestRatio   int                   `json:"best_ratio_layer"`
	Projections []Projection          `json:"-"`
}

// Projection is two pictures of one layer.
type Projection struct {
	Layer        int
	Reason       string // why this layer
	Hallucinated []bool
	PCA, TSNE    []geometry.Point
	Explained    [2]float64 // PCA's shares of the variance
}

// Provenance records what a study read, where it ran and how long it took.
type Provenance struct {
	Device  tensor.Info        `json:"device"`
	Inputs  []Input            `json:"inputs"`
	Seconds map[string]float64 `json:"seconds"` // by stage; probes may overlap the others
}

// Of returns the inputs of one kind.
func (p Provenance) Of(kind string) []Input {
	return slices.DeleteFunc(slices.Clone(p.Inputs), func(input Input) bool { return input.Kind != kind })
}
