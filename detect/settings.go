package detect

import (
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor/dense"
)

// Protocol says how rows are split and where choices are made.
type Protocol string

const (
	// Audited drops duplicates, cross-validates by group, and makes every choice inside the training part.
	Audited Protocol = "audited"
	// Paper keeps the paper's splits, and chooses layers and thresholds on the test rows. It is optimistic.
	Paper Protocol = "paper"
)

// Method is a way to score rows.
type Method string

// The methods. docs/detect.md defines them.
const (
	Linear              Method = "linear"
	MLP                 Method = "mlp"
	AttentionEntropy    Method = "attention_entropy"
	Inside              Method = "inside"
	ConsistencyExact    Method = "consistency_exact"
	ConsistencySemantic Method = "consistency_semantic"
	Surface             Method = "surface"
)

// Methods lists every method, in the order of a table.
func Methods() []Method {
	return []Method{Linear, MLP, AttentionEntropy, Inside, ConsistencyExact, ConsistencySemantic, Surface}
}

// Samples reports whether a method draws answers from the model, which is slow.
func (m Method) Samples() bool {
	return m == Inside || m == ConsistencyExact || m == ConsistencySemantic
}

// IsProbe reports whether a method trains on hidden states.
func (m Method) IsProbe() bool { return m == Linear || m == MLP }

// Settings are the choices that shape a study's figures.
type Settings struct {
	Protocol Protocol `json:"protocol"` // empty means Audited
	Methods  []Method `json:"methods"`  // Surface runs whether listed or not
	Seed     uint64   `json:"seed"`
}

func (s Settings) wants(methods ...Method) bool {
	return slices.ContainsFunc(methods, func(m Method) bool { return slices.Contains(s.Methods, m) })
}

// Data is a dataset made ready for a study.
type Data struct {
	Set          dataset.Set // the rows in use
	Hallucinated []bool
	Groups       []int
	Splits       []split.Split

	protocol Protocol
	summary  DataSummary
	surface  dense.Matrix // [rows, cues]
	paperSet string       // if these are the paper's own rows of that set
	findings []Finding
}

// Prepare checks a set's labels, drops its duplicates if the protocol does, draws at most limit rows
// if limit is positive, and splits them.
func (s Settings) Prepare(set dataset.Set, limit int) (*Data, error) {
	if _, err := set.Labels(); err != nil {
		return nil, err
	}
	distinct, conflicts := set.Distinct()
	d := &Data{Set: set, protocol: s.Protocol}
	d.summary = DataSummary{Name: set.Name, RowsRead: len(set.Rows), Duplicates: len(set.Rows) - len(distinct.Rows)}
	if s.Protocol != Paper {
		d.Set = distinct
	}
	available := len(d.Set.Rows)
	if limit > 0 {
		d.Set = d.Set.Cap(limit, s.Seed)
	}
	d.Hallucinated, _ = d.Set.Labels()
	d.Groups = d.Set.Groups()
	var err error
	if s.Protocol == Paper {
		d.Splits, err = split.Paper(d.Hallucinated, s.Seed)
	} else {
		d.Splits, err = split.Grouped(d.Hallucinated, d.Groups, s.Seed)
	}
	if err != nil {
		if len(d.Set.Rows) < len(set.Rows) {
			return nil, fmt.Errorf("%s, of whose %d rows %d are in use after duplicates and any cap: %w", set.Source, len(set.Rows), len(d.Set.Rows), err)
		}
		return nil, fmt.Errorf("%s: %w", set.Source, err)
	}
	d.paperSet, d.surface = paperDigests[d.Set.Digest()], surfaceFeatures(d.Set)
	d.summary.Rows, d.summary.Groups = len(d.Set.Rows), slices.Max(d.Groups)+1
	for _, hallucinated := range d.Hallucinated {
		if hallucinated {
			d.summary.Hallucinated++
		}
	}
	d.findings = d.rowFindings(available, conflicts)
	return d, nil
}
