package hub

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1") // the command line, parsed later, can override it
	os.Exit(m.Run())
}

func TestFromEnvironment(t *testing.T) {
	home := t.TempDir()
	at := func(path string) string { return filepath.Join(home, path) }
	must(t, replaceFile(at(".cache/huggingface/token"), []byte("default\n")))
	must(t, replaceFile(at("other/token"), []byte("\ufeffother\r\n")))
	standard := at(".cache/huggingface/hub")
	for settings, want := range map[string]Client{
		"":                                     {Cache: standard, Token: "default"},
		"HF_HOME=~/other":                      {Cache: at("other/hub"), Token: "other"},
		"HF_HOME=$HOME/other XDG_CACHE_HOME=x": {Cache: at("other/hub"), Token: "other"},
		"XDG_CACHE_HOME=~/x":                   {Cache: at("x/huggingface/hub")},
		"HF_HUB_CACHE=a HUGGINGFACE_HUB_CACHE=b HF_TOKEN=c HUGGING_FACE_HUB_TOKEN=d": {Cache: "a", Token: "c"},
		"HUGGINGFACE_HUB_CACHE=b HUGGING_FACE_HUB_TOKEN=d":                           {Cache: "b", Token: "d"},
		"HF_TOKEN_PATH=~/other/token HF_HUB_OFFLINE=0":                               {Cache: standard, Token: "other"},
		"HF_HUB_DISABLE_IMPLICIT_TOKEN=1 HF_HUB_OFFLINE=yes":                         {Cache: standard, Offline: true},
		"HOME= USERPROFILE= TRANSFORMERS_OFFLINE=True HF_ENDPOINT=e":                 {Endpoint: "e", Offline: true},
		"HF_HUB_ETAG_TIMEOUT=1500000000 HF_HUB_DOWNLOAD_TIMEOUT=300": {
			Cache: standard, Token: "default", LookupTimeout: 1500000000 * time.Second, DownloadTimeout: 300 * time.Second,
		},
	} {
		t.Run(settings, func(t *testing.T) {
			for _, variable := range os.Environ() {
				if name, _, _ := strings.Cut(variable, "="); isHubVariable(name) {
					t.Setenv(name, "")
				}
			}
			t.Setenv("HOME", home)
			t.Setenv("USERPROFILE", home)
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			got, err := FromEnvironment()
			must(t, err)
			if difference := cmp.Diff(want, *got, cmp.AllowUnexported(Client{})); difference != "" {
				t.Error(difference)
			}
		})
	}
}

func isHubVariable(name string) bool {
	return strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" || name == "XDG_CACHE_HOME"
}
