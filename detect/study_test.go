package detect

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor/cpu"
	"github.com/midlayer/midlayer/transformer/hub"
)

func testdata(t *testing.T, name string) string {
	folder := os.Getenv("MIDLAYER_TESTDATA")
	if folder == "" {
		t.Skip("MIDLAYER_TESTDATA is not set")
	}
	return filepath.Join(folder, name)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func tinyStudy(t *testing.T, settings Settings, sets ...dataset.Set) *Study {
	study := &Study{
		Settings: settings, Backend: cpu.New(cpu.Options{}), Work: t.TempDir(),
		Models: []Source{tiny},
	}
	t.Cleanup(func() { study.Backend.Close() })
	for _, set := range sets {
		study.Data = append(study.Data, must(settings.Prepare(set, 0)))
	}
	return study
}

// measured returns the first pairing of a study once its model has done its work, and is loaded again.
func measured(t *testing.T, study *Study) *pairing {
	r := study.start()
	m := r.models[0]
	if err := r.eachModel(t.Context(), func(ctx context.Context, m *model) error { return r.measure(ctx, m.pairings[0]) }); err != nil {
		t.Fatal(err)
	}
	m.loaded = must(m.Load(t.Context(), study.Backend, nil))
	return m.pairings[0]
}

func finding(results *Results, data, kind string) string {
	for _, f := range results.Findings {
		if f.Data == data && f.Kind == kind {
			return f.Text
		}
	}
	return ""
}

func TestSyntheticEmbeddingScoresChance(t *testing.T) {
	results := must(tinyStudy(t, Settings{Methods: []Method{Linear}}, dataset.Synthetic()).Run(t.Context()))
	if auroc := results.Cell("tiny", "synthetic", Linear).Layers[0].AUROC; auroc != 0.5 || finding(results, "synthetic", "confound") != "" {
		t.Errorf("layer 0 scores %v; findings %v", auroc, results.Findings)
	}
}

func TestPapersFlawsAreReportedUnprompted(t *testing.T) {
	var sets []dataset.Set
	for _, name := range []string{"halueval_qa", "synthetic", "truthfulqa", "fever"} {
		sets = append(sets, must(dataset.ReadFile(testdata(t, "paper/"+name+".jsonl"))))
		if paperDigests[sets[len(sets)-1].Digest()] != strings.TrimSuffix(name, "_qa") {
			t.Errorf("the paper's %s rows are not recognised", name)
		}
	}
	for protocol, fate := range map[Protocol]string{Audited: "dropped", Paper: "81.7% of test rows"} {
		results := must(tinyStudy(t, Settings{Protocol: protocol, Methods: []Method{AttentionEntropy}, Seed: 42}, sets[:2]...).Run(t.Context()))
		if text := finding(results, "halueval_qa", "confound"); !strings.Contains(text, "answer length alone scores 0.97") {
			t.Errorf("%s: confound: %q", protocol, text)
		}
		if text := finding(results, "synthetic", "duplicates"); !strings.Contains(text, "142 are distinct") || !strings.Contains(text, fate) {
			t.Errorf("%s: duplicates: %q", protocol, text)
		}
		if published := results.Cell("tiny", "synthetic", AttentionEntropy).Published; (published != nil) != (protocol == Paper) {
			t.Errorf("%s: compared with %+v", protocol, published)
		}
	}
}

func TestComparisonWithThePaper(t *testing.T) {
	for model, want := range map[string]float64{"meta-llama/Llama-3.1-8B-Instruct@main": 0.686, "Qwen/Qwen2.5-7B-Instruct": 0.609, "other": 0.625} {
		p := compare(&Cell{Model: model, Method: AttentionEntropy, Figures: Figures{Metrics: Metrics{AUROC: 0.7}}}, "fever")
		if math.Abs(p.Difference.AUROC-(0.7-want)) > 1e-9 || (p.Model == "") != (model == "other") {
			t.Errorf("%s: %+v", model, p)
		}
	}
}

// tasks records where each task began, which is above 0 for work that was resumed.
func tasks(study *Study, then func(task string, done int64)) map[string]int64 {
	var mutex sync.Mutex
	began := map[string]int64{}
	study.Progress = func(task string, done, _ int64, _ string) {
		mutex.Lock()
		defer mutex.Unlock()
		if _, seen := began[task]; !seen {
			began[task] = done
		}
		then(task, done)
	}
	return began
}

func TestResumedAndOverlappedRunsEqualAPlainOne(t *testing.T) {
	settings := Settings{Methods: []Method{Linear, Inside, ConsistencyExact}}
	set := dataset.Synthetic().Cap(48, 1)
	want := must(json.Marshal(must(tinyStudy(t, settings, set).Run(t.Context()))))

	study := tinyStudy(t, settings, set)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tasks(study, func(task string, done int64) {
		if task == "sampling synthetic" && done > 0 {
			cancel()
		}
	})
	if _, err := study.Run(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	study.Overlap = true
	began := tasks(study, func(string, int64) {})
	if got := must(json.Marshal(must(study.Run(t.Context())))); !slices.Equal(got, want) || began["reading synthetic"] != 48 {
		t.Errorf("tasks began at %v, and gave\n%s\nfor\n%s", began, got, want)
	}

	study.Seed++
	began = tasks(study, func(string, int64) {})
	if must(study.Run(t.Context())); began["sampling synthetic"] != 0 || began["fitting linear on synthetic"] != 0 {
		t.Errorf("another seed reused work: %v", began)
	}
}

func TestLongRowIsNamedBeforeAnyWork(t *testing.T) {
	set := dataset.Synthetic()
	set.Rows[6].Prompt = strings.Repeat("long, ", 5000)
	study := tinyStudy(t, Settings{Methods: []Method{Linear}}, set)
	began := tasks(study, func(string, int64) {})
	if _, err := study.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "synthetic: line 7: ") || len(began) > 0 {
		t.Errorf("got %v after %v", err, began)
	}
}

func TestStatementsAreNotSampled(t *testing.T) {
	set := dataset.Synthetic().Cap(48, 1)
	set.Rows[0].Prompt = ""
	results := must(tinyStudy(t, Settings{Methods: []Method{Inside}}, set).Run(t.Context()))
	if len(results.Cells) != 1 || finding(results, "synthetic", "skipped") == "" {
		t.Errorf("%d cells; findings %v", len(results.Cells), results.Findings)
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
	folder := must(must(hub.FromEnvironment()).Model(t.Context(), SentenceEncoder)).Folder
	study := tinyStudy(t, Settings{})
	study.Encoder, study.Work = Source{Folder: folder, Tokenizer: folder}, ""
	r := study.start()
	r.saving, r.device = newLane(1, nil), study.Backend.Info()
	r.encoder = must(r.loadSentences(t.Context()))
	for _, name := range []string{"truthfulqa", "synthetic"} {
		file := must(os.Open(testdata(t, "paper/scores/selfconsistency__qwen2.5-7b__"+name+".json.gz")))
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
		var outcomes []drawn
		for i, record := range recorded.Records {
			if outcomes = append(outcomes, drawn{Texts: record.Samples}); math.Abs(exactDisagreement(record.Samples)-record.Exact) > 1e-9 {
				t.Errorf("%s, row %d: exact %v, recorded %v", name, i, exactDisagreement(record.Samples), record.Exact)
			}
		}
		if !*allSamples {
			outcomes = outcomes[:40]
		}
		worst := 0.0
		for i, got := range must(r.semanticDisagreement(t.Context(), name, outcomes)) {
			worst = max(worst, math.Abs(got-recorded.Records[i].Semantic))
		}
		if t.Logf("%s: %d rows are off by at most %.1e", name, len(outcomes), worst); !(worst < 1e-3) {
			t.Fail()
		}
	}
}
