package report

import (
	"slices"

	"github.com/midlayer/midlayer/detect"
)

// transferTables has a model's trained methods from each dataset to each other, then with each left out in turn.
func transferTables(results *detect.Results, model string) []table {
	var names []string
	for _, data := range results.Data {
		if data.Serves(model) {
			names = append(names, data.Name)
		}
	}
	matrix := table{Title: model + ": AUROC from one dataset to another", Header: []string{"method", "trained on"}}
	for _, name := range names {
		matrix.Header = append(matrix.Header, "on "+name)
	}
	leftOut := table{
		Title:  model + ": AUROC on each dataset after training on all others",
		Header: []string{"method", "left out", "layer", "AUROC", "95% interval", "over surface", "over linear"},
	}
	for _, method := range results.Methods {
		others := func(cell *detect.Cell) bool { return cell.Model != model || cell.Method != method }
		if cells := slices.DeleteFunc(slices.Clone(results.Transfer), others); len(cells) > 0 {
			matrix.Rows = append(matrix.Rows, transferRows(results, cells, names)...)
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
	return slices.DeleteFunc([]table{matrix, leftOut}, func(t table) bool { return t.Rows == nil })
}

// transferRows lays out the cells of one model and method.
func transferRows(results *detect.Results, cells []*detect.Cell, names []string) (rows [][]string) {
	model, method := cells[0].Model, cells[0].Method
	for _, from := range names {
		row := make([]string, len(names))
		row[slices.Index(names, from)] = "(" + figure(results.Cell(model, from, method).AUROC) + ")"
		for _, cell := range cells {
			if cell.TrainedOn[0] == from {
				row[slices.Index(names, cell.Data)] = figure(cell.AUROC)
			}
		}
		rows = append(rows, append([]string{string(method), from}, row...))
	}
	return rows
}
