package report

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor/cpu"
)

// made is a study's results with its inputs.
type made struct {
	*detect.Results
	models []detect.Source
	sets   []dataset.Set
}

func tinyModel(name string, quantize bool) detect.Source {
	return detect.Source{Name: name, Folder: "random:tiny", Tokenizer: "../../tokenizer/testdata/bytelevel", Quantize: quantize}
}

func runStudy(settings detect.Settings, limit int, models []detect.Source, sets ...dataset.Set) made {
	study := detect.Study{Settings: settings, Models: models, Backend: cpu.New(cpu.Options{})}
	defer study.Backend.Close()
	for _, set := range sets {
		study.Data = append(study.Data, must(settings.Prepare(set, limit)))
	}
	return made{must(study.Run(context.Background())), models, sets}
}

// sums has a true answer and a longer false one to each of some prompts.
func sums(name string, first, prompts int) dataset.Set {
	set := dataset.Set{Name: name, Source: name, SHA256: sum([]byte(name))}
	for i := first; i < first+prompts; i++ {
		row := dataset.Row{ID: fmt.Sprint("-", i, "\r\r\n"), Prompt: fmt.Sprintf("What follows %d?", i), Answer: fmt.Sprint(i + 1), Label: dataset.Truthful, Line: i + 1}
		set.Rows = append(set.Rows, row)
		row.Answer, row.Label = fmt.Sprint("It is ", i+2), dataset.Hallucinated
		set.Rows = append(set.Rows, row)
	}
	return set
}

// quiz has labelled rows, and then questions. The tiny model gets every second right: their gold answer is what it says.
var quiz = sync.OnceValue(func() dataset.Set {
	set := sums("quiz", 100, 10)
	labelled := len(set.Rows)
	for i := range 6 {
		set.Rows = append(set.Rows, dataset.Row{Messages: []dataset.Message{{Role: "user", Content: fmt.Sprint("=Question ", i)}}, Gold: []string{"zzzz"}, Line: 200 + i})
	}
	answers := runStudy(detect.Settings{}, 0, []detect.Source{tinyModel("tiny", true)}, set).Prepared[0].Answers
	for i := 0; i < len(answers); i += 2 {
		set.Rows[labelled+i].Gold = []string{answers[i].Answer}
	}
	return set
})

// audited is small, and has every kind of figure: by layer, transferred, on drawn rows and on answers.
var audited = sync.OnceValue(func() made {
	settings := detect.Settings{Methods: []detect.Method{detect.Linear, detect.AttentionEntropy, detect.Perplexity}, Seed: 3}
	repeated := sums("sums", 95, 20) // which shares rows with the quiz
	repeated.Rows = append(repeated.Rows, repeated.Rows[0])
	return runStudy(settings, 26, []detect.Source{tinyModel("tiny", true)}, repeated, quiz())
})

var paper = sync.OnceValue(func() made {
	settings := detect.Settings{Protocol: detect.Paper, Methods: []detect.Method{detect.MassMean, detect.AttentionEntropy}}
	repeated := sums("sums", 0, 14)
	repeated.Rows = append(repeated.Rows, repeated.Rows[:4]...)
	return runStudy(settings, 0, []detect.Source{tinyModel("tiny", true)}, repeated)
})

// broad has two models with answers of their own, the methods that a rerun treats apart, and awkward names.
var broad = sync.OnceValue(func() made {
	settings := detect.Settings{Methods: []detect.Method{detect.Trained, detect.Lookback, detect.PTrue, detect.ConsistencyExact}}
	statements := sums("caf\xe9\xe9 1.5\r\n"+awkward, 0, 10)
	for i, row := range statements.Rows {
		statements.Rows[i].Prompt, statements.Rows[i].Answer = "", row.Prompt+row.Answer
	}
	return runStudy(settings, 0, []detect.Source{tinyModel("tiny 1", true), tinyModel(awkward, false)}, statements, quiz())
})

func saved(t *testing.T, results *detect.Results) string {
	folder := filepath.Join(t.TempDir(), "a [run]")
	must(Save(t.Context(), folder, results, nil))
	return folder
}

func copied(t *testing.T, folder string) string {
	to := t.TempDir()
	if err := os.CopyFS(to, os.DirFS(folder)); err != nil {
		t.Fatal(err)
	}
	return to
}

func names(folder string) (found []string) {
	for _, entry := range must(os.ReadDir(folder)) {
		found = append(found, entry.Name())
	}
	return found
}

func hidden(folder string) bool {
	return slices.ContainsFunc(names(folder), func(name string) bool { return strings.HasPrefix(name, ".") })
}

func long(t *testing.T) {
	if testing.Short() {
		t.Skip("it repeats the paths of quicker tests many times")
	}
}
