package serve

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/cpu"
	"github.com/midlayer/midlayer/transformer"
	"github.com/midlayer/midlayer/transformer/hub"
)

var smolLM = sync.OnceValues(func() (*detect.Detector, detect.Source) {
	const name = "HuggingFaceTB/SmolLM2-135M-Instruct"
	folder := must(must(hub.FromEnvironment()).Model(context.Background(), name)).Folder
	source := detect.Source{Name: name, Folder: folder, Tokenizer: folder, Quantize: true}
	return train(source, 15), source
})

func realModel(t testing.TB) (*detect.Detector, detect.Source) {
	if os.Getenv("MIDLAYER_HUB") == "" {
		t.Skip("MIDLAYER_HUB is not set")
	}
	return smolLM()
}

func TestRealModelRisks(t *testing.T) {
	detector, source := realModel(t)
	checkRisks(t, detector, source)
}

// The real model takes the tiny one's place if it may be downloaded.
func TestOfficialClient(t *testing.T) {
	python, detector, source := os.Getenv("MIDLAYER_PYTHON"), tinyDetector(), tiny
	if python == "" {
		t.Skip("MIDLAYER_PYTHON is not set")
	}
	if os.Getenv("MIDLAYER_HUB") != "" {
		detector, source = realModel(t)
	}
	s := startWith(t, detector, source, cpu.New(cpu.Options{}), Options{Token: "sesame"})
	const peers = "../../bench/peers/"
	for _, args := range [][]string{{peers + "serve_client.py"}, {peers + "serve_load.py", "--clients=16", "--seconds=1", "--cases=8", "--max-tokens=8"}} {
		command := exec.CommandContext(t.Context(), python, append(args, "--url", s.url)...)
		command.Env = append(os.Environ(), "MIDLAYER_TOKEN=sesame", "NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1")
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", args[0], err, output)
		}
	}
}

// BenchmarkScoringWhileGenerating takes turns to generate with and without scoring, and reports the
// median of what scoring adds. The detector reads every token's state and log-probability, the most
// that any does, and every answer runs to its limit, which costs a step for its last token's state.
func BenchmarkScoringWhileGenerating(b *testing.B) {
	const tokens = 32
	detector, source := realModel(b)
	backend := cpu.New(cpu.Options{})
	defer backend.Close()
	scorer, hooks := must(detector.Load(b.Context(), backend, source, nil)), detector.Hooks()
	defer scorer.Close()
	hooks.LogProbs = true
	var prompts [][]int32
	for pair := range slices.Chunk(sums().Rows, 2) {
		prompts = append(prompts, must(scorer.Text.Prompt(dataset.Row{Messages: pair[0].Messages}, tokens)))
	}
	run := func(prompts [][]int32, hooks transformer.Hooks) float64 {
		start := time.Now()
		settings := transformer.Generation{MaxTokens: tokens, IgnoreStop: true, Sampling: tensor.Sampling{Temperature: 0.7, TopP: 0.95}, Hooks: hooks}
		for _, samples := range must(scorer.Model.Generate(b.Context(), prompts, settings)) {
			a := newAnswer(scorer.Text.Tokenizer, nil)
			for _, token := range samples[0].Tokens {
				a.add(token)
			}
			if hooks.LogProbs {
				must(detector.Judge(samples[0].Capture, string(a.text), a.spans))
			}
		}
		return time.Since(start).Seconds()
	}
	for _, c := range []struct {
		name    string
		prompts [][]int32
	}{{"answers=1", prompts[:1]}, {"answers=16", prompts[:16]}} {
		b.Run(c.name, func(b *testing.B) {
			run(c.prompts, hooks)
			var added []float64
			for b.Loop() {
				before, with, after := run(c.prompts, transformer.Hooks{}), run(c.prompts, hooks), run(c.prompts, transformer.Hooks{})
				added = append(added, 100*(2*with/(before+after)-1))
			}
			slices.Sort(added)
			b.ReportMetric(added[len(added)/2], "%added")
		})
	}
}
