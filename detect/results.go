package detect

import (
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
	Geometry   []*Geometry    `json:"geometry,omitempty"`

	Prepared   []*Data    `json:"-"`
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
}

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

	estimate metric.Estimate
}

// LayerFigures are a method's figures with the layer held fixed.
type LayerFigures struct {
	Layer int `json:"layer"`
	Figures
}

// Cell is one method on one model and dataset.
type Cell struct {
	Model  string `json:"model"`
	Data   string `json:"data"`
	Method Method `json:"method"`
	// Layer is the chosen layer, or nil if the method reads none. Under the audited protocol each
	// split chooses its own, and this is the best on validation rows over all splits.
	Layer *int `json:"layer"`
	Figures
	Note string `json:"note,omitempty"`

	OverSurface *metric.Difference `json:"over_surface,omitempty"`
	OverLinear  *metric.Difference `json:"over_linear,omitempty"` // of the MLP
	FixedLayer  *FixedLayer        `json:"fixed_layer,omitempty"` // of the linear probe
	Published   *Published         `json:"published,omitempty"`

	Tests  []Test         `json:"splits"`
	Layers []LayerFigures `json:"layers,omitempty"`

	// Probe is fitted to all rows at Layer, for use on new ones.
	Probe      *probe.Probe `json:"-"`
	Histograms []Histogram  `json:"-"`
}

// Test is what was chosen in one split, and the scores of its test rows.
type Test struct {
	Layer     *int      `json:"layer"`
	Setting   float64   `json:"setting,omitempty"` // a logistic probe's penalty, a network's epochs
	Threshold float64   `json:"threshold"`
	Rows      []int     `json:"-"` // in Data.Set
	Scores    []float64 `json:"-"`
}

// FixedLayer is the cost of not choosing a layer for this dataset. The layer is the best on the
// model's other datasets or, with no others, the middle one.
type FixedLayer struct {
	Layer int               `json:"layer"`
	AUROC float64           `json:"auroc"`
	Loss  metric.Difference `json:"loss"`
}

// Histogram counts each class's scores in equal bins from Low to High.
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

// Input is a model, a tokenizer or a dataset.
type Input struct {
	Name   string            `json:"name"`
	Commit string            `json:"commit,omitempty"`
	SHA256 map[string]string `json:"sha256"` // by file
}
