package study

import (
	"slices"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/eval"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/detect/method"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/span"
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
	Summaries  []eval.Summary `json:"datasets"`
	Findings   []eval.Finding `json:"findings"`
	// InDomain holds a result for each model, dataset and method. Transfer holds the results of trained
	// methods that were trained on one dataset and tested on another. LeftOut holds their results on each
	// dataset after training on all the other datasets.
	InDomain []*Result   `json:"cells"`
	Transfer []*Result   `json:"transfer,omitempty"`
	LeftOut  []*Result   `json:"leave_one_out,omitempty"`
	Geometry []*Geometry `json:"geometry,omitempty"`

	Data       []*eval.Data `json:"-"` // the rows behind each of Summaries
	Provenance Provenance   `json:"-"`
}

// Result is how one method does on one model and dataset.
type Result struct {
	Model string `json:"model"`
	Data  string `json:"data"`
	eval.Evaluation
	Note string `json:"note,omitempty"`

	// These are differences in AUROC from three baselines, paired by group.
	OverSurface    *metric.Difference `json:"over_surface,omitempty"`
	OverLinear     *metric.Difference `json:"over_linear,omitempty"`
	OverPerplexity *metric.Difference `json:"over_perplexity,omitempty"`
	FixedLayer     *FixedLayer        `json:"fixed_layer,omitempty"` // set for the linear probe only
	Published      *Published         `json:"published,omitempty"`
	By             []eval.Stratum     `json:"by,omitempty"` // the AUROC within each value of the columns in Settings.By
	// Spans holds the span method's metrics at the level of answers, sentences and characters.
	Spans *span.Metrics `json:"spans,omitempty"`

	Histograms []Histogram     `json:"-"`
	Examples   []detect.Scored `json:"-"` // a few test rows, as the span method judged them
}

// FixedLayer measures how much AUROC is lost by using a fixed layer instead of choosing one for this
// dataset. The fixed layer is the best on the model's other datasets, or the middle layer if there are
// no other datasets.
type FixedLayer struct {
	Layer int               `json:"layer"`
	AUROC float64           `json:"auroc"`
	Loss  metric.Difference `json:"loss"`
}

// ModelSummary describes a model as it ran.
type ModelSummary struct {
	Name   string `json:"name"`
	Quant  string `json:"quant"`
	Int8   bool   `json:"int8,omitempty"` // the NF4 weights were multiplied in int8
	Layers int    `json:"blocks"`
	Hidden int    `json:"hidden"`
	Random bool   `json:"random,omitempty"` // random weights: only timings mean anything
}

// Summarize describes a loaded model.
func Summarize(m *lm.Model) ModelSummary {
	return ModelSummary{m.Artifact.Name, m.Artifact.Quant, m.Artifact.RunsInInt8(m.Device), m.Config.Layers, m.Config.Hidden, m.Artifact.Random()}
}

// Provenance records what a study read, where it ran and how long it took.
type Provenance struct {
	Device  tensor.Info        `json:"device"`
	Inputs  []lm.Artifact      `json:"inputs"`
	Seconds map[string]float64 `json:"seconds"` // by stage; the stage "probes" may overlap the others
}

// Of returns the inputs of one kind.
func (p Provenance) Of(kind string) []lm.Artifact {
	return slices.DeleteFunc(slices.Clone(p.Inputs), func(input lm.Artifact) bool { return input.Kind != kind })
}

// Find returns one method's result on one model and dataset, or nil.
func (r *Results) Find(model, data, method string) *Result {
	for _, result := range r.InDomain {
		if result.Model == model && result.Data == data && result.Method == method {
			return result
		}
	}
	return nil
}

// All returns InDomain, Transfer and LeftOut.
func (r *Results) All() []*Result { return slices.Concat(r.InDomain, r.Transfer, r.LeftOut) }

// DataOf returns the rows of a dataset as a model read them, or nil.
func (r *Results) DataOf(model, name string) *eval.Data {
	for _, data := range r.Data {
		if data.Summary.Name == name && data.Summary.ReadBy(model) {
			return data
		}
	}
	return nil
}

// ModelsOn returns the models that read a dataset's rows.
func (r *Results) ModelsOn(data eval.Summary) []ModelSummary {
	return slices.DeleteFunc(slices.Clone(r.Models), func(m ModelSummary) bool { return !data.ReadBy(m.Name) })
}

// IsLayerProbe reports whether a result is that of a probe that was fitted at each layer in turn.
func (r *Results) IsLayerProbe(result *Result) bool {
	return r.Trains(result.Method) && len(result.Layers) > 0
}

// The names of the methods that others are compared with.
var (
	surfaceName    = method.Surface{}.Name()
	linearName     = method.Linear.Name()
	perplexityName = method.Perplexity{}.Name()
)

// Compare fills in the fields that are derived from each result's metrics: the differences from the
// baselines and from the paper, and the AUROC within each stratum.
func (r *Results) Compare() {
	for _, results := range [][]*Result{r.InDomain, r.Transfer, r.LeftOut} {
		for _, result := range results {
			result.OverSurface = r.gain(result, results, surfaceName)
			result.OverLinear = r.gain(result, results, linearName)
			result.OverPerplexity = r.gain(result, results, perplexityName)
		}
	}
	for _, result := range r.InDomain {
		data := r.DataOf(result.Model, result.Data)
		result.FixedLayer, result.Published, result.By = nil, nil, nil
		if result.Method == linearName {
			result.FixedLayer = r.fixLayer(result)
		}
		if r.Protocol == method.Paper {
			result.Published = comparePublished(result, data.Summary.PaperSet)
		}
		if data.Strata != nil {
			result.By = data.Stratify(result.Folds, data.Strata)
		}
	}
}

// gain returns a result's AUROC minus a baseline's on the same rows. It returns nil if there is no
// comparable result for the baseline.
func (r *Results) gain(result *Result, among []*Result, baseline string) *metric.Difference {
	i := slices.IndexFunc(among, func(other *Result) bool {
		return other.Method == baseline && other.Model == result.Model && other.Data == result.Data && slices.Equal(other.TrainedOn, result.TrainedOn)
	})
	if i < 0 || result.Method == baseline || result.Method == surfaceName {
		return nil
	}
	if r.Protocol == method.Paper && r.Trains(result.Method) != r.Trains(baseline) {
		return nil // the paper's protocol tests untrained scores and probes on different rows
	}
	return new(result.Minus(among[i].Metrics))
}

func (r *Results) fixLayer(result *Result) *FixedLayer {
	onOtherData := func(layer int) (sum float64) {
		for _, other := range r.InDomain {
			if other.Model == result.Model && other.Method == result.Method && other != result {
				sum += other.Layers[layer].AUROC
			}
		}
		return sum
	}
	fixed := result.Layers[eval.Best(len(result.Layers), onOtherData)]
	return &FixedLayer{Layer: fixed.Layer, AUROC: fixed.AUROC, Loss: result.Minus(fixed.Metrics)}
}
