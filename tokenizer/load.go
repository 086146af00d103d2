package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Load reads the tokenizer in a model's folder: tokenizer.json and, where they
// exist, tokenizer_config.json, special_tokens_map.json and chat_template.jinja.
// The error for a component that is not implemented wraps [errors.ErrUnsupported].
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	text, err := readText(path, maxTokenizerBytes)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w (transformers' save_pretrained writes one from tokenizer.model or vocab.json)", err)
	} else if err != nil {
		return nil, err
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	t, err := build(text, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Check reports whether [Load] supports a folder's tokenizer.
func Check(dir string) error {
	_, err := Load(dir)
	return err
}

func readText(path string, limit int) (string, error) {
	// Opening a named pipe would block, and a device has no end, so look first.
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s: not a regular file", path)
	case info.Size() > int64(limit):
		return "", fmt.Errorf("%s: %w", path, overLimit("its size in bytes", limit))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text := view(data)
	if strings.HasPrefix(text, "version https://git-lfs") {
		return "", fmt.Errorf("%s is a Git LFS pointer: run git lfs pull", path)
	}
	return text, nil
}

func build(text string, config *config) (*Tokenizer, error) {
	loadUnicode()
	file, err := parseFile(text)
	if err != nil {
		return nil, err
	}
	kind := file.Model.kind()
	if kind == "" {
		return nil, errors.New("the file has no model of a known type")
	} else if kind != "BPE" && kind != "WordPiece" {
		return nil, unsupported("model", kind)
	}
	if err := cmp.Or(checkSteps(file.Normalizer, file.PreTokenizer), checkSteps(file.PostProcessor), checkSteps(file.Decoder)); err != nil {
		return nil, err
	}
	t := &Tokenizer{chat: config.chat, eos: config.eos, encoders: new(sync.Pool), recentWords: new(wordCache)}
	if t.normalizer, err = newNormalizer(file.Normalizer); err != nil {
		return nil, err
	}
	var byteLevel bool
	if t.stages, byteLevel, err = newStages(file.PreTokenizer); err != nil {
		return nil, err
	}
	if t.decoder, err = newDecoder(file.Decoder, byteLevel); err != nil {
		return nil, err
	}
	if t.vocabulary, err = newVocabulary(file.Model.entries, byteLevel); err != nil {
		return nil, err
	}
	if kind == "BPE" {
		t.model, err = newBPE(&file.Model, t.vocabulary)
	} else {
		t.model, err = newWordPiece(&file.Model, t.vocabulary)
	}
	if err != nil {
		return nil, err
	}
	if t.added, err = newAddedTokens(append(file.AddedTokens, config.added...), t.vocabulary, t.normalizer); err != nil {
		return nil, err
	}
	t.postProcessor, err = newPostProcessor(file.PostProcessor, t.Size())
	return t, err
}

// kind returns the model's type, which the oldest files leave out.
func (m *modelFile) kind() string {
	switch {
	case m.Type == "" && m.merges != nil:
		return "BPE"
	case m.Type == "" && m.MaxInputCharsPerWord > 0:
		return "WordPiece"
	}
	return m.Type
}
