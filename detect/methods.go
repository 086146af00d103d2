package detect

import (
	"slices"

	"github.com/midlayer/midlayer/detect/probe"
)

// Method is a way to score rows.
type Method string

// The methods. docs/detect.md defines them.
const (
	Linear              Method = "linear"
	MLP                 Method = "mlp"
	MassMean            Method = "mass_mean"
	LinearMean          Method = "linear_mean"
	MLPMean             Method = "mlp_mean"
	Trained             Method = "detector" // what Training fits
	Lookback            Method = "lookback"
	AttentionEntropy    Method = "attention_entropy"
	Perplexity          Method = "perplexity"
	TokenEntropy        Method = "token_entropy"
	PTrue               Method = "p_true"
	Inside              Method = "inside"
	EigenScore          Method = "eigenscore"
	ConsistencyExact    Method = "consistency_exact"
	ConsistencySemantic Method = "consistency_semantic"
	Surface             Method = "surface"
)

// Methods lists every method, in the order of a table.
func Methods() []Method {
	return []Method{
		Linear, MLP, MassMean, LinearMean, MLPMean, Trained, Lookback, AttentionEntropy, Perplexity, TokenEntropy, PTrue,
		Inside, EigenScore, ConsistencyExact, ConsistencySemantic, Surface,
	}
}

// PaperMethods lists those of the paper.
func PaperMethods() []Method {
	return []Method{Linear, MLP, AttentionEntropy, Inside, ConsistencyExact, ConsistencySemantic}
}

func (m Method) is(methods ...Method) bool { return slices.Contains(methods, m) }

// Samples reports whether a method draws answers from the model, which is slow.
func (m Method) Samples() bool {
	return m.is(Inside, EigenScore, ConsistencyExact, ConsistencySemantic)
}

// IsProbe reports whether a method is trained on the states of each layer in turn.
func (m Method) IsProbe() bool { return m.is(Linear, MLP, MassMean, LinearMean, MLPMean) }

// Trains reports whether a method fits anything.
func (m Method) Trains() bool { return m.IsProbe() || m.is(Trained, Lookback, Surface) }

// readsStates reports whether a method works on what one pass over a row gives.
func (m Method) readsStates() bool { return !m.Samples() && !m.is(PTrue, Surface) }

func (m Method) needsPrompt() bool { return m.Samples() || m == Lookback }

func (m Method) learner(protocol Protocol) probe.Learner {
	switch {
	case m.is(MLP, MLPMean):
		return probe.Network{Hidden: []int{256, 64}, Standardise: protocol != Paper}
	case m.is(Linear, LinearMean) && protocol == Paper:
		return probe.Network{}
	case m == MassMean:
		return probe.MassMean{}
	case m.Trains():
		return probe.Logistic{}
	}
	return probe.Identity{}
}

// Protocol says how rows are split and where choices are made.
type Protocol string

const (
	// Audited drops duplicates, cross-validates by group, and makes every choice inside the training part.
	Audited Protocol = "audited"
	// Paper keeps the paper's splits, and chooses layers and thresholds on the test rows. It is optimistic.
	Paper Protocol = "paper"
)

// Settings are the choices that shape a study's figures.
type Settings struct {
	Protocol Protocol `json:"protocol"` // empty means Audited
	Methods  []Method `json:"methods"`  // Surface runs whether listed or not
	Seed     uint64   `json:"seed"`
}

func (s Settings) wants(methods ...Method) bool {
	return slices.ContainsFunc(methods, func(m Method) bool { return slices.Contains(s.Methods, m) })
}

// complete spells out the defaults, and puts the methods in order.
func (s Settings) complete() Settings {
	methods := slices.DeleteFunc(Methods(), func(m Method) bool { return m != Surface && !s.wants(m) })
	if s.Protocol == "" {
		s.Protocol = Audited
	}
	return Settings{s.Protocol, methods, s.Seed}
}
