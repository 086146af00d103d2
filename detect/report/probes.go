package report

import (
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/safetensors"
)

func finalPrefix(model, data string, method detect.Method) string {
	return validText(fmt.Sprintf("%s/%s/%s/", model, data, method))
}

// testPrefix begins the names of the probe that scored one of a cell's tests.
func testPrefix(results *detect.Results, cell *detect.Cell, test int) string {
	switch own := finalPrefix(cell.Model, cell.Data, cell.Method); {
	case slices.Contains(results.Transfer, cell):
		return finalPrefix(cell.Model, cell.TrainedOn[0], cell.Method)
	case cell.TrainedOn != nil:
		return own + "left out/"
	default:
		return fmt.Sprintf("%ssplit %d/", own, test)
	}
}

// saveProbes names each array MODEL/DATA/METHOD/ARRAY, and gives each probe's layer in the metadata.
func saveProbes(path string, results *detect.Results) error {
	tensors, metadata := map[string]safetensors.Tensor{}, map[string]string{"format": fmt.Sprint(detect.Format)}
	add := func(prefix string, test detect.Test) {
		metadata[prefix+"layer"] = layerName(test.Layer)
		if test.Pool != "" {
			metadata[prefix+"recipe"] = fmt.Sprintf("%+v", test.Recipe)
		}
		for name, tensor := range test.Probe.Tensors() {
			tensors[prefix+name] = tensor
		}
	}
	for _, cell := range slices.Concat(results.Cells, results.LeftOut) {
		if cell.Final.Probe != nil {
			add(finalPrefix(cell.Model, cell.Data, cell.Method), cell.Final)
		}
		for s := 0; s < len(cell.Tests) && cell.Method.Trains(); s++ {
			add(testPrefix(results, cell, s), cell.Tests[s])
		}
	}
	return safetensors.Save(path, tensors, metadata)
}
