package detect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/transformer"
)

// The kinds of Input.
const (
	ModelInput   = "model"
	EncoderInput = "encoder"
	DataInput    = "data"
)

// Input is a model, a sentence encoder or a dataset.
type Input struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Commit string `json:"commit,omitempty"`
	// Location finds it again: an absolute path, a Hub name at its commit, or a built-in name.
	Location  string            `json:"location"`
	Tokenizer string            `json:"tokenizer,omitempty"` // the folder, for a random model
	Quant     string            `json:"quant,omitempty"`
	SHA256    map[string]string `json:"sha256"` // by file
}

func dataInput(set dataset.Set) Input {
	input := Input{Kind: DataInput, Name: set.Name, Location: set.Source, SHA256: map[string]string{set.Source: set.SHA256}}
	if !dataset.IsBuiltIn(set.Source) {
		input.Location = absolute(set.Source)
	}
	return input
}

func absolute(path string) string {
	whole, _ := filepath.Abs(path)
	return cmp.Or(whole, path)
}

// shape names a model that has no files of weights.
func (i Input) shape() string {
	if transformer.IsRandom(i.Location) {
		return i.Location
	}
	return ""
}

// key is that of all that shapes a model's output on a device.
func (i Input) key(device tensor.Info) journal.Key {
	return journal.KeyOf(workVersion, i.shape(), i.SHA256, i.Quant, arithmeticOf(device))
}

// difference names what sets two models apart, or is empty if they compute the same.
func (i Input) difference(other Input) string {
	switch {
	case i.shape() != other.shape():
		return "weights"
	case i.Quant != other.Quant:
		return fmt.Sprintf("quantization (%s, not %s)", other.Quant, i.Quant)
	}
	var files []string
	for _, name := range slices.Concat(slices.Collect(maps.Keys(i.SHA256)), slices.Collect(maps.Keys(other.SHA256))) {
		if i.SHA256[name] != other.SHA256[name] {
			files = append(files, name)
		}
	}
	slices.Sort(files)
	return strings.Join(slices.Compact(files), ", ")
}

// identify hashes the files that shape the model's output.
func (s Source) identify(ctx context.Context, kind string) (Input, error) {
	paths := map[string]string{}
	add := func(folder string, names ...string) {
		for _, name := range names {
			paths[name] = filepath.Join(folder, name)
		}
	}
	add(s.Tokenizer, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
	if !s.Random() {
		add(s.Folder, "config.json", "generation_config.json", "sentence_bert_config.json", safetensors.SingleName, safetensors.IndexName)
		if index, err := safetensors.ReadIndex(paths[safetensors.IndexName]); err == nil { // loading reports a bad one
			add(s.Folder, index.Shards()...)
		}
	}
	names := slices.Sorted(maps.Keys(paths))
	sums, failures := make([]string, len(names)), make([]error, len(names))
	var hashing sync.WaitGroup
	for i, name := range names {
		hashing.Go(func() { sums[i], failures[i] = HashFile(ctx, paths[name]) })
	}
	hashing.Wait()
	input := Input{Kind: kind, Name: s.Name, Commit: s.Commit, Location: absolute(s.Folder), SHA256: map[string]string{}}
	if s.Random() {
		input.Location, input.Tokenizer = s.Folder, absolute(s.Tokenizer)
	} else if name, _, _ := strings.Cut(s.Name, "@"); s.Commit != "" {
		input.Location = name + "@" + s.Commit
	}
	for i, name := range names {
		if failures[i] == nil {
			input.SHA256[name] = sums[i]
		} else if !errors.Is(failures[i], fs.ErrNotExist) {
			return Input{}, failures[i]
		}
	}
	return input, nil
}

// HashFile returns a file's SHA-256 in hexadecimal.
func HashFile(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash, buffer := sha256.New(), make([]byte, 1<<20)
	for ctx.Err() == nil {
		n, err := file.Read(buffer)
		hash.Write(buffer[:n])
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
