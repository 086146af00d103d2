// Package report presents results to people, as text for a terminal or as one self-contained web page.
//
// [Text] and [HTML] present a study, and [Detector] describes a detector. Text from users' files is
// escaped, so it cannot become HTML markup or a terminal control sequence.
package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/midlayer/midlayer/detect/eval"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/detect/span"
	"github.com/midlayer/midlayer/detect/study"
)

// table is text in rows under a header.
type table struct {
	Title  string
	Header []string
	Rows   [][]string
}

// methodTable returns a table with a row for each method of one model on one dataset. Empty columns are
// left out.
func methodTable(shown []*study.Result) table {
	t := table{Header: []string{"method", "layer", "AUROC", "95% interval", "AUPRC", "accuracy", "F1", "over surface", "paper", "minus paper", "note"}}
	for _, result := range shown {
		paper, gap := "", ""
		if p := result.Published; p != nil {
			paper, gap = decimal(p.AUROC), fmt.Sprintf("%+.3f", p.Difference.AUROC)
			if p.Model == "" {
				t.Header[8] = "paper (7–8B mean)"
			}
		}
		t.Rows = append(t.Rows, []string{
			result.Method, layerName(result.Layer), decimal(result.AUROC), interval(result.Interval),
			decimal(result.AUPRC), decimal(result.Accuracy), decimal(result.F1), difference(result.OverSurface), paper, gap, result.Note,
		})
	}
	for column := len(t.Header) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(t.Rows, func(row []string) bool { return row[column] != "" }) {
			t.Header = slices.Delete(t.Header, column, column+1)
			for i, row := range t.Rows {
				t.Rows[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	return t
}

// layerTable returns a table with a row for each layer and a column for each probe. A bar shows the
// first probe's AUROC.
func layerTable(probes []*study.Result) table {
	t := table{Title: "AUROC by layer", Header: []string{"layer"}}
	for _, result := range probes {
		t.Header = append(t.Header, result.Method)
	}
	for _, layer := range layersOf(probes) {
		cells, bar := make([]string, len(probes)), ""
		for column, result := range probes {
			i := slices.IndexFunc(result.Layers, func(l eval.LayerResult) bool { return l.Layer == layer })
			if i < 0 {
				continue
			}
			auroc := result.Layers[i].AUROC
			cells[column] = decimal(auroc)
			if column == 0 {
				bar = strings.Repeat("#", max(0, int(80*(auroc-0.5)+0.5)))
			}
		}
		if layer == *probes[0].Layer {
			bar += " <- chosen"
		}
		t.Rows = append(t.Rows, slices.Concat([]string{strconv.Itoa(layer)}, cells, []string{bar}))
	}
	return t
}

// layersOf returns, in order, every layer that any of the probes read. Probes need not read the same layers.
func layersOf(probes []*study.Result) []int {
	var layers []int
	for _, result := range probes {
		for _, layer := range result.Layers {
			layers = append(layers, layer.Layer)
		}
	}
	slices.Sort(layers)
	return slices.Compact(layers)
}

// spanTable returns a table of the answer-level, sentence-level and character-level metrics. It is
// empty if m is nil.
func spanTable(m *span.Metrics) table {
	if m == nil {
		return table{}
	}
	t := table{Title: "Finding the unsupported parts", Header: []string{"unit", "count", "unsupported", "AUROC", "precision", "recall", "F1", "false-positive rate"}}
	for i, level := range []span.Figures{m.Answers, m.Sentences, m.Spans} {
		auroc := ""
		if level.AUROC > 0 {
			auroc = decimal(level.AUROC)
		}
		if level.Count > 0 {
			t.Rows = append(t.Rows, append(counts([]string{"answers", "sentences", "characters"}[i], level.Count, level.Unsupported),
				auroc, decimal(level.Precision), decimal(level.Recall), decimal(level.F1), decimal(level.FalsePositiveRate)))
		}
	}
	return t
}

// strataTable returns a table with a row for each stratum and a column for each method. It is empty if there
// are no strata.
func strataTable(columns []string, results []*study.Result) table {
	if len(results[0].By) == 0 {
		return table{}
	}
	name := strings.Join(columns, " / ")
	t := table{Title: "AUROC within each " + name, Header: []string{name, "rows"}}
	byValue, mean := map[string][]string{}, []string{"(mean)", ""}
	for i, result := range results {
		t.Header = append(t.Header, result.Method)
		sum := 0.0
		for _, s := range result.By {
			if byValue[s.Value] == nil {
				byValue[s.Value] = append([]string{s.Value, strconv.Itoa(s.Rows)}, make([]string, len(results))...)
			}
			byValue[s.Value][2+i] = decimal(s.AUROC)
			sum += s.AUROC
		}
		mean = append(mean, decimal(sum/float64(max(len(result.By), 1))))
	}
	for _, value := range slices.Sorted(maps.Keys(byValue)) {
		t.Rows = append(t.Rows, byValue[value])
	}
	t.Rows = append(t.Rows, mean)
	return t
}

func decimal(value float64) string { return fmt.Sprintf("%.3f", value) }

func interval(ends [2]float64) string { return fmt.Sprintf("%.3f to %.3f", ends[0], ends[1]) }

func difference(d *metric.Difference) string {
	if d == nil {
		return ""
	}
	return d.String()
}

func layerName(layer *int) string {
	if layer == nil {
		return ""
	}
	return strconv.Itoa(*layer)
}

func protocolName(results *study.Results) string {
	if results.Optimistic {
		return "the paper's protocol (optimistic)"
	}
	return "audited protocol"
}

func rowsName(data eval.Summary) string {
	if data.Judged > 0 {
		return fmt.Sprintf("%d rows with automatic labels", data.Rows)
	}
	return fmt.Sprintf("%d rows", data.Rows)
}

func modelName(m study.ModelSummary) string {
	traits := "unquantized"
	if m.Quant == "nf4" {
		traits = "NF4"
	}
	if m.Int8 {
		traits += ", int8"
	}
	if m.Random {
		traits += ", random weights"
	}
	return fmt.Sprintf("%s (%s)", m.Name, traits)
}

// resultsOf returns the results of one model on one dataset, and the subset that come from per-layer
// probes.
func resultsOf(results *study.Results, model, data string) (all, probes []*study.Result) {
	for _, method := range results.Methods {
		if result := results.Find(model, data, method); result != nil {
			all = append(all, result)
			if results.IsLayerProbe(result) {
				probes = append(probes, result)
			}
		}
	}
	return all, probes
}
