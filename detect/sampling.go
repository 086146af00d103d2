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

	"gonum.org/v1/gonum/floats"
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
	Texts              []string
	Inside, EigenScore float64
}

// scoreSamples runs the methods that read the model's own answers to a row's prompt.
func (r *run) scoreSamples(ctx context.Context, p *pairing) error {
	outcomes, err := r.draw(ctx, p)
	if err != nil {
		return err
	}
	semantic := make([]float64, len(outcomes))
	if ConsistencySemantic.is(p.methods...) {
		semantic, err = r.semanticDisagreement(ctx, p.name, outcomes)
	}
	for method, score := range map[Method]func(row int) float64{
		Inside:              func(row int) float64 { return outcomes[row].Inside },
		EigenScore:          func(row int) float64 { return outcomes[row].EigenScore },
		ConsistencyExact:    func(row int) float64 { return exactDisagreement(outcomes[row].Texts) },
		ConsistencySemantic: func(row int) float64 { return semantic[row] },
	} {
		p.scores[method] = dense.New(len(outcomes), 1)
		for row := range outcomes {
			p.scores[method].Data[row] = float32(score(row))
		}
	}
	return err
}

// draw samples each distinct prompt once, and returns the outcome for each row.
func (r *run) draw(ctx context.Context, p *pairing) ([]drawn, error) {
	defer r.time("sampling")()
	text := p.model.text
	settings := transformer.Generation{MaxTokens: sampleTokens, Samples: consistencySamples, Sampling: sampling, Seed: r.Seed}
	if r.wants(Inside, EigenScore) {
		settings.Samples = insideSamples
		settings.Hooks.Hidden = []transformer.HiddenHook{{Layers: slices.Concat(p.layers(Inside), p.layers(EigenScore))}}
	}
	outcomes := make([]drawn, len(p.data.Set.Rows))
	return outcomes, r.resolve(job{
		task: "sampling " + p.name, unit: "samples", weight: settings.Samples,
		journal: r.journal("samples", p.model.key, settings.Samples, r.Seed), keys: leadKeys(p.data.Set.Rows),
		order: func(a, b int) int { return slices.Compare(p.prompts[a], p.prompts[b]) },
		chunk: r.device.BatchTokens / settings.Samples,
		compute: func(items []int, progress func(int)) ([][]byte, error) {
			settings.Hooks.Progress = progress
			samples, err := p.model.loaded.Generate(ctx, split.Pick(p.prompts, items), text.Generation(settings))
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
	var last, middle [][]float32
	for i, sample := range samples {
		if i < consistencySamples {
			outcome.Texts = append(outcome.Texts, strings.TrimSpace(text.Tokenizer.Decode(sample.Tokens)))
		}
		if len(sample.Hidden) > 0 {
			last, middle = append(last, sample.Hidden[0][0]), append(middle, sample.Hidden[0][1])
		}
	}
	if last != nil {
		var err error
		if outcome.Inside, err = inside(last); err != nil {
			return nil, err
		}
		outcome.EigenScore = eigenScore(middle)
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

// eigenScore is the mean of ln λ over the eigenvalues of ZZᵀ + ridge·I, where each of the samples' states Z
// is centred over its features. Equal samples leave only the ridge, which float32 would bury in rounding.
func eigenScore(states [][]float32) float64 {
	centred := mat.NewDense(len(states), len(states[0]), nil)
	for i, state := range states {
		row := centred.RawRowView(i)
		for j, value := range state {
			row[j] = float64(value)
		}
		floats.AddConst(-floats.Sum(row)/float64(len(row)), row)
	}
	var gram mat.SymDense
	gram.SymOuterK(1, centred)
	for i := range states {
		gram.SetSym(i, i, gram.At(i, i)+insideRidge)
	}
	logDeterminant, _ := mat.LogDet(&gram)
	return logDeterminant / float64(len(states))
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
	defer r.time("comparing samples")()
	keys, scores := make([]journal.Key, len(outcomes)), make([]float64, len(outcomes))
	for i, outcome := range outcomes {
		keys[i] = journal.KeyOf(outcome.Texts)
	}
	return scores, r.resolve(job{
		task: "comparing samples of " + name, unit: "prompts", journal: r.journal("agreement", r.encoder.key), keys: keys,
		chunk: batchesPerSave * r.device.BatchTokens / (consistencySamples * sampleTokens),
		compute: func(items []int, _ func(int)) ([][]byte, error) {
			var texts []string
			for _, item := range items {
				texts = append(texts, outcomes[item].Texts...)
			}
			vectors, err := r.encoder.embed(ctx, texts)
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
