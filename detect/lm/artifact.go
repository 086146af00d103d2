package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/internal/cache"
	"github.com/midlayer/midlayer/internal/fsutil"
	"github.com/midlayer/midlayer/internal/parallel"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/transformer"
)

// The kinds of artifact.
const (
	KindModel   = "model"
	KindEncoder = "encoder"
	KindData    = "data"
)

// The quantizations of a model.
const (
	NF4         = "nf4"
	Unquantized = "none"
)

// Artifact is the fingerprint of a model, a sentence encoder or a dataset. Detectors and run
// manifests record one for each of their inputs.
type Artifact struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Commit string `json:"commit,omitempty"`
	// Location says where to find the artifact again: an absolute path, a Hub name with its commit, or a
	// built-in name.
	Location  string            `json:"location"`
	Tokenizer string            `json:"tokenizer,omitempty"` // the tokenizer's folder, for a random model
	Quant     string            `json:"quant,omitempty"`
	SHA256    map[string]string `json:"sha256"` // each file's hash, by file name
}

// DataArtifact returns the fingerprint of a dataset.
func DataArtifact(set dataset.Set) Artifact {
	a := Artifact{Kind: KindData, Name: set.Name, Location: set.Source, SHA256: map[string]string{set.Source: set.SHA256}}
	if !dataset.IsBuiltIn(set.Source) {
		a.Location = absolute(set.Source)
	}
	return a
}

func absolute(path string) string {
	whole, _ := filepath.Abs(path)
	return cmp.Or(whole, path)
}

// RunsInInt8 reports whether a device multiplies the model's weights in int8. Only NF4 weights can be.
func (a Artifact) RunsInInt8(device tensor.Info) bool {
	return a.Quant == NF4 && device.Quantized == tensor.Int8
}

// Random reports whether the artifact is a model with random weights.
func (a Artifact) Random() bool { return transformer.IsRandom(a.Location) }

// randomShape returns "random:SHAPE" for a random model, and "" for any other. It takes the place of
// the weights' hash, because a random model has no weights file.
func (a Artifact) randomShape() string {
	if a.Random() {
		return a.Location
	}
	return ""
}

// Difference names what differs between two models. It is empty if they compute the same outputs.
func (a Artifact) Difference(other Artifact) string {
	switch {
	case a.randomShape() != other.randomShape():
		return "weights"
	case a.Quant != other.Quant:
		return fmt.Sprintf("quantization (%s, not %s)", other.Quant, a.Quant)
	}
	names := maps.Clone(a.SHA256)
	if names == nil {
		names = map[string]string{}
	}
	maps.Copy(names, other.SHA256)
	maps.DeleteFunc(names, func(name, _ string) bool { return a.SHA256[name] == other.SHA256[name] })
	return strings.Join(slices.Sorted(maps.Keys(names)), ", ")
}

// cacheKey hashes everything that determines what the model computes from given tokens on a device.
func (a Artifact) cacheKey(device tensor.Info) cache.Key {
	fields := cache.Fields{"random": a.randomShape(), "quant": a.Quant, "arithmetic": Arithmetic(device)}
	for name, sum := range a.SHA256 {
		fields["file "+name] = sum
	}
	return fields.Key()
}

// Arithmetic describes how a device rounds. Results from two devices may be mixed only if both have the
// same description. Different GPUs get the same description, because a GPU's rounding varies with the
// batch anyway.
func Arithmetic(device tensor.Info) string {
	return fmt.Sprintf("operands %s, NF4 %s, KV cache %s, CPU kernels %q, edited kernels %q",
		device.Operand, device.Quantized, device.Cache, device.CPUKernels, device.EditedKernels)
}

// Artifact returns the model's fingerprint.
func (s Source) Artifact(ctx context.Context) (Artifact, error) {
	config, err := transformer.ReadConfig(s.Folder)
	if err != nil {
		return Artifact{}, err
	}
	a, err := s.hashFiles(ctx, KindModel)
	a.Quant = Unquantized
	if config.Quantized || s.Quantize {
		a.Quant = NF4
	}
	return a, err
}

func (s Source) hashFiles(ctx context.Context, kind string) (Artifact, error) {
	a := Artifact{Kind: kind, Name: s.Name, Commit: s.Commit, Location: absolute(s.Folder), SHA256: map[string]string{}}
	switch {
	case s.Random():
		a.Location, a.Tokenizer = s.Folder, absolute(s.Tokenizer)
	case s.Commit != "":
		name, _, _ := strings.Cut(s.Name, "@")
		a.Location = name + "@" + s.Commit
	}

	paths := s.files()
	names := slices.Collect(maps.Keys(paths))
	sums := make([]string, len(names))
	err := parallel.For(ctx, len(names), func(i int) (err error) {
		if sum, known := s.hashes[names[i]]; known {
			sums[i] = sum
			return nil
		}
		sums[i], err = fsutil.HashFile(ctx, paths[names[i]])
		if errors.Is(err, fs.ErrNotExist) { // most of the files are optional
			return nil
		}
		return err
	})
	for i, name := range names {
		if sums[i] != "" {
			a.SHA256[name] = sums[i]
		}
	}
	return a, err
}

// files returns the path of every file that could affect the model's output, by its name.
func (s Source) files() map[string]string {
	paths := map[string]string{}
	add := func(folder string, names ...string) {
		for _, name := range names {
			paths[name] = filepath.Join(folder, name)
		}
	}
	add(s.Tokenizer, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
	if s.Random() {
		return paths
	}
	add(s.Folder, "config.json", "generation_config.json", "sentence_bert_config.json", safetensors.SingleName, safetensors.IndexName)
	if index, err := safetensors.ReadIndex(paths[safetensors.IndexName]); err == nil { // a bad index is reported later, when the model loads
		add(s.Folder, index.Shards()...)
	}
	return paths
}
