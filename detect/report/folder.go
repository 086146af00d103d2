package report

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/midlayer/midlayer/detect"
)

// The files of a run's folder that other code opens by name.
const (
	ResultsName  = "results.json"
	PageName     = "report.html"
	manifestName = "manifest.json"
	probesName   = "probes.safetensors"
	figuresName  = "results.csv"
	scoresName   = "scores.csv"
	splitsName   = "splits.csv"
	answersName  = "answers.csv"
	evidenceName = "all_scores.jsonl.zst"
)

// manifest ties a folder's files to what made them.
type manifest struct {
	Format   int               `json:"format"`
	Finished time.Time         `json:"finished"`
	Command  []string          `json:"command,omitempty"`
	Settings detect.Settings   `json:"settings"`
	Versions map[string]string `json:"versions"`
	detect.Provenance
	Outputs map[string]string `json:"outputs"` // SHA-256 by name
}

// Save writes a run's files to a folder, recording the command that asked for them. If the folder
// holds another result, that is first moved to a subfolder, whose path Save returns.
//
// results.json is the last file to arrive and the first to leave, so a folder that has it is whole.
func Save(ctx context.Context, folder string, results *detect.Results, command []string) (moved string, err error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(folder, ".unfinished-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	outputs, err := stage(ctx, staging, results, command)
	if err != nil {
		return "", err
	}
	names := slices.Sorted(maps.Keys(outputs))
	names = slices.Concat([]string{ResultsName, manifestName}, slices.DeleteFunc(names, func(name string) bool { return name == ResultsName }))
	if differs(ctx, folder, outputs) {
		if moved, err = setAside(folder, names); err != nil {
			return "", err
		}
	}
	for _, name := range slices.Backward(names) {
		if err := os.Rename(filepath.Join(staging, name), filepath.Join(folder, name)); err != nil {
			return "", err
		}
	}
	return moved, nil
}

// stage writes every file, and returns the hashes of all but the manifest.
func stage(ctx context.Context, folder string, results *detect.Results, command []string) (map[string]string, error) {
	m := manifest{
		Format: detect.Format, Finished: time.Now().UTC().Truncate(time.Second), Command: command,
		Settings: results.Settings, Versions: versions(), Provenance: results.Provenance, Outputs: map[string]string{},
	}
	if err := saveProbes(filepath.Join(folder, probesName), results); err != nil {
		return nil, err
	}
	writers := map[string]func(io.Writer, *detect.Results) error{
		ResultsName: writeResults,
		PageName:    HTML, figuresName: writeFigures, scoresName: writeScores, splitsName: writeSplits, evidenceName: writeEvidence,
	}
	if slices.ContainsFunc(results.Data, func(data detect.DataSummary) bool { return data.Judged > 0 }) {
		writers[answersName] = writeAnswers
	}
	for name, write := range writers {
		if err := create(filepath.Join(folder, name), func(w io.Writer) error { return write(w, results) }); err != nil {
			return nil, err
		}
	}
	for _, name := range append(slices.Collect(maps.Keys(writers)), probesName) {
		var err error
		if m.Outputs[name], err = detect.HashFile(ctx, filepath.Join(folder, name)); err != nil {
			return nil, err
		}
	}
	return m.Outputs, create(filepath.Join(folder, manifestName), func(w io.Writer) error { return writeJSON(w, m) })
}

func create(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	return cmp.Or(write(buffered), buffered.Flush(), file.Sync(), file.Close())
}

func writeResults(w io.Writer, results *detect.Results) error { return writeJSON(w, results) }

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(value)
}

func versions() map[string]string {
	found := map[string]string{}
	if build, ok := debug.ReadBuildInfo(); ok {
		found["go"] = build.GoVersion
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			found[module.Path] = module.Version
		}
	}
	return found
}

// differs reports whether writing outputs would replace a file that holds something else.
func differs(ctx context.Context, folder string, outputs map[string]string) bool {
	matched := false
	for name, sum := range outputs {
		existing, err := detect.HashFile(ctx, filepath.Join(folder, name))
		if existing != sum && !errors.Is(err, fs.ErrNotExist) {
			return true
		}
		matched = matched || existing == sum
	}
	_, err := os.Lstat(filepath.Join(folder, manifestName))
	return !matched && err == nil // a manifest of no run of ours
}

// setAside moves the named files, where they exist, to the first free folder earlier/1, earlier/2 ...
func setAside(folder string, names []string) (string, error) {
	if err := os.MkdirAll(filepath.Join(folder, "earlier"), 0o777); err != nil {
		return "", err
	}
	aside, err := "", fs.ErrExist
	for n := 1; errors.Is(err, fs.ErrExist); n++ {
		aside = filepath.Join(folder, "earlier", fmt.Sprint(n))
		err = os.Mkdir(aside, 0o777)
	}
	if err != nil {
		return "", err
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(folder, name), filepath.Join(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return aside, nil
}
