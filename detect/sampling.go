package detect

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/mat"

	"github.com/midlayer/midlayer/detect/geometry"
	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/dense"
	"github.com/midlayer/midlayer/transformer"
)

// The paper's settings. Consistency reads the first of the samples that INSIDE draws.
const (
	insideSamples      = 10
	consistencySamples = 5
	sampleTokens       = 64
	insideRidge        = 0.001
)

var sampling = tensor.Sampling{Temperature: 0.7, TopP: 0.95}

// drawn is what is kept of one prompt's samples.
type drawn struct {
	Texts  []string
	Inside float64
}

// draw samples each distinct prompt once, and returns the outcome for each row.
func (r *run) draw(ctx context.Context, p *pairing) ([]drawn, error) {
	text := p.model.text
	settings := text.Generation(transformer.Generation{MaxTokens: sampleTokens, Samples: consistencySamples, Sampling: sampling, Seed: r.Seed})
	if r.wants(Inside) {
		settings.Samples = insideSamples
		settings.Hooks.Hidden = []transformer.HiddenHook{{Layers: []int{text.Config.Blocks}}}
	}
	keys := make([]journal.Key, len(p.prompts))
	for i, prompt := range p.prompts {
		keys[i] = journal.KeyOf(prompt)
	}
	outcomes := make([]drawn, len(p.prompts))
	return outcomes, r.resolve(job{
		task: "sampling " + p.name, unit: "samples", weight: settings.Samples,
		journal: journal.Open(r.Work, "samples", journal.KeyOf(p.model.key, settings)), keys: keys,
		order: func(a, b int) int { return slices.Compare(p.prompts[a], p.prompts[b]) },
		chunk: r.Backend.Info().BatchTokens / settings.Samples,
		compute: func(items []int, progress func(int)) ([][]byte, error) {
			settings.Hooks.Progress = progress
			samples, err := p.model.loaded.Generate(ctx, split.Pick(p.prompts, items), settings)
			if err != nil {
				return nil, locate(err, p.data.Set, func(i int) int { return items[i] })
			}
			values := make([][]byte, len(items))
			for i := range values {
				if values[i], err = summarise(samples[i], text); err != nil {
					return nil, fmt.Errorf("%s: %w", p.data.Set.Where(items[i]), err)
				}
			}
			return values, nil
		},
		use: func(row int, value []byte) error { return json.Unmarshal(value, &outcomes[row]) },
	})
}

func summarise(samples []transformer.Sample, text Text) ([]byte, error) {
	var outcome drawn
	var last [][]float32
	for i, sample := range samples {
		if i < consistencySamples {
			outcome.Texts = append(outcome.Texts, strings.TrimSpace(text.Tokenizer.Decode(sample.Tokens)))
		}
		if len(sample.Hidden) > 0 {
			last = append(last, sample.Hidden[0][0])
		}
	}
	if last != nil {
		var err error
		if outcome.Inside, err = inside(last); err != nil {
			return nil, err
		}
	}
	return json.Marshal(outcome)
}

// inside is ln det(ZZᵀ/d + ridge·I) for the samples' states Z, centred over samples.
func inside(states [][]float32) (float64, error) {
	var eigen mat.EigenSym
	if !eigen.Factorize(geometry.CentredGram(states), false) {
		return 0, errors.New("the eigenvalues of the samples' states did not converge")
	}
	// Centring makes the smallest eigenvalue 0. Its computed value is only rounding error.
	score := math.Log(insideRidge)
	for _, value := range eigen.RawValues()[1:] {
		score += math.Log(max(value, 0)/float64(len(states[0])) + insideRidge)
	}
	return score, nil
}

// exactDisagreement is 1 less the largest share of texts that are equal but for case.
func exactDisagreement(texts []string) float64 {
	counts, most := map[string]int{}, 0
	for _, text := range texts {
		text = strings.ToLower(text)
		counts[text]++
		most = max(most, counts[text])
	}
	return 1 - float64(most)/float64(len(texts))
}

// semanticDisagreement returns 1 less the mean pairwise cosine of each row's texts.
func (r *run) semanticDisagreement(ctx context.Context, name string, outcomes []drawn) ([]float64, error) {
	keys, scores := make([]journal.Key, len(outcomes)), make([]float64, len(outcomes))
	for i, outcome := range outcomes {
		keys[i] = journal.KeyOf(outcome.Texts)
	}
	return scores, r.resolve(job{
		task: "comparing samples of " + name, unit: "prompts", journal: journal.Open(r.Work, "agreement", r.sentences.key), keys: keys,
		chunk: batchesPerSave * r.Backend.Info().BatchTokens / (consistencySamples * sampleTokens),
		compute: func(items []int, _ func(int)) ([][]byte, error) {
			var texts []string
			for _, item := range items {
				texts = append(texts, outcomes[item].Texts...)
			}
			vectors, err := r.sentences.embed(ctx, texts)
			var values [][]byte
			for samples := range slices.Chunk(vectors, consistencySamples) {
				values = append(values, binary.LittleEndian.AppendUint64(nil, math.Float64bits(1-meanCosine(samples))))
			}
			return values, err
		},
		use: func(row int, value []byte) error {
			_, err := binary.Decode(value, binary.LittleEndian, &scores[row])
			return err
		},
	})
}

func meanCosine(vectors [][]float32) float64 {
	sum := 0.0
	for i, a := range vectors {
		for _, b := range vectors[:i] {
			sum += float64(dense.Dot(a, b))
		}
	}
	return sum / float64(len(vectors)*(len(vectors)-1)/2)
}
