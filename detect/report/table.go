// Package report presents a study's results: as text for a terminal, as one self-contained web page,
// and as a folder of files for other programs. [Verify] checks such a folder.
package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/metric"
)

// table is text in rows under a header.
type table struct {
	Title  string
	Header []string
	Rows   [][]string
}

// methodTable has a row for each method of one model on one dataset, and no empty column.
func methodTable(cells []*detect.Cell) table {
	t := table{Header: []string{"method", "layer", "AUROC", "95% interval", "AUPRC", "accuracy", "F1", "over surface", "paper", "less paper", "note"}}
	for _, cell := range cells {
		paper, less := "", ""
		if p := cell.Published; p != nil {
			paper, less = figure(p.AUROC), fmt.Sprintf("%+.3f", p.Difference.AUROC)
			if p.Model == "" {
				t.Header[8] = "paper (7–8B mean)"
			}
		}
		t.Rows = append(t.Rows, []string{
			string(cell.Method), layerName(cell.Layer), figure(cell.AUROC), interval(cell.Interval),
			figure(cell.AUPRC), figure(cell.Accuracy), figure(cell.F1), difference(cell.OverSurface), paper, less, cell.Note,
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

// layerTable has a row for each layer, with the probes side by side and a bar for the first.
func layerTable(probes []*detect.Cell) table {
	t := table{Title: "AUROC by layer", Header: []string{"layer"}}
	for _, cell := range probes {
		t.Header = append(t.Header, string(cell.Method))
	}
	for layer, figures := range probes[0].Layers {
		row := []string{strconv.Itoa(layer)}
		for _, cell := range probes {
			row = append(row, figure(cell.Layers[layer].AUROC))
		}
		bar := strings.Repeat("#", max(0, int(80*(figures.AUROC-0.5)+0.5)))
		if layer == *probes[0].Layer {
			bar += " <- chosen"
		}
		t.Rows = append(t.Rows, append(row, bar))
	}
	return t
}

func figure(value float64) string { return fmt.Sprintf("%.3f", value) }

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

func protocolName(results *detect.Results) string {
	if results.Optimistic {
		return "the paper's protocol (optimistic)"
	}
	return "audited protocol"
}

func rowsName(data detect.DataSummary) string {
	if data.Judged > 0 {
		return fmt.Sprintf("%d rows with automatic labels", data.Rows)
	}
	return fmt.Sprintf("%d rows", data.Rows)
}

func modelName(m detect.ModelSummary) string {
	traits := "unquantized"
	if m.Quant == "nf4" {
		traits = "NF4"
	}
	if m.Random {
		traits += ", invented weights"
	}
	return fmt.Sprintf("%s (%s)", m.Name, traits)
}

// cellsOf returns the cells of one model on one dataset, and those of them that are probes.
func cellsOf(results *detect.Results, model, data string) (all, probes []*detect.Cell) {
	for _, method := range results.Methods {
		if cell := results.Cell(model, data, method); cell != nil {
			if all = append(all, cell); method.IsProbe() {
				probes = append(probes, cell)
			}
		}
	}
	return all, probes
}
