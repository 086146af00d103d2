package report

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/midlayer/midlayer/detect"
)

var changes = flag.Int("changes", 6, "how many changes to try in each file")

func TestHonestFoldersVerify(t *testing.T) {
	long(t)
	for name, results := range map[string]*detect.Results{"audited": audited().Results, "paper": paper().Results, "broad": broad().Results, "every method": sample()} {
		if v, err := Verify(t.Context(), saved(t, results)); err != nil || v.Notes != nil || v.Figures < len(results.Cells) || v.Scores == 0 {
			t.Errorf("%s: %v; %d figures, notes %q", name, err, v.Figures, v.Notes)
		}
	}
}

// The sample stands for users' folders, so it is never made again.
func TestFormat1FolderStillVerifies(t *testing.T) {
	archive, folder := must(zip.OpenReader("testdata/format1.zip")), t.TempDir()
	defer archive.Close()
	if err := os.CopyFS(folder, archive); err != nil {
		t.Fatal(err)
	}
	v := must(Verify(t.Context(), folder))
	if v.Files != 8 || len(v.Results.Transfer) == 0 || len(v.Results.LeftOut) == 0 || len(v.Results.Prepared[1].Answers) == 0 {
		t.Errorf("%d files; %+v", v.Files, v.Results.Data)
	}
	rewrite(folder, ResultsName, strings.Replace(content(folder, ResultsName), `"format": 1`, `"format": 2`, 1))
	if _, err := Verify(t.Context(), folder); err == nil || !strings.Contains(err.Error(), "it has format 2") {
		t.Errorf("a later format: %v", err)
	}
}

func content(folder, name string) string {
	text := must(os.ReadFile(filepath.Join(folder, name)))
	if name == evidenceName {
		plain := must(zstd.NewReader(nil))
		defer plain.Close()
		text = must(plain.DecodeAll(text, nil))
	}
	return string(text)
}

var compressor = must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)))

// rewrite replaces a file's content, and brings the manifest in line.
func rewrite(folder, name, text string) {
	stored := []byte(text)
	if name == evidenceName {
		stored = compressor.EncodeAll(stored, nil)
	}
	rewriteStored(folder, name, stored)
}

func rewriteStored(folder, name string, stored []byte) {
	before := sum(must(os.ReadFile(filepath.Join(folder, name))))
	os.WriteFile(filepath.Join(folder, name), stored, 0o666)
	if name != manifestName {
		os.WriteFile(filepath.Join(folder, manifestName), []byte(strings.Replace(content(folder, manifestName), before, sum(stored), 1)), 0o666)
	}
}

func sum(stored []byte) string { return fmt.Sprintf("%x", sha256.Sum256(stored)) }

func TestAnyChangedByteOrLostFileIsCaught(t *testing.T) {
	folder, random := saved(t, audited().Results), rand.New(rand.NewPCG(1, 1))
	for _, name := range append(slices.Clone(everyRunsFiles), answersName) {
		path := filepath.Join(folder, name)
		honest := must(os.ReadFile(path))
		changed := bytes.Clone(honest)
		changed[random.IntN(len(changed))] ^= 1
		os.WriteFile(path, changed, 0o666)
		_, changedErr := Verify(t.Context(), folder)
		os.Remove(path)
		if _, err := Verify(t.Context(), folder); !strings.Contains(fmt.Sprint(changedErr), name+" has changed") || !strings.Contains(fmt.Sprint(err), name) {
			t.Errorf("%s: %v; %v", name, changedErr, err)
		}
		os.WriteFile(path, honest, 0o666)
	}
}

var (
	anyNumber = regexp.MustCompile(`\d+(\.\d+)?(e[-+]\d+)?`)
	// unaccounted comes before digits in a name, and figures that need the model or the rows' text.
	unaccounted = regexp.MustCompile(`([a-z#]|hidden": |alone scores )$`)
)

// figuresIn finds the numbers of a file that the scores must account for.
func figuresIn(name, text string) (places [][]int) {
	within := map[string]string{
		ResultsName:  `(?s)^.*?"findings"|"text": "[^"]*?(cues together score \d\.\d+|repeat an earlier|were drawn)|"cells".*"geometry"`,
		evidenceName: `"(rows|scores)":\[.*?\]|"(layer|held_layer|training_rows)":\d+`,
		answersName:  `,quiz,\d+`,
		PageName:     `(?s)<td>.*?</td>|<li .*?</li>|title="layer.*?"|<p>The linear probe.*?</p>`,
	}[name]
	for _, part := range regexp.MustCompile(cmp.Or(within, `(?s)\n.*`)).FindAllStringIndex(text, -1) {
		for _, at := range anyNumber.FindAllStringIndex(text[part[0]:part[1]], -1) {
			start, end := part[0]+at[0], part[0]+at[1]
			line := text[max(0, start-20):start]
			if !unaccounted.MatchString(line) {
				places = append(places, []int{start, end})
			}
		}
	}
	return places
}

func TestAnyChangedFigureIsCaughtWithItsHash(t *testing.T) {
	long(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, run := range []made{audited(), paper()} {
		folder := saved(t, run.Results)
		for _, name := range []string{ResultsName, figuresName, scoresName, splitsName, answersName, evidenceName, PageName} {
			if name == answersName && !hasAnswers(run.Results) {
				continue
			}
			honest := content(folder, name)
			places := figuresIn(name, honest)
			for _, i := range random.Perm(len(places))[:min(*changes, len(places))] {
				start, end := places[i][0], places[i][1]
				value, _ := strconv.ParseFloat(honest[start:end], 64)
				changed := fmt.Sprintf("%.0f", value+1)
				if _, decimals, found := strings.Cut(honest[start:end], "."); found {
					changed = strconv.FormatFloat(value+max(math.Pow10(-len(decimals)), 1e-6*max(value, 1)), 'f', len(decimals), 64)
				}
				rewrite(folder, name, honest[:start]+changed+honest[end:])
				if _, err := Verify(t.Context(), folder); err == nil {
					t.Errorf("%s: %q went unnoticed as %s", name, honest[max(0, start-60):end], changed)
				}
			}
			rewrite(folder, name, honest)
		}
		if _, err := Verify(t.Context(), folder); err != nil {
			t.Fatalf("with every change undone: %v", err)
		}
	}
}

// forged saves a copy of some results after a change, with every figure, file and hash made to fit.
func forged(t *testing.T, results *detect.Results, change func(*detect.Results)) string {
	honest := saved(t, results)
	copy := must(Verify(t.Context(), honest)).Results
	change(copy)
	_ = copy.Recompute() // if it refuses, so will Verify
	copy.Findings, copy.Geometry = copy.Restate(), nil
	for name, write := range map[string]func(io.Writer, *detect.Results) error{
		ResultsName: writeResults, PageName: HTML, figuresName: writeFigures, scoresName: writeScores,
		splitsName: writeSplits, evidenceName: writeEvidence, answersName: writeAnswers,
	} {
		var text bytes.Buffer
		if write(&text, copy); exists(filepath.Join(honest, name)) {
			rewriteStored(honest, name, text.Bytes())
		}
	}
	return honest
}

func TestResultsThatNoStudyGivesAreRefused(t *testing.T) {
	long(t)
	for want, change := range map[string]func(r *detect.Results){
		"has a group on both sides":                    func(r *detect.Results) { clear(r.Prepared[0].Groups) },
		"attention_entropy of tiny on sums is missing": func(r *detect.Results) { r.Cells = slices.Delete(r.Cells, 1, 2) },
		"its layers are not the model's":               func(r *detect.Results) { r.Cells[1].Layer = new(2) },
		"training rows":                                func(r *detect.Results) { r.Cells[0].Tests[0].TrainingRows *= 100 },
		"another setting or threshold":                 func(r *detect.Results) { r.Cells[0].Tests[0].Threshold++ },
		"its layer is not that of its test":            func(r *detect.Results) { r.LeftOut[0].Layer = new((*r.LeftOut[0].Layer + 1) % 4) },
		"no row has the label":                         func(r *detect.Results) { r.Prepared[1].Answers[5].Verdict = "right" },
		"just the rows that it never saw": func(r *detect.Results) {
			test := &r.Transfer[0].Tests[0]
			test.Rows, test.Scores = test.Rows[1:], test.Scores[1:]
		},
	} {
		if _, err := Verify(t.Context(), forged(t, audited().Results, change)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHandEdits(t *testing.T) {
	honest := saved(t, audited().Results)
	for _, edit := range []struct{ name, pattern, with, failure, note string }{
		{ResultsName, `"auprc": .*\n`, "", ".auprc is missing", ""},
		{ResultsName, `"seed": 3`, `"seed": 4`, "disagree on the settings", ""},
		{ResultsName, `"best_ratio_layer": \d`, `"best_ratio_layer": 9`, "best_ratio_layer is 9", ""},
		{ResultsName, `"blocks": 4`, `"blocks": 4000000000`, "cannot have", ""},
		{ResultsName, `together score \d\.\d+`, "together score 0.51", "the confound finding on sums quotes other figures", ""},
		{figuresName, `(?m),[^,\n]*$`, "", "other lines", ""},
		{figuresName, `.*\n$`, "", "other lines", ""},
		{answersName, `,wrong,`, ",right,", "no row has the label", ""},
		{evidenceName, `$`, "]", "invalid character", ""},
		{manifestName, `"quant": "nf4"`, `"quant": "none"`, "disagree", ""},
		{manifestName, `"answers.csv": .*\n`, "", "disagree", ""},
		{manifestName, `"answers.csv"`, `"../answers.csv"`, "no hash for a file", ""},
		// Other versions word and draw things differently.
		{PageName, `(?s)<svg.*?</svg>`, "<canvas></canvas>", "", ""},
		{PageName, `over surface`, "gain", "", "report.html lacks"},
		{PageName, `<td>1\.000</td>`, "<td>1.00</td>", "", ""},
		{ResultsName, `were drawn`, "were chosen", "", "results.json lacks this finding on sums"},
	} {
		folder := copied(t, honest)
		text := content(folder, edit.name)
		edited := regexp.MustCompile(edit.pattern).ReplaceAllString(text, edit.with)
		rewrite(folder, edit.name, edited)
		v, err := Verify(t.Context(), folder)
		if edited == text || (err == nil) != (edit.failure == "") || !strings.Contains(fmt.Sprint(err), edit.failure) ||
			(v.Notes == nil) != (edit.note == "") || !strings.Contains(fmt.Sprint(v.Notes), edit.note) {
			t.Errorf("%+v: got %v and %q", edit, err, v.Notes)
		}
	}
}

// damage replaces or removes one value somewhere in a JSON document.
func damage(random *rand.Rand, value any) any {
	others := []any{nil, -1, 0, 1, 99999, 1e308, "", "linear", "paper", "quiz", []any{}, []any{nil}, map[string]any{}, true}
	switch whole := value.(type) {
	case map[string]any:
		if len(whole) > 0 && random.IntN(12) > 0 {
			name := slices.Sorted(maps.Keys(whole))[random.IntN(len(whole))]
			if whole[name] = damage(random, whole[name]); random.IntN(8) == 0 {
				delete(whole, name)
			}
			return whole
		}
	case []any:
		if len(whole) > 0 && random.IntN(12) > 0 {
			switch i := random.IntN(len(whole)); random.IntN(8) {
			case 0:
				return slices.Delete(whole, i, i+1)
			case 1:
				return append(whole, whole[i])
			default:
				whole[i] = damage(random, whole[i])
			}
			return whole
		}
	}
	return others[random.IntN(len(others))]
}

// What passes is a change to what only the hashes cover. It must leave every figure as it was.
func TestDamageNeverPanics(t *testing.T) {
	long(t)
	random := rand.New(rand.NewPCG(1, 3))
	folder, want := saved(t, audited().Results), new(strings.Builder)
	writeFigures(want, audited().Results)
	for _, name := range []string{ResultsName, manifestName, evidenceName, splitsName} {
		honest := content(folder, name)
		for range 2 * *changes {
			lines := []string{honest}
			if name == evidenceName || name == splitsName {
				lines = strings.Split(strings.TrimSpace(honest), "\n")
			}
			i, value := random.IntN(len(lines)), any(nil)
			if json.Unmarshal([]byte(lines[i]), &value) == nil {
				lines[i] = string(must(json.Marshal(damage(random, value))))
			} else {
				cells := strings.Split(lines[i], ",")
				cells[random.IntN(len(cells))] = fmt.Sprint(damage(random, nil))
				lines[i] = strings.Join(cells, ",")
			}
			rewrite(folder, name, strings.Join(lines, "\n"))
			if v, err := Verify(t.Context(), folder); err == nil {
				var got strings.Builder
				if writeFigures(&got, v.Results); got.String() != want.String() {
					t.Errorf("%s passed with other figures: %s", name, lines[i])
				}
			}
		}
		rewrite(folder, name, honest)
	}
}

func TestAnswersAreReadBackExactly(t *testing.T) {
	texts := []string{"-5", "'-5", "a\r\nb", `"quoted"`, ""}
	folder := forged(t, audited().Results, func(r *detect.Results) {
		for i, text := range texts {
			r.Prepared[1].Answers[i].Answer = text
		}
	})
	answers := must(Verify(t.Context(), folder)).Results.Prepared[1].Answers
	for i, text := range texts {
		if answers[i].Answer != text {
			t.Errorf("got %q, want %q", answers[i].Answer, text)
		}
	}
	for _, name := range everyRunsFiles {
		if strings.Contains(content(folder, name), "Question") {
			t.Errorf("%s holds a row's text", name)
		}
	}
}
