package detect

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/geometry"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/tensor/dense"
	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer"
)

// Detector turns what one model does on reading an answer into a risk. [Training] makes one, and
// many goroutines may use it at once.
type Detector struct {
	// Model and Forms are its fingerprint: it refuses any other model, and rows of any other form.
	Model Input          `json:"model"`
	Forms []dataset.Form `json:"forms"`

	Layer int `json:"layer"`
	Width int `json:"width"` // of the layer
	Recipe
	Calibration probe.Calibration `json:"calibration"`
	// Threshold is the probe's score above which a row is called hallucinated. It was set so that
	// the share FalseAlarms of truthful rows lies above it.
	Threshold   float64 `json:"threshold"`
	FalseAlarms float64 `json:"false_alarms"`
	// Reach is the distance from the training rows within which 99 of 100 held-out ones lay.
	Reach float64 `json:"reach"`

	Data    DataSummary `json:"data"`
	HeldOut HeldOut     `json:"held_out"`

	probe   *probe.Probe
	centres dense.Matrix // of the standardised training states
}

// HeldOut describes detectors that were chosen, fitted and calibrated without the rows that they
// were tested on.
type HeldOut struct {
	AUROC            float64           `json:"auroc"`
	Interval         [2]float64        `json:"auroc_ci"`
	SurfaceAUROC     float64           `json:"surface_auroc"`
	SurfaceInterval  [2]float64        `json:"surface_auroc_ci"`
	OverSurface      metric.Difference `json:"over_surface"`
	CalibrationError float64           `json:"calibration_error"`
	Brier            float64           `json:"brier"`
	BaseBrier        float64           `json:"base_rate_brier"`
	FalseAlarms      metric.Rate       `json:"false_alarms"` // among truthful rows
	Caught           metric.Rate       `json:"caught"`       // among hallucinated ones
}

// The verdicts.
const (
	Hallucinated = "hallucinated" // above the detector's threshold
	Uncertain    = "uncertain"    // below it, but more likely false than true
	Truthful     = "truthful"
)

// Score is a detector's view of one answer.
type Score struct {
	Risk    float64 `json:"risk"` // the probability that the answer is hallucinated
	Verdict string  `json:"verdict"`
	// Distance is that from the training rows, in units of the detector's Reach. Past 1 the row is
	// Unfamiliar, and its risk may mean little.
	Distance   float64 `json:"distance"`
	Unfamiliar bool    `json:"unfamiliar"`
	// If the detector pools the mean, the log-odds of Risk are Base plus the tokens' contributions.
	Base   *float64       `json:"base,omitempty"`
	Tokens []Contribution `json:"tokens,omitempty"`
}

// Contribution is one token's part of the log-odds.
type Contribution struct {
	Start int     `json:"start"` // in bytes of the answer
	End   int     `json:"end"`
	Value float64 `json:"contribution"`
}

// Accepts refuses a row of a form that the detector was not trained on.
func (d *Detector) Accepts(row dataset.Row) error {
	if slices.Contains(d.Forms, row.Form()) {
		return nil
	}
	fields := map[dataset.Form]string{dataset.Plain: "prompt and answer", dataset.Chat: "a question or messages", dataset.Statement: "a statement"}
	trained := fields[d.Forms[0]]
	for _, form := range d.Forms[1:] {
		trained += ", and with " + fields[form]
	}
	return fmt.Errorf("the row has %s, but the detector was trained on rows with %s; the model reads those differently", fields[row.Form()], trained)
}

// Hooks asks for what Judge needs. Unless that includes confidence, no block past Layer runs.
func (d *Detector) Hooks() transformer.Hooks {
	hook := transformer.HiddenHook{Layers: []int{d.Layer}}
	if d.Pool == PoolMean {
		hook.Pool = transformer.EveryToken
	}
	return transformer.Hooks{Hidden: []transformer.HiddenHook{hook}, LogProbs: d.Confidence}
}

// Judge scores an answer by what Hooks captured of it. Given the offsets of its tokens, a detector
// that pools the mean also says what each contributes.
func (d *Detector) Judge(capture transformer.Capture, answer string, offsets []tokenizer.Span) (Score, error) {
	states := capture.Hidden[0][0]
	tokens, pooled := dense.From(len(states)/d.Width, d.Width, states), dense.New(1, d.Width)
	for i := range tokens.Rows {
		dense.AddScaled(pooled.Data, tokens.Row(i), 1/float32(tokens.Rows))
	}
	gate := polarity(answer)
	x := d.input(pooled, dense.From(1, confidenceCues, confidence(capture)), dense.From(1, 1, []float32{gate}))
	raw := d.probe.Score(x, []int{0})[0]
	_, distances := geometry.Nearest(d.probe.Standardised(x, []int{0}, d.Width), d.centres)
	score := Score{Risk: d.Calibration.Risk(raw), Verdict: Truthful, Distance: distances[0] / d.Reach}
	switch {
	case d.Confidence && len(capture.LogProbs) == 0:
		return Score{}, errors.New("the statement is a single token, of which the model predicts nothing")
	case math.IsNaN((raw + score.Distance) * 0):
		return Score{}, transformer.ErrNotFinite
	case raw > d.Threshold:
		score.Verdict = Hallucinated
	case score.Risk > 0.5:
		score.Verdict = Uncertain
	}
	if score.Unfamiliar = score.Distance > 1; d.Pool != PoolMean || len(offsets) != tokens.Rows {
		return score, nil
	}
	direction, base := d.probe.Direction(d.Width, gate), d.Calibration.Slope*raw+d.Calibration.Intercept
	for i, offset := range offsets {
		value := d.Calibration.Slope * float64(dense.Dot(direction, d.probe.Standardised(tokens, []int{i}, d.Width).Data)) / float64(tokens.Rows)
		score.Tokens, base = append(score.Tokens, Contribution{offset.Start, offset.End, value}), base-value
	}
	score.Base = &base
	return score, nil
}
