package detect

import (
	"cmp"
	"context"
	"slices"

	"github.com/midlayer/midlayer/tensor/dense"
)

// assemble adds the cheap methods, then compares cells with each other and with the paper.
func (r *run) assemble(ctx context.Context, models []*model) (*Results, error) {
	results := &Results{Format: Format, Settings: r.Settings, Optimistic: r.Protocol == Paper, Prepared: r.Data}
	results.Protocol = cmp.Or(r.Protocol, Audited)
	results.Methods = slices.DeleteFunc(Methods(), func(m Method) bool { return m != Surface && !r.wants(m) })

	surfaces := map[*Data]*Cell{}
	for _, data := range r.Data {
		var err error
		if surfaces[data], err = r.evaluate(ctx, &evaluation{data: data, method: Surface, features: []dense.Matrix{data.surface}}); err != nil {
			return nil, err
		}
		results.Data = append(results.Data, data.summary)
		r.provenance.Inputs = append(r.provenance.Inputs, Input{Name: data.Set.Name, SHA256: map[string]string{data.Set.Source: data.Set.SHA256}})
	}
	for _, m := range models {
		config := m.text.Config
		results.Models = append(results.Models, ModelSummary{m.Name, quantName(config), config.Blocks, config.Hidden, config.Random})
		for _, p := range m.pairings {
			if err := r.evaluateSamples(ctx, p); err != nil {
				return nil, err
			}
			for _, cell := range append(p.cells, new(*surfaces[p.data])) {
				cell.Model = m.Name
				results.Cells = append(results.Cells, cell)
			}
			if p.geometry != nil {
				results.Geometry = append(results.Geometry, p.geometry)
			}
		}
		for _, p := range m.pairings {
			for _, cell := range p.cells {
				results.relate(cell, p.data)
			}
		}
	}
	results.Findings = r.findings(results)
	r.provenance.Device = r.Backend.Info()
	results.Provenance = r.provenance
	return results, nil
}

func (r *run) evaluateSamples(ctx context.Context, p *pairing) error {
	for _, method := range Methods() {
		if p.scores[method] == nil || !r.wants(method) {
			continue
		}
		e := &evaluation{data: p.data, method: method, features: []dense.Matrix{dense.New(len(p.rows), 1)}}
		for i, score := range p.scores[method] {
			e.features[0].Data[i] = float32(score)
		}
		if method == Inside {
			e.layers = []int{p.model.text.Config.Blocks}
		}
		cell, err := r.evaluate(ctx, e)
		if err != nil {
			return err
		}
		cell.Note = "prompt only"
		p.cells = append(p.cells, cell)
	}
	return nil
}

// relate fills a cell's comparisons.
func (r *Results) relate(cell *Cell, data *Data) {
	// The paper tests untrained scores on other rows than probes, so the two cannot be paired.
	if r.Protocol != Paper || cell.Method.IsProbe() {
		cell.OverSurface = new(cell.estimate.Less(r.Cell(cell.Model, cell.Data, Surface).estimate))
	}
	if linear := r.Cell(cell.Model, cell.Data, Linear); linear != nil && cell.Method == MLP {
		cell.OverLinear = new(cell.estimate.Less(linear.estimate))
	}
	if cell.Method == Linear {
		fixed := cell.Layers[choose(len(cell.Layers), func(layer int) (sum float64) {
			for _, other := range r.Data {
				if other.Name != cell.Data {
					sum += r.Cell(cell.Model, other.Name, cell.Method).Layers[layer].AUROC
				}
			}
			return sum
		})]
		cell.FixedLayer = &FixedLayer{Layer: fixed.Layer, AUROC: fixed.AUROC, Loss: cell.estimate.Less(fixed.estimate)}
	}
	if r.Protocol == Paper {
		cell.Published = compare(cell, data.paperSet)
	}
}
