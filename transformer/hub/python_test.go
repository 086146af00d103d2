package hub

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/safetensors"
)

// python prepares a script that sees only the given client's endpoint and cache.
func python(t *testing.T, c *Client, script string, arguments ...string) *exec.Cmd {
	interpreter := os.Getenv("MIDLAYER_PYTHON")
	if interpreter == "" {
		t.Skip("set MIDLAYER_PYTHON to compare with huggingface_hub")
	}
	command := exec.CommandContext(t.Context(), interpreter, append([]string{"-c", script}, arguments...)...)
	command.Env = slices.DeleteFunc(os.Environ(), isHubVariable)
	command.Env = append(command.Env, "HF_HOME="+t.TempDir(), "HF_HUB_CACHE="+c.Cache, "HF_ENDPOINT="+c.Endpoint,
		"HF_HUB_DISABLE_XET=1", "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_PROGRESS_BARS=1")
	command.Stderr = t.Output()
	return command
}

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	text, err := command.Output()
	must(t, err)
	return strings.TrimSpace(string(text))
}

func TestPythonReadsOurCache(t *testing.T) {
	h := newFakeHub(t)
	c := h.client(t)
	command := python(t, c, `
import sys, huggingface_hub as hub
name, *files = sys.argv[1:]
scan = hub.scan_cache_dir()
assert not scan.warnings, scan.warnings
(repo,) = scan.repos
assert sorted(repo.refs) == ["main"], repo
offline = hub.snapshot_download(name, allow_patterns=files, local_files_only=True)
assert offline == hub.snapshot_download(name, allow_patterns=files)
for file in files:
    assert hub.hf_hub_download(name, file) == f"{offline}/{file}"
print(offline)`, append([]string{modelName}, neededFiles...)...)
	h.checkFolder(t, h.mustGet(t, c, modelName).Folder, neededFiles)
	before := len(h.seen("/content/"))
	h.checkFolder(t, output(t, command), neededFiles)
	for _, r := range h.seen("/content/")[before:] {
		if r.Method == "GET" {
			t.Errorf("Python downloaded %s again", r.URL.Path)
		}
	}
}

func TestWeReadPythonsCache(t *testing.T) {
	for name, call := range map[string]string{
		"snapshot":     "hub.snapshot_download(name, allow_patterns=files)",
		"file by file": "for file in files: hub.hf_hub_download(name, file)",
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t)
			c := h.client(t)
			script := "import sys, huggingface_hub as hub\nname, *files = sys.argv[1:]\n" + call
			output(t, python(t, c, script, append([]string{modelName}, neededFiles...)...))
			before := len(h.seen("/content/"))
			for _, c.Offline = range []bool{true, false} {
				h.mustGet(t, c, modelName)
			}
			// Another commit has no snapshot yet, so this finds the files by their hashes.
			h.change(func() { h.files["README.md"] = nil })
			h.mustGet(t, c, modelName)
			if got := len(h.seen("/content/")) - before; got != 0 {
				t.Errorf("%d downloads of what Python had cached", got)
			}
		})
	}
}

// Python starts a download and is held in the middle of it until we are seen waiting for its lock.
func TestWaitsForPythonsDownload(t *testing.T) {
	h := newFakeHub(t)
	c := h.client(t)
	command := python(t, c, "import sys, huggingface_hub as hub\nhub.hf_hub_download(*sys.argv[1:])", modelName, shardOne)
	started, finished := make(chan struct{}), make(chan error, 1)
	waiting, release := context.WithCancel(t.Context())
	defer release()
	h.onShard(1, func(w http.ResponseWriter, r *http.Request) {
		close(started)
		<-waiting.Done()
		w.Write(h.files[shardOne])
	})
	go func() { finished <- command.Run() }()
	select {
	case <-started:
	case err := <-finished:
		t.Fatalf("Python ended early: %v", err)
	}
	c.Progress = func(p Progress) {
		if p.Waiting {
			release()
		}
	}
	h.mustGet(t, c, modelName)
	release()
	must(t, <-finished)
	if got := len(h.shardRanges()); got != 1 {
		t.Errorf("the shard was downloaded %d times", got)
	}
}

func TestRealModel(t *testing.T) {
	if os.Getenv("MIDLAYER_HUB") != "1" {
		t.Skip("set MIDLAYER_HUB=1 to download a real model")
	}
	const name = "sentence-transformers/all-MiniLM-L6-v2"
	c, err := FromEnvironment()
	must(t, err)
	c.Cache = t.TempDir()
	snapshot, err := c.Model(t.Context(), name)
	must(t, err)
	weights, err := safetensors.Open(snapshot.Folder)
	must(t, err)
	defer weights.Close()
	if table, _ := weights.Tensor("embeddings.word_embeddings.weight"); !slices.Equal(table.Shape, []int{30522, 384}) {
		t.Errorf("the embedding has shape %v", table.Shape)
	}
	command := python(t, c, `
import sys, transformers
model = transformers.AutoModel.from_pretrained(sys.argv[1])
print(model.config.num_hidden_layers, transformers.AutoTokenizer.from_pretrained(sys.argv[1]).encode("hello"))`, name)
	command.Env = append(command.Env, "HF_HUB_OFFLINE=1")
	if got, want := output(t, command), "6 [101, 7592, 102]"; got != want {
		t.Errorf("transformers, offline, printed %q, want %q", got, want)
	}
}
