package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/tensor/cpu"
)

// held returns the protocol of each result in a folder and its earlier ones, all of which must be whole.
func held(t *testing.T, folder string) (protocols []detect.Protocol) {
	t.Helper()
	places := []string{folder}
	for n := 1; exists(filepath.Join(folder, "earlier", fmt.Sprint(n))); n++ {
		places = append(places, filepath.Join(folder, "earlier", fmt.Sprint(n)))
	}
	for _, place := range places {
		if place == folder && !exists(filepath.Join(folder, ResultsName)) {
			continue
		}
		var m manifest
		if err := errors.Join(readVersioned(filepath.Join(place, manifestName), &m), m.checkFiles(t.Context(), place)); err != nil {
			t.Fatal(err)
		}
		if exists(filepath.Join(place, answersName)) != (m.Outputs[answersName] != "") {
			t.Errorf("%s has the answers of another run", place)
		}
		protocols = append(protocols, m.Settings.Protocol)
	}
	return protocols
}

// A copy of the folder at each step is what a kill there would leave.
func TestSaveMayStopAtAnyStep(t *testing.T) {
	long(t)
	first, second := audited().Results, paper().Results
	folder := saved(t, first)
	var stopped []string
	step = func() { stopped = append(stopped, copied(t, folder)) }
	_, err := Save(t.Context(), folder, second, nil)
	if step = func() {}; err != nil || len(stopped) < 20 {
		t.Fatalf("%v after %d steps", err, len(stopped))
	}
	for i, folder := range stopped {
		if !slices.Contains(held(t, folder), first.Protocol) {
			t.Errorf("step %d: the first result is lost", i)
		}
		must(Save(t.Context(), folder, second, nil))
		if got := slices.Compact(held(t, folder)); !slices.Equal(got, []detect.Protocol{second.Protocol, first.Protocol}) || hidden(folder) {
			t.Errorf("step %d, then a whole save: results %v, files %v", i, got, names(folder))
		}
	}
}

func TestSavesTakeTurns(t *testing.T) {
	folder := t.TempDir()
	var saving sync.WaitGroup
	for _, results := range []*detect.Results{audited().Results, paper().Results, paper().Results, audited().Results} {
		saving.Go(func() {
			if _, err := Save(t.Context(), folder, results, nil); err != nil {
				t.Error(err)
			}
		})
	}
	saving.Wait()
	if got := held(t, folder); !slices.Contains(got, detect.Paper) || !slices.Contains(got, detect.Audited) || hidden(folder) {
		t.Errorf("results %v, files %v", got, names(folder))
	}
}

func TestSaveTellsItsFilesFromOthers(t *testing.T) {
	folder, results := saved(t, paper().Results), *paper().Results
	os.WriteFile(filepath.Join(folder, answersName), []byte("mine"), 0o666)
	results.Provenance.Inputs = slices.Clone(results.Provenance.Inputs)
	results.Provenance.Inputs[1].SHA256 = map[string]string{"sums": "another hash"}
	if moved := must(Save(t.Context(), folder, &results, nil)); moved == "" || content(folder, answersName) != "mine" {
		t.Errorf("equal figures of another file: moved to %q", moved)
	}
	if moved := must(Save(t.Context(), folder, audited().Results, nil)); content(moved, answersName) != "mine" {
		t.Error("the user's answers.csv is lost")
	}
}

func TestAFolderHoldsOnePart(t *testing.T) {
	study := detect.Study{Settings: detect.Settings{Methods: []detect.Method{detect.Perplexity}}, Models: []detect.Source{tinyModel("tiny", true)}, Backend: cpu.New(cpu.Options{})}
	defer study.Backend.Close()
	study.Data = []*detect.Data{must(study.Prepare(sums("sums", 0, 10), 0))}
	folder, shard := t.TempDir(), detect.Shard{Count: 2}

	var meanwhile error
	watched := study
	watched.Progress = func(task string, done, _ int64, _ string) {
		if task == "reading sums" && done == 0 {
			meanwhile = RunShard(t.Context(), folder, study, detect.Shard{Index: 1, Count: 2})
		}
	}
	if err := errors.Join(RunShard(t.Context(), folder, watched, shard), RunShard(t.Context(), folder, study, shard)); err != nil || hidden(folder) {
		t.Fatal(err, names(folder))
	}
	if !strings.Contains(fmt.Sprint(meanwhile), "another run is writing") {
		t.Errorf("two at once: %v", meanwhile)
	}

	study.Progress = func(task string, _, _ int64, _ string) { t.Error("it began ", task) }
	study.Models = []detect.Source{tinyModel("tiny", false)}
	if err := RunShard(t.Context(), folder, study, shard); !strings.Contains(fmt.Sprint(err), "differs in the quantization") {
		t.Errorf("another model: %v", err)
	}

	os.WriteFile(filepath.Join(folder, partName), []byte(strings.Replace(content(folder, partName), `"Label": 1`, `"Label": 2`, 1)), 0o666)
	if _, err := OpenPart(folder); !strings.Contains(fmt.Sprint(err), "is damaged") {
		t.Errorf("a changed label: %v", err)
	}
}
