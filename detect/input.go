package detect

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/midlayer/midlayer/safetensors"
)

// input hashes the files that shape the model's output.
func (s Source) input(ctx context.Context) (Input, error) {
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
	input := Input{Name: s.Name, Commit: s.Commit, SHA256: map[string]string{}}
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
