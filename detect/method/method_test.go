package method

import (
	"compress/gzip"
	"encoding/json"
	"flag"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/internal/detecttest"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/transformer"
)

func must[T any](value T, err error) T { return detecttest.Must(value, err) }

func softmax(logits []float32) []float64 {
	p, sum := make([]float64, len(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	for i, logit := range logits {
		p[i] = math.Exp(float64(logit)) / sum
	}
	return p
}

// Each score is worked out again from logits and attention weights, a token at a time.
func TestMethodsFollowTheirDefinitions(t *testing.T) {
	model := detecttest.Load(t, detecttest.Tiny(), lm.Options{})
	in := &Inputs{Model: model, Set: dataset.Synthetic().Cap(40, 1), Needs: NeedsOf(LinearMean, Perplexity{}, Lookback{})}
	encode := func(row dataset.Row) transformer.Row { return must(model.Tokenizer.EncodeRow(row)).Row }
	const layer, head, row = 2, 1, 7
	heads := model.Config.Heads.Query
	upTo := func(tokens []int32) transformer.Capture {
		return must(model.Forward(t.Context(), []transformer.Row{{Tokens: tokens}}, transformer.Hooks{
			Logits: true, Hidden: []transformer.HiddenHook{{Layers: []int{3}}}, Attention: transformer.AttentionHook{Layers: []int{layer}, Weights: true},
		}))[0]
	}
	probability := func(r transformer.Row) float64 {
		product := 1.0
		for at := r.Start; at < len(r.Tokens); at++ {
			product *= softmax(upTo(r.Tokens[:at]).Logits)[r.Tokens[at]]
		}
		return product
	}
	r := encode(in.Set.Rows[row])
	var entropy, lookback, mean float64
	tokens := float64(len(r.Tokens) - r.Start)
	for at := r.Start; at < len(r.Tokens); at++ {
		for _, q := range softmax(upTo(r.Tokens[:at]).Logits) {
			entropy -= q * math.Log(q) / tokens
		}
		capture, context, own := upTo(r.Tokens[:at+1]), 0.0, 0.0
		for key, weight := range capture.Attention[0].Weights[head*(at+1):][:at+1] {
			context += indicator(key < r.Start) * float64(weight) / float64(r.Start)
			own += indicator(key >= r.Start) * float64(weight) / float64(at+1-r.Start)
		}
		lookback, mean = lookback+context/(context+own)/tokens, mean+float64(capture.Hidden[0][0][0])/tokens
	}
	yes := probability(encode(PTrue{}.ask(model.Tokenizer, in.Set.Rows[row], "True")))
	no := probability(encode(PTrue{}.ask(model.Tokenizer, in.Set.Rows[row], "False")))
	for _, c := range []struct {
		method Method
		layer  *int
		column int
		want   float64
	}{
		{Perplexity{}, nil, 0, math.Pow(probability(r), -1/tokens)},
		{TokenEntropy{}, nil, 0, entropy},
		{Lookback{}, nil, layer*heads + head, lookback},
		{LinearMean, new(3), 0, mean},
		{PTrue{}, nil, 0, no / (yes + no)},
	} {
		feature := must(must(c.method.Features(t.Context(), in)).Find("", c.layer))
		if got := float64(feature.X.Row(row)[c.column]); !(math.Abs(got/c.want-1) < 1e-4) || tokens < 2 {
			t.Errorf("%s of %v tokens: got %v, want %v", c.method.Name(), tokens, got, c.want)
		}
	}
}

func TestEigenScore(t *testing.T) {
	// Centred, the states are (1, −1, 0) and (1, 1, −2), which are orthogonal.
	if got, want := eigenScore([][]float32{{6, 4, 5}, {1, 1, -2}}), math.Log(2.001*6.001)/2; math.Abs(got-want) > 1e-9 {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := eigenScore([][]float32{{3e3, -3e3}, {3e3, -3e3}}), math.Log((3.6e7+0.001)*0.001)/2; math.Abs(got-want) > 1e-4 {
		t.Errorf("equal samples: got %v, want %v", got, want)
	}
}

func TestInside(t *testing.T) {
	// Centred, the states are ±(3, 4, 0, 0), so ZZᵀ/d has the eigenvalues 12.5 and 0.
	got := must(inside([][]float32{{13, 4, 1, 1}, {7, -4, 1, 1}}))
	if want := math.Log(12.501 * 0.001); math.Abs(got-want) > 1e-9 {
		t.Errorf("got %v, want %v", got, want)
	}
}

var allSamples = flag.Bool("all-samples", false, "embed all of the paper's recorded samples, not a tenth")

func TestAgreementOnThePapersSamples(t *testing.T) {
	if os.Getenv("MIDLAYER_HUB") == "" {
		t.Skip("MIDLAYER_HUB is not set")
	}
	source := must(lm.Finder{}.FindEncoder(t.Context(), lm.DefaultEncoder))
	encoder := must(lm.LoadEncoder(t.Context(), detecttest.CPU(t), source, lm.Options{}))
	defer encoder.Close()
	for _, name := range []string{"truthfulqa", "synthetic"} {
		file := must(os.Open(detecttest.Testdata(t, "paper/scores/selfconsistency__qwen2.5-7b__"+name+".json.gz")))
		defer file.Close()
		var recorded struct {
			Records []struct {
				Samples  []string
				Exact    float64 `json:"hallucination_score_exact"`
				Semantic float64 `json:"hallucination_score_semantic"`
			}
		}
		text := strings.ReplaceAll(string(must(io.ReadAll(must(gzip.NewReader(file))))), `"best_threshold": Infinity`, `"best_threshold": null`)
		if err := json.Unmarshal([]byte(text), &recorded); err != nil {
			t.Fatal(err)
		}
		worst, embedded := 0.0, 0
		for i, record := range recorded.Records {
			if got := exactDisagreement(record.Samples); math.Abs(got-record.Exact) > 1e-9 {
				t.Errorf("%s, row %d: exact %v, recorded %v", name, i, got, record.Exact)
			}
			if i < 40 || *allSamples {
				got := 1 - meanCosine(must(encoder.Embed(t.Context(), name, record.Samples)))
				worst, embedded = max(worst, math.Abs(got-record.Semantic)), embedded+1
			}
		}
		t.Logf("%s: %d rows are off by at most %.1e", name, embedded, worst)
		if !(worst < 1e-3) {
			t.Fail()
		}
	}
}

func TestSemanticEntropyClustersAnswersThatMeanTheSame(t *testing.T) {
	mixed := newClustering(dataset.Row{}, []string{"Nice", "Paris", "paris.", "Lyon", "It is Paris", "Paris", "Lyon", "Paris", "It is Paris", "Paris"})
	same := newClustering(dataset.Row{}, slices.Repeat([]string{"Rome"}, 10))
	asked := 0
	must(0, cluster([]*clustering{mixed, same}, func(pairs []answerPair) (verdicts []bool, _ error) {
		for _, pair := range pairs {
			verdicts = append(verdicts, strings.Contains(pair.first, "Paris") && strings.Contains(pair.second, "Paris"))
		}
		asked += len(pairs)
		return verdicts, nil
	}))
	want := -0.1*math.Log(0.1) - 0.7*math.Log(0.7) - 0.2*math.Log(0.2)
	if !slices.Equal(mixed.sizes, []int{1, 7, 2}) || math.Abs(mixed.entropy()-want) > 1e-12 || same.entropy() != 0 || asked != 5 {
		t.Errorf("the clusters are %v and %v, after %d questions", mixed.sizes, same.sizes, asked)
	}
}
