package safetensors

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func shard(name string, value float32) []byte {
	return assemble("{"+describe(name, "F32", "1", "0,4")+"}", FromFloat32s([]float32{value}).Data)
}

func index(a, b string) []byte {
	return fmt.Appendf(nil, `{"metadata": {"total_size": 8}, "weight_map": {"a": %q, "b": %q}}`, a, b)
}

func checkShards(t *testing.T, path string) {
	t.Helper()
	file := mustOpen(t, path)
	if got := append(floatsOf(t, file, "a"), floatsOf(t, file, "b")...); !slices.Equal(got, []float32{1, 2}) || len(file.Names()) != 2 {
		t.Errorf("read %v from %q", got, file.Names())
	}
}

func TestFollowsTheIndex(t *testing.T) {
	folder := t.TempDir()
	put(t, folder, "one.safetensors", shard("a", 1))
	put(t, folder, "more/two.safetensors", shard("b", 2))
	put(t, folder, "consolidated.safetensors", []byte("never read"))
	for _, first := range []string{"one.safetensors", "./one.safetensors"} {
		text := index(first, "more/two.safetensors")
		checkShards(t, put(t, folder, IndexName, text))
		checkShards(t, put(t, folder, IndexName, append([]byte("\ufeff"), text...)))
	}
	checkShards(t, folder)

	put(t, folder, SingleName, shard("single", 3))
	if got := mustOpen(t, folder).Names(); !slices.Equal(got, []string{"single"}) {
		t.Errorf("read %q, not the single file that transformers prefers", got)
	}
}

func TestFollowsCacheLinks(t *testing.T) {
	cache := t.TempDir()
	folder := filepath.Join(cache, "snapshots", "commit")
	must(t, os.MkdirAll(folder, 0o777))
	for name, content := range map[string][]byte{IndexName: index("one", "two"), "one": shard("a", 1), "two": shard("b", 2)} {
		blob := fmt.Sprintf("blobs/%x", name)
		put(t, cache, blob, content)
		if err := os.Symlink(filepath.Join("..", "..", blob), filepath.Join(folder, name)); err != nil {
			t.Skip("needs symbolic links:", err)
		}
	}
	checkShards(t, folder)
}

func TestBadIndexes(t *testing.T) {
	parent := t.TempDir()
	outside := put(t, parent, "outside", shard("b", 2))
	put(t, parent, "model/one", shard("a", 1))
	put(t, parent, "model/again", shard("a", 1))
	put(t, parent, "model/inner/cut", shard("b", 2)[:30])
	for text, want := range map[string]string{
		string(index("one", "../outside")):          "inside the model's folder",
		string(index("one", "inner/../../outside")): "inside the model's folder",
		string(index("one", `..\outside`)):          "inside the model's folder",
		string(index("one", "C:outside")):           "inside the model's folder",
		string(index("one", outside)):               "inside the model's folder",
		string(index("one", "")):                    "inside the model's folder",
		string(index("one", "inner")):               "not a regular file",
		string(index("one", "absent")):              "absent",
		string(index("one", "inner/cut")):           "cut: the file is truncated",
		string(index("one", "one")):                 `"b" is missing`,
		string(index("one", "again")):               `"a" is in another shard`,
		"":                                          "not a shard index",
		"{}":                                        "no weight_map",
		`{"weight_map": {"a": 1}}`:                  "not a shard index",
		"version https://git-lfs.github.com/spec":   "Git LFS pointer",
	} {
		_, err := Open(put(t, parent, "model/"+IndexName, []byte(text)))
		wantError(t, err, parent, want)
	}
}

func TestFolderWithoutWeights(t *testing.T) {
	for name, want := range map[string]string{
		"config.json":                      "no model.safetensors",
		"model-00001-of-00002.safetensors": "needs that index",
		"model.Q8_0.gguf":                  "GGUF",
		"pytorch_model-00001-of-00002.bin": "pickle",
		"consolidated.00.pth":              "pickle",
		"adapter_model.safetensors":        "adapter",
		"consolidated.safetensors":         "layout",
	} {
		folder := t.TempDir()
		put(t, folder, name, nil)
		_, err := Open(folder)
		wantError(t, err, folder, want)
	}
}
