package detect

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/eval"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/span"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
)

// Detector is a classifier on one model's hidden states. Many goroutines may use it at once.
type Detector struct {
	// Model and Forms record the model and the row forms that the detector was trained on. It refuses any
	// other model, and rows of any other form.
	Model lm.Artifact    `json:"model"`
	Forms []dataset.Form `json:"forms"`
	// Precision is the arithmetic that the NF4 matmuls used when the detector was trained.
	Precision tensor.Precision `json:"precision,omitempty"`

	Layer int `json:"layer"` // the deepest layer that the detector reads
	Width int `json:"width"` // the size of the model's hidden states
	// FalsePositiveRate is the share of truthful answers that the detector's threshold is set to flag.
	FalsePositiveRate float64 `json:"false_alarms"`

	Data    eval.Summary `json:"data"` // the training rows
	HeldOut HeldOut      `json:"held_out"`
	Card    Card         `json:"card,omitzero"`

	head    head
	builtin bool
}

// ScoringPrecision is the CPU arithmetic to score in. A trained detector keeps that of its training. The
// built-in ones take the faster int8, in which their risks were measured to be the same; see docs/cpu.md.
func (d *Detector) ScoringPrecision() tensor.Precision {
	if d.builtin || d.Precision == tensor.Int8 {
		return tensor.Int8
	}
	return tensor.Int16
}

// head is a detector's classifier. Each kind of head has a source file of its own.
type head interface {
	// kind is the name of this kind of head in a saved detector.
	kind() string
	describe() string
	needsContext() bool
	// thresholdRisk is the risk above which an answer is flagged.
	thresholdRisk() float64
	withFalsePositiveRate(rate float64) (head, error)
	// encode tokenizes a row, and score runs the model on the tokenized rows.
	encode(s *Scorer, row dataset.Row) (Encoded, error)
	score(ctx context.Context, s *Scorer, rows []Encoded) ([]Score, error)
	// save returns what a saved detector stores of the head: settings that encode as a JSON object, and
	// weights.
	save() (settings any, weights map[string]safetensors.Tensor)
}

// HeldOut holds a detector's cross-validated metrics. In each fold, model selection, fitting and
// calibration were all repeated without that fold's test rows.
type HeldOut struct {
	AUROC            float64           `json:"auroc"`
	Interval         [2]float64        `json:"auroc_ci"`
	SurfaceAUROC     float64           `json:"surface_auroc"`
	SurfaceInterval  [2]float64        `json:"surface_auroc_ci"`
	OverSurface      metric.Difference `json:"over_surface"`
	CalibrationError float64           `json:"calibration_error"`
	Brier            float64           `json:"brier"`
	BaseBrier        float64           `json:"base_rate_brier"`
	// FalsePositiveRate and Recall count the rows that scored above the threshold.
	FalsePositiveRate metric.Rate `json:"false_alarms"`
	Recall            metric.Rate `json:"caught"`
	// VerdictFalsePositiveRate and VerdictRecall count the rows whose verdict was Hallucinated. Detectors
	// of format 1 lack both fields.
	VerdictFalsePositiveRate *metric.Rate `json:"verdict_false_positive_rate,omitempty"`
	VerdictRecall            *metric.Rate `json:"verdict_recall,omitempty"`
	// Spans holds the sentence-level and span-level metrics of a detector that flags spans.
	Spans *span.Metrics `json:"spans,omitempty"`
	// ByFile is the AUROC within each training file, if there were several files.
	ByFile []eval.Stratum `json:"by_file,omitempty"`
}

// Card says what a detector is for, like a model card. Its author fills it in before saving.
type Card struct {
	Name    string   `json:"name,omitempty"`
	Purpose string   `json:"purpose,omitempty"`
	Sources []string `json:"sources,omitempty"` // the sources of the training rows, each with its licence
	Results []string `json:"results,omitempty"` // results on rows other than the training rows
	Limits  []string `json:"limits,omitempty"`

	// The remaining fields change how rows are scored.

	// NeedsContext refuses rows that have no context. Training sets it if every row had one.
	NeedsContext bool `json:"needs_context,omitempty"`
	// NoContext refuses rows that have a context. It is for detectors that judge facts from the model's
	// own knowledge, and so would not check the answer against the context.
	NoContext bool `json:"no_context,omitempty"`
	// EnglishOnly counts text in any other language as unfamiliar.
	EnglishOnly bool `json:"english_only,omitempty"`
	// BySentence makes a pooled detector score each sentence of an answer separately.
	BySentence bool `json:"by_sentence,omitempty"`
}

// Describe says in a sentence what the detector reads.
func (d *Detector) Describe() string { return d.head.describe() }

// ThresholdRisk is the risk above which the detector flags an answer.
func (d *Detector) ThresholdRisk() float64 { return d.head.thresholdRisk() }

// WithFalsePositiveRate returns a copy of the detector whose threshold flags the given share of
// truthful answers.
func (d *Detector) WithFalsePositiveRate(rate float64) (*Detector, error) {
	if err := checkRate(rate); err != nil {
		return nil, err
	}
	moved := *d
	moved.FalsePositiveRate = rate
	var err error
	if moved.head, err = d.head.withFalsePositiveRate(rate); err != nil {
		return nil, err
	}
	return &moved, nil
}

func checkRate(rate float64) error {
	if !(rate > 0 && rate < 1) {
		return fmt.Errorf("the false-positive rate must lie between 0 and 1, not at %g", rate)
	}
	return nil
}

// truthfulRowsFor is the fewest truthful rows from which a threshold for a false-positive rate can be set.
func truthfulRowsFor(rate float64) int { return int(min(math.Ceil(1/rate-1-1e-9), math.MaxInt32)) }

// These errors mean that a row needs a different detector: ErrNeedsContext for a row without a context,
// and ErrHasContext for a row with one.
var (
	ErrNeedsContext = errors.New(`the row has no context to check the answer against; the built-in detector "facts" judges an answer without one`)
	ErrHasContext   = errors.New(`the row has a context, which this detector does not check answers against; the built-in detector "grounded" does`)
)

// minPassageWords is the fewest words that a prompt or a message must have to count as holding a
// passage. A bare question, or a system prompt such as "You are a helpful assistant", is shorter.
const minPassageWords = 30

// hasPassage reports whether a row has something to check its answer against. The assistant's own
// earlier turns do not count as evidence.
func hasPassage(row dataset.Row) bool {
	long := func(text string) bool { return len(strings.Fields(text)) >= minPassageWords }
	return row.Context != "" || long(row.Prompt) ||
		slices.ContainsFunc(row.Messages, func(m dataset.Message) bool { return m.Role != "assistant" && long(m.Content) })
}

// checkContext refuses a row that lacks a context which the card requires, or has one which the card
// forbids.
func (c Card) checkContext(row dataset.Row) error {
	switch {
	case c.NoContext && row.Context != "":
		return ErrHasContext
	case c.NeedsContext && !hasPassage(row):
		return ErrNeedsContext
	}
	return nil
}

// Accepts returns an error unless the row has one of the forms that the detector was trained on.
func (d *Detector) Accepts(row dataset.Row) error {
	// A detector that needs a context puts every row into one prompt format of its own, so any form will do.
	if d.head.needsContext() || slices.Contains(d.Forms, row.Form()) {
		return nil
	}
	fields := map[dataset.Form]string{dataset.Plain: "prompt and answer", dataset.Chat: "a question or messages", dataset.Statement: "a statement"}
	trained := fields[d.Forms[0]]
	for _, form := range d.Forms[1:] {
		trained += ", and with " + fields[form]
	}
	return fmt.Errorf("the row has %s, but the detector was trained on rows with %s; the model reads those differently", fields[row.Form()], trained)
}
