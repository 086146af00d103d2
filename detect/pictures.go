package detect

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/midlayer/midlayer/detect/geometry"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor/dense"
)

const (
	pictureRows   = 500 // a larger set is sampled for PCA and t-SNE
	histogramBins = 30
)

// describe measures every layer, and projects the probe's peak and the best separation ratio.
func (r *run) describe(ctx context.Context, p *pairing, peak int) (*Geometry, error) {
	labels, hidden := p.data.Hallucinated, p.features.last
	g := &Geometry{Model: p.model.Name, Data: p.data.Set.Name, Layers: make([]geometry.Separation, len(hidden))}
	if err := r.workers.each(ctx, len(hidden), func(layer int) { g.Layers[layer] = geometry.Separate(hidden[layer], labels) }); err != nil {
		return nil, err
	}
	g.BestRatio = choose(len(g.Layers), func(layer int) float64 { return g.Layers[layer].Ratio })
	g.Projections = []Projection{{Layer: peak, Reason: "probing peak"}, {Layer: g.BestRatio, Reason: "best separation ratio"}}
	if peak == g.BestRatio {
		g.Projections = []Projection{{Layer: peak, Reason: "probing peak and best separation ratio"}}
	}

	rows := rand.New(rand.NewPCG(r.Seed, 3)).Perm(len(labels))[:min(len(labels), pictureRows)]
	failures := make([]error, len(g.Projections))
	err := r.workers.each(ctx, len(g.Projections), func(i int) {
		picture, vectors := &g.Projections[i], make([][]float32, len(rows))
		for j, row := range rows {
			vectors[j] = hidden[picture.Layer].Row(row)
		}
		gram := geometry.CentredGram(vectors)
		picture.Hallucinated = split.Pick(labels, rows)
		if picture.PCA, picture.Explained, failures[i] = geometry.PCA(gram); failures[i] == nil {
			picture.TSNE = geometry.TSNE(gram, picture.PCA)
		}
	})
	return g, errors.Join(append(failures, err)...)
}

func histogram(method Method, scores []float32, hallucinated []bool, layer *int) Histogram {
	if method == Perplexity { // a few huge values would put all others in one bin
		scores = column(dense.From(len(scores), 1, scores), 0, math.Log10).Data
	}
	h := Histogram{Layer: layer, Low: float64(slices.Min(scores)), High: float64(slices.Max(scores))}
	if h.Low == h.High {
		h.Low, h.High = h.Low-0.5, h.High+0.5
	}
	h.Truthful, h.Hallucinated = make([]int, histogramBins), make([]int, histogramBins)
	for i, score := range scores {
		bin := min(int((float64(score)-h.Low)/(h.High-h.Low)*histogramBins), histogramBins-1)
		if hallucinated[i] {
			h.Hallucinated[bin]++
		} else {
			h.Truthful[bin]++
		}
	}
	return h
}
