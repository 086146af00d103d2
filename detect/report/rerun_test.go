package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor/cpu"
)

// rerun verifies a folder, which must pass, and then reruns all of its rows.
func rerun(t *testing.T, folder string, run made, change func(*detect.Recheck)) (detect.Rechecked, error) {
	recheck := detect.Recheck{Results: must(Verify(t.Context(), folder)).Results, Models: slices.Clone(run.models), Data: slices.Clone(run.sets), Rows: 100, Backend: cpu.New(cpu.Options{})}
	defer recheck.Backend.Close()
	change(&recheck)
	return Rerun(t.Context(), folder, recheck)
}

func onACard(recheck *detect.Recheck) { recheck.Results.Provenance.Device.Name = "cuda (a card)" }

func TestHonestScoresComeOutAgain(t *testing.T) {
	long(t)
	for _, run := range []made{audited(), paper(), broad()} {
		folder, rows := saved(t, run.Results), 0
		for _, data := range run.Data {
			rows += data.Rows * len(run.ModelsOn(data))
		}
		if got, err := rerun(t, folder, run, onACard); err != nil || got.Exact || got.Rows != rows || got.Scores < rows || got.LargestGap > 1e-3 {
			t.Errorf("all of %d rows, with their stored answers: %+v, %v", rows, got, err)
		}
		if got, err := rerun(t, folder, run, func(r *detect.Recheck) { r.Rows = 7 }); err != nil || !got.Exact || got.Rows > 7*len(run.Models)*len(run.sets) {
			t.Errorf("7 rows: %+v, %v", got, err)
		}
	}
}

func TestConsistentForgeryIsCaughtByRerun(t *testing.T) {
	long(t)
	for _, forgery := range []struct {
		want   string
		change func(r *detect.Results)
	}{
		{"linear of sums: row", func(r *detect.Results) { r.Cells[0].Tests[2].Scores[1] += 0.05 }},
		{"attention_entropy of sums: row", func(r *detect.Results) { r.Cells[1].Layers[1].Tests[0].Scores[0] += 0.01 }},
		{"perplexity of sums: row", func(r *detect.Results) { r.Cells[2].Tests[0].Scores[0] *= 1.01 }},
		{"linear of quiz: row", func(r *detect.Results) { r.Transfer[0].Tests[0].Scores[0] += 0.05 }},
		{"surface of quiz: row", func(r *detect.Results) { r.LeftOut[3].Tests[0].Scores[0] += 0.05 }},
		{"other labels", func(r *detect.Results) { slices.Reverse(r.Prepared[0].Hallucinated[:2]) }},
		{"other groups", func(r *detect.Results) { slices.Reverse(r.Prepared[0].Groups[:4]) }},
		{"other rows", func(r *detect.Results) { r.Prepared[0].Summary.Capped = 0 }},
		{"the model answers", func(r *detect.Results) { r.Prepared[1].Answers[1].Answer += " perhaps" }},
		{"not as the run describes it", func(r *detect.Results) { r.Models[0].Hidden++ }},
	} {
		if _, err := rerun(t, forged(t, audited().Results, forgery.change), audited(), func(*detect.Recheck) {}); !strings.Contains(fmt.Sprint(err), forgery.want) {
			t.Errorf("got %v, want %q", err, forgery.want)
		}
	}
}

func TestRerunWantsTheSameInputs(t *testing.T) {
	folder := saved(t, paper().Results)
	for want, change := range map[string]func(*detect.Recheck){
		"its hash differs":        func(r *detect.Recheck) { r.Data[0] = dataset.Synthetic() },
		"differs in quantization": func(r *detect.Recheck) { r.Models[0].Quantize = false },
		"1 models and 1 datasets": func(r *detect.Recheck) { r.Data = nil },
		"ever tested":             func(r *detect.Recheck) { r.Rows = 0 },
	} {
		if _, err := rerun(t, folder, paper(), change); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
