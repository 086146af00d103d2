package report

import (
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/detect"
)

// transferTables has a matrix for each trained method of a model, then each dataset left out in turn.
func transferTables(results *detect.Results, model string) (tables []table) {
	var names []string
	for _, data := range results.Data {
		if data.Serves(model) {
			names = append(names, data.Name)
		}
	}
	leftOut := table{
		Title:  model + ": AUROC on each dataset after training on all others",
		Header: []string{"method", "left out", "layer", "AUROC", "95% interval", "over surface", "over linear"},
	}
	for _, method := range results.Methods {
		others := func(cell *detect.Cell) bool { return cell.Model != model || cell.Method != method }
		if cells := slices.DeleteFunc(slices.Clone(results.Transfer), others); len(cells) > 0 {
			tables = append(tables, transferMatrix(results, cells, names))
		}
		cells, mean := slices.DeleteFunc(slices.Clone(results.LeftOut), others), 0.0
		for _, cell := range cells {
			mean += cell.AUROC / float64(len(cells))
			leftOut.Rows = append(leftOut.Rows, []string{
				string(method), cell.Data, layerName(cell.Layer), figure(cell.AUROC), interval(cell.Interval), difference(cell.OverSurface), difference(cell.OverLinear),
			})
		}
		if len(cells) > 1 {
			leftOut.Rows = append(leftOut.Rows, []string{string(method), "(mean)", "", figure(mean), "", "", ""})
		}
	}
	if leftOut.Rows != nil {
		tables = append(tables, leftOut)
	}
	return tables
}

// transferMatrix lays out the cells of one model and method.
func transferMatrix(results *detect.Results, cells []*detect.Cell, names []string) table {
	model, method := cells[0].Model, cells[0].Method
	t := table{Title: fmt.Sprintf("%s: AUROC of %s from one dataset to another", model, method), Header: append([]string{"trained on"}, names...)}
	for _, from := range names {
		row := make([]string, len(names))
		row[slices.Index(names, from)] = "(" + figure(results.Cell(model, from, method).AUROC) + ")"
		for _, cell := range cells {
			if cell.TrainedOn[0] == from {
				row[slices.Index(names, cell.Data)] = figure(cell.AUROC)
			}
		}
		t.Rows = append(t.Rows, append([]string{from}, row...))
	}
	return t
}
