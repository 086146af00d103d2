package weights

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/midlayer/midlayer/safetensors"
)

// maxSettingsBytes bounds a JSON file of settings. Real ones take a few kilobytes.
const maxSettingsBytes = 1 << 20

// ReadJSON decodes a file of settings into value. Errors name the file.
func ReadJSON(path string, value any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxSettingsBytes + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	switch {
	case err != nil:
		return err
	case limited.N == 0:
		return fmt.Errorf("%s: larger than the limit of %d MiB", path, maxSettingsBytes>>20)
	case strings.HasPrefix(string(text), "version https://git-lfs"):
		return fmt.Errorf("%s: a Git LFS pointer, not the file itself; run git lfs pull", path)
	}
	if err := DecodeJSON(text, value); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// DecodeJSON decodes settings, with errors that name the line or the key.
func DecodeJSON(text []byte, value any) error {
	err := json.Unmarshal(text, value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(key, "the whole file"), mismatch.Value)
	}
	return err
}

// ReadConfig decodes a folder's config.json. If there is none, it says what was found instead.
func ReadConfig(folder string, value any) error {
	info, err := os.Stat(folder)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		if strings.EqualFold(filepath.Ext(folder), ".gguf") {
			return fmt.Errorf("%s: GGUF files are not supported; use the model's safetensors checkpoint", folder)
		}
		return fmt.Errorf("%s is a file; name the folder that holds config.json and the safetensors weights", folder)
	}
	err = ReadJSON(filepath.Join(folder, "config.json"), value)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, weightsErr := safetensors.Open(folder)
	if weightsErr != nil {
		return fmt.Errorf("no config.json, and %w", weightsErr)
	}
	file.Close()
	return err
}

// CheckSize rejects a setting that is missing, or larger than any real model's.
func CheckSize(key string, value, limit int) error {
	if value < 1 || value > limit {
		return fmt.Errorf("%s is missing or out of range: %d is not between 1 and %d", key, value, limit)
	}
	return nil
}
