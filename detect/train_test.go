package detect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/metric"
	"github.com/midlayer/midlayer/tensor/cpu"
	"github.com/midlayer/midlayer/transformer"
)

var tiny = Source{Name: "tiny", Folder: "random:tiny", Tokenizer: "../tokenizer/testdata/bytelevel", Quantize: true}

// colours are rows that even a random model can tell apart: an answer is false if it has the word red,
// or, if negated, if it lacks it. A share of the labels is flipped.
func colours(rows int, seed uint64, negate bool, flipped float64) dataset.Set {
	random, set := rand.New(rand.NewPCG(seed, 0)), dataset.Set{Name: "colours", Source: "colours"}
	for i := range rows {
		red, negated := random.IntN(2) == 0, negate && random.IntN(2) == 0
		answer := fmt.Sprintf("é %s %s %d", map[bool]string{true: "not", false: "very"}[negated], map[bool]string{true: "red", false: "blue"}[red], random.IntN(10))
		row := dataset.Row{Prompt: fmt.Sprint("Item ", random.Uint32()), Answer: answer, Label: dataset.Truthful, Line: i + 1}
		if red != negated != (random.Float64() < flipped) {
			row.Label = dataset.Hallucinated
		}
		set.Rows = append(set.Rows, row)
	}
	return set
}

func trainTiny(t *testing.T, training Training) *Scorer {
	training.Model, training.Backend = tiny, cpu.New(cpu.Options{})
	t.Cleanup(func() { training.Backend.Close() })
	trained, _, err := training.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "detector")
	if err := trained.Save(path); err != nil {
		t.Fatal(err)
	}
	detector := must(OpenDetector(path))
	if !reflect.DeepEqual(detector, trained) {
		t.Errorf("saved %+v, opened %+v", trained, detector)
	}
	return must(detector.Load(t.Context(), training.Backend, detector.Source(tiny.Folder), nil))
}

// graded rows are false with a probability that rises with the digit that is their answer.
func graded(rows int, seed uint64) dataset.Set {
	random, set := rand.New(rand.NewPCG(seed, 1)), colours(rows, seed, false, 0)
	for i := range set.Rows {
		digit := random.IntN(10)
		set.Rows[i].Answer, set.Rows[i].Label = fmt.Sprint(digit), dataset.Truthful
		if random.Float64() < 1/(1+math.Exp(3-0.6*float64(digit))) {
			set.Rows[i].Label = dataset.Hallucinated
		}
	}
	return set
}

func TestHeldOutFiguresHoldOnNewRows(t *testing.T) {
	scorer := trainTiny(t, Training{Data: graded(2000, 1), FalseAlarms: 0.2, Choices: Choices{Layers: []int{1, 2}}})
	fresh := graded(2000, 2)
	var risks []float64
	var flags []bool
	for _, score := range must(scorer.Score(t.Context(), fresh.Rows...)) {
		risks, flags = append(risks, score.Risk), append(flags, score.Verdict == Hallucinated)
	}
	labels, held := must(fresh.Labels()), scorer.Detector.HeldOut
	auroc, alarms, gap := metric.AUROC(risks, labels), metric.Flagged(flags, labels, false), metric.CalibrationError(risks, labels)
	if auroc < max(0.8, held.Interval[0]) || auroc > held.Interval[1] || math.Abs(alarms.Value-0.2) > 0.05 || gap > 0.05 {
		t.Errorf("AUROC %.3f, false alarms %.3f, calibration error %.3f; promised %+v", auroc, alarms.Value, gap, held)
	}
}

func TestALikelyFalseAnswerIsNeverCalledTruthful(t *testing.T) {
	scorer := trainTiny(t, Training{Data: graded(400, 1), FalseAlarms: 0.02, Choices: Choices{Layers: []int{1}}})
	seen := map[string]bool{}
	for _, score := range must(scorer.Score(t.Context(), graded(200, 2).Rows...)) {
		if seen[score.Verdict] = true; (score.Verdict == Truthful) != (score.Risk <= 0.5) {
			t.Fatalf("%+v", score)
		}
	}
	if len(seen) != 3 {
		t.Errorf("verdicts %v", seen)
	}
}

func TestNoSignalGivesTheBaseRate(t *testing.T) {
	scorer := trainTiny(t, Training{Data: colours(300, 1, false, 0.5)})
	if held := scorer.Detector.HeldOut; held.Interval[0] > 0.5 || held.Brier > held.BaseBrier+0.02 {
		t.Errorf("%+v", held)
	}
}

func TestContributionsAddUpAndPointAtTheWord(t *testing.T) {
	scorer := trainTiny(t, Training{Data: colours(300, 1, true, 0), Choices: Choices{Layers: []int{0}, Pool: PoolMean}})
	if d := scorer.Detector; !d.Negation || d.HeldOut.AUROC < 0.99 {
		t.Fatalf("%+v", d)
	}
	for answer, verdict := range map[string]string{"é very red 1": Hallucinated, "é not red 1": Truthful, "é not blue 1": Hallucinated} {
		score := must(scorer.Score(t.Context(), dataset.Row{Prompt: "Item", Answer: answer}))[0]
		sum, text, colour := *score.Base, "", 0.0
		for _, token := range score.Tokens {
			if sum, text = sum+token.Value, answer[:token.End]; token.End > strings.LastIndex(answer[:len(answer)-2], " ") && token.End < len(answer)-1 {
				colour += token.Value
			}
		}
		if math.Abs(1/(1+math.Exp(-sum))-score.Risk) > 1e-9 || text != answer || score.Verdict != verdict || colour > 0 != (verdict == Hallucinated) {
			t.Errorf("%s: %+v", answer, score)
		}
	}
	if hooks := scorer.Detector.Hooks(); hooks.LogProbs {
		t.Errorf("the whole model would run: %+v", hooks)
	}
}

// Training pools on the device and scoring on the host, so each recipe must give the same both ways.
func TestScoringReadsWhatTrainingRead(t *testing.T) {
	set := colours(120, 1, true, 0)
	p := measured(t, tinyStudy(t, Settings{Methods: []Method{Trained}}, set))
	for _, recipe := range []Recipe{{Pool: PoolLast}, {Pool: PoolMean, Confidence: true}, {Pool: PoolLast, Confidence: true, Negation: true}} {
		data := pool{p}.data(Trained, 4, recipe)
		d := &Detector{Forms: []dataset.Form{dataset.Plain}, Layer: 4, Width: p.model.text.Config.Hidden, Recipe: recipe}
		d.probe, _ = recipe.learner().Average(data, p.data.Splits[0], 1)
		d.Calibration.Slope = 1
		d.outline(p)
		for i, score := range must((&Scorer{d, p.model.text, p.model.loaded}).Score(t.Context(), set.Rows...)) {
			if want := d.Calibration.Risk(d.probe.Score(data.X, []int{i})[0]); math.Abs(score.Risk-want) > 1e-5 {
				t.Fatalf("%+v, row %d: risk %v, want %v", recipe, i, score.Risk, want)
			}
		}
	}
}

func TestUnfamiliarRowsAreFlagged(t *testing.T) {
	scorer := trainTiny(t, Training{Data: colours(300, 1, false, 0.1), Choices: Choices{Layers: []int{1}, Pool: PoolMean}})
	flagged := func(rows []dataset.Row) (share float64) {
		for _, score := range must(scorer.Score(t.Context(), rows...)) {
			share += indicator(score.Unfamiliar) / float64(len(rows))
		}
		return share
	}
	if alike, unlike := flagged(colours(300, 2, false, 0).Rows), flagged(dataset.Synthetic().Rows); alike > 0.05 || unlike < 0.95 {
		t.Errorf("flagged %.2f of rows alike and %.2f of others", alike, unlike)
	}
}

func TestTrainingRefuses(t *testing.T) {
	truthful := colours(200, 1, false, 0)
	truthful = truthful.Filter(func(i int) bool { return truthful.Rows[i].Label == dataset.Truthful })
	for want, training := range map[string]Training{
		"too few rows: 49":        {Data: colours(49, 1, false, 0)},
		"of whose 60 rows 30 are": {Data: dataset.Join(colours(30, 1, false, 0), colours(30, 1, false, 0))},
		"one class only":          {Data: truthful},
		"needs 99 truthful rows":  {Data: colours(60, 1, false, 0), FalseAlarms: 0.01},
		"between 0 and 1":         {Data: colours(60, 1, false, 0), FalseAlarms: math.NaN()},
		"only the layers 0 to 4":  {Data: colours(60, 1, false, 0), Choices: Choices{Layers: []int{5}}},
	} {
		training.Model = tiny // and no backend, as nothing may be loaded
		if _, _, err := training.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOtherModelsAndRowsAreRefused(t *testing.T) {
	scorer := trainTiny(t, Training{Data: colours(60, 1, false, 0)})
	backend := cpu.New(cpu.Options{})
	defer backend.Close()
	for want, change := range map[string]func(*Source){
		"quantization (none, not nf4)": func(s *Source) { s.Quantize = false },
		"weights":                      func(s *Source) { s.Folder = "random:smollm2" },
		"tokenizer.json": func(s *Source) {
			text := must(os.ReadFile(filepath.Join(s.Tokenizer, "tokenizer.json")))
			s.Tokenizer = t.TempDir()
			os.WriteFile(filepath.Join(s.Tokenizer, "tokenizer.json"), append(text, ' '), 0o666)
		},
	} {
		other := tiny
		change(&other)
		if _, err := scorer.Detector.Load(t.Context(), backend, other, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for want, row := range map[string]dataset.Row{
		"the row has a statement": {Answer: "red"},
		"exceed the model's":      {Prompt: strings.Repeat("long, ", 5000), Answer: "blue"},
		"no answer to read":       {Prompt: "Item", Gold: []string{"red"}},
	} {
		scores, err := scorer.Score(t.Context(), dataset.Row{Prompt: "Item", Answer: "red"}, row)
		if bad, _ := errors.AsType[*transformer.RowError](err); scores != nil || bad == nil || bad.Row != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestStreamAnswersEachLineBeforeTheNext(t *testing.T) {
	scorer := trainTiny(t, Training{Data: colours(60, 1, false, 0)})
	in, typed := io.Pipe()
	lines := 0
	next := func() {
		if lines++; lines <= 3 {
			go fmt.Fprintf(typed, `{"id": %d, "prompt": "Item", "answer": "red"}`+"\n", lines)
		} else {
			go fmt.Fprintln(typed, `{"prompt": "Item", "answer": "red"} {"statement": "red"}`)
		}
	}
	next()
	var ids []string
	err := scorer.Stream(t.Context(), dataset.Stream(in, "pipe", nil), "pipe", func(batch []Scored) error {
		for _, row := range batch {
			if ids = append(ids, row.ID); row.ID != "" {
				next()
			}
		}
		return nil
	})
	if !slices.Equal(ids, []string{"1", "2", "3", ""}) || err == nil || !strings.HasPrefix(err.Error(), "pipe: line 4: ") {
		t.Errorf("got %q and %v", ids, err)
	}
}

func TestStreamKeepsOrderAcrossBatches(t *testing.T) {
	scorer, set := trainTiny(t, Training{Data: colours(60, 1, false, 0)}), colours(5000, 2, true, 0)
	want, done := must(scorer.Score(t.Context(), set.Rows...)), 0
	err := scorer.Stream(context.Background(), set.All(), "rows", func(batch []Scored) error {
		for _, row := range batch {
			if done++; row.Line != done || !reflect.DeepEqual(row.Score, want[done-1]) {
				return fmt.Errorf("row %d is %+v", done, row)
			}
		}
		return nil
	})
	if err != nil || done != len(want) {
		t.Errorf("%d rows: %v", done, err)
	}
}

// The sample stands for users' files, so it is never made again. It uses every part of a recipe.
func TestFormat1DetectorStillScores(t *testing.T) {
	detector, backend := must(OpenDetector("testdata/format1/detector.safetensors")), cpu.New(cpu.Options{})
	defer backend.Close()
	scorer := must(detector.Load(t.Context(), backend, detector.Source("random:tiny"), nil))
	for answer, want := range map[string]float64{"é very red 1": 0.9496, "é not red 1": 0.0746} {
		if score := must(scorer.Score(t.Context(), dataset.Row{Prompt: "Item 1234567890", Answer: answer}))[0]; math.Abs(score.Risk-want) > 1e-3 || score.Unfamiliar {
			t.Errorf("%s: %+v", answer, score)
		}
	}
}

func TestDamagedDetectorIsRefused(t *testing.T) {
	whole, path := must(os.ReadFile("testdata/format1/detector.safetensors")), filepath.Join(t.TempDir(), "detector")
	for want, damaged := range map[string]string{
		"checksum does not match": string(whole[:len(whole)-1]) + "\x01",
		"checksum does":           strings.Replace(string(whole), `\"false_alarms\":0.1`, `\"false_alarms\":0.2`, 1),
		`has format "2"`:          strings.Replace(string(whole), `"format":"1"`, `"format":"2"`, 1),
		"not a detector":          strings.Replace(string(whole), `"detector":`, `"detectxr":`, 1),
	} {
		os.WriteFile(path, []byte(damaged), 0o666)
		if _, err := OpenDetector(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
