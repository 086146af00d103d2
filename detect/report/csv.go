package report

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/midlayer/midlayer/detect"
)

// The writers below leave errors to csv.Writer, which keeps the first for finish.

func finish(w *csv.Writer) error {
	w.Flush()
	return w.Error()
}

// validText replaces what is not UTF-8, as in an old file's name, the way JSON does.
func validText(text string) string { return string([]rune(text)) }

// inert keeps a spreadsheet from running users' text as a formula. A reader gets back just what it returns.
func inert(text string) string {
	for text = validText(text); strings.Contains(text, "\r\n"); {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

func number(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }

// writeFigures has a line for each cell, for each of its layers, and for each test on another dataset.
func writeFigures(out io.Writer, results *detect.Results) error {
	w := csv.NewWriter(out)
	w.Write([]string{"model", "data", "method", "protocol", "scope", "layer", "auroc", "auroc_low", "auroc_high", "auroc_std", "auprc", "accuracy", "f1", "trained_on"})
	protocol := string(results.Protocol) // not protocolName, whose words may change
	if results.Optimistic {
		protocol += " (optimistic)"
	}
	write := func(cell *detect.Cell, scope string, layer *int, f detect.Figures) {
		line := []string{inert(cell.Model), inert(cell.Data), string(cell.Method), protocol, scope, layerName(layer)}
		for _, value := range []float64{f.AUROC, f.Interval[0], f.Interval[1], f.Deviation, f.AUPRC, f.Accuracy, f.F1} {
			line = append(line, number(value))
		}
		w.Write(append(line, inert(strings.Join(cell.TrainedOn, " | "))))
	}
	for _, cell := range results.Cells {
		write(cell, "chosen", cell.Layer, cell.Figures)
	}
	for _, cell := range results.Cells {
		for _, layer := range cell.Layers {
			write(cell, "layer", &layer.Layer, layer.Figures)
		}
	}
	for _, cell := range results.Transfer {
		write(cell, "transfer", cell.Layer, cell.Figures)
	}
	for _, cell := range results.LeftOut {
		write(cell, "leave_one_out", cell.Layer, cell.Figures)
	}
	return finish(w)
}

var (
	rowHeader    = []string{"row", "line", "id", "group", "hallucinated"}
	splitsHeader = slices.Concat([]string{"data", "split", "part"}, rowHeader, []string{"digest", "answered_by"})
)

func rowCells(data *detect.Data, row int) []string {
	source, label := data.Set.Rows[row], "0"
	if data.Hallucinated[row] {
		label = "1"
	}
	return []string{strconv.Itoa(row), strconv.Itoa(source.Line), inert(source.ID), strconv.Itoa(data.Groups[row]), label}
}

// writeScores has a line for each tested row of each cell.
func writeScores(out io.Writer, results *detect.Results) error {
	w := csv.NewWriter(out)
	w.Write(slices.Concat([]string{"model", "data", "method", "split"}, rowHeader, []string{"score", "threshold"}))
	for _, cell := range results.Cells {
		data := results.DataOf(cell)
		for s, test := range cell.Tests {
			for i, row := range test.Rows {
				w.Write(slices.Concat([]string{inert(cell.Model), inert(cell.Data), string(cell.Method), strconv.Itoa(s)},
					rowCells(data, row), []string{number(test.Scores[i]), number(test.Threshold)}))
			}
		}
	}
	return finish(w)
}

// writeSplits has a line for each row of each split.
func writeSplits(out io.Writer, results *detect.Results) error {
	w := csv.NewWriter(out)
	w.Write(splitsHeader)
	for _, data := range results.Prepared {
		for s, split := range data.Splits {
			parts := slices.Repeat([]string{"validation"}, len(data.Set.Rows))
			for part, rows := range map[string][]int{"train": split.Train, "test": split.Test} {
				for _, row := range rows {
					parts[row] = part
				}
			}
			for row, part := range parts {
				w.Write(slices.Concat([]string{inert(data.Set.Name), strconv.Itoa(s), part}, rowCells(data, row), []string{data.Digests[row], inert(data.Summary.Model)}))
			}
		}
	}
	return finish(w)
}
