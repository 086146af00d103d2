package detect

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor/dense"
)

// simulate puts linear probes on four layers of noise through a protocol. The label shifts one feature
// of layer 2. Rows come in pairs that share a prompt, and with it half of their variance.
func simulate(t *testing.T, protocol Protocol, seed uint64, shift float64) *Cell {
	const rows, width = 120, 16
	random := rand.New(rand.NewPCG(seed, 7))
	set, layers := dataset.Set{Name: "noise"}, make([]dense.Matrix, 4)
	for row, place := range random.Perm(rows) {
		set.Rows = append(set.Rows, dataset.Row{Prompt: fmt.Sprint(row / 2), Answer: fmt.Sprint(row), Label: dataset.Truthful + dataset.Label(place%2)})
	}
	study := &Study{Settings: Settings{Protocol: protocol, Seed: seed}}
	data, err := study.Prepare(set, 0)
	if err != nil {
		t.Fatal(err)
	}
	for layer := range layers {
		layers[layer] = dense.New(rows, width)
		for row := 0; row < rows; row += 2 {
			for i := range width {
				shared := random.NormFloat64()
				layers[layer].Row(row)[i] = float32((shared + random.NormFloat64()) / math.Sqrt2)
				layers[layer].Row(row + 1)[i] = float32((shared + random.NormFloat64()) / math.Sqrt2)
			}
		}
	}
	for row, hallucinated := range data.Hallucinated {
		layers[2].Row(row)[0] += float32(shift * indicator(hallucinated))
	}
	r := study.start()
	r.saving = newLane(1, nil)
	cell, err := r.evaluate(t.Context(), &evaluation{data: data, method: Linear, features: layers, layers: split.All(4)})
	if err != nil {
		t.Fatal(err)
	}
	return cell
}

func TestShuffledLabelsScoreChance(t *testing.T) {
	const seeds = 200
	var audited, paper, covered float64
	for seed := range uint64(seeds) {
		cell := simulate(t, Audited, seed, 0)
		audited += cell.AUROC / seeds
		covered += indicator(cell.Interval[0] <= 0.5 && 0.5 <= cell.Interval[1]) / seeds
		paper += simulate(t, Paper, seed, 0).AUROC / seeds
	}
	t.Logf("mean AUROC %.3f, interval covers 0.5 in %.1f%%; the paper's protocol gives %.3f", audited, 100*covered, paper)
	if math.Abs(audited-0.5) > 0.02 || covered < 0.9 || paper < 0.53 {
		t.Fail()
	}
}

func TestSignalIsFoundInItsLayer(t *testing.T) {
	cell := simulate(t, Audited, 1, 3)
	if *cell.Layer != 2 || cell.Interval[0] < 0.8 || cell.Accuracy < 0.8 || cell.Layers[1].Interval[0] > 0.5 {
		t.Errorf("layer %d: %+v", *cell.Layer, cell.Figures)
	}
}
