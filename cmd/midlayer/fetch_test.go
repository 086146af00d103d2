package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var announcement = regexp.MustCompile(`(?m)^contacting (\S+) for .*\n`)

const (
	servedTokenizer = "../../tokenizer/testdata/bytelevel"
	servedCommit    = "0123456789abcdef0123456789abcdef01234567"
)

// network is all that the command can reach by HTTP: a Hub that has one tokenizer, the store that
// it redirects to, and a proxy for every other address.
type network struct {
	hub, store, proxy *httptest.Server
	home              string

	mutex     sync.Mutex
	connected []string
}

// newNetwork's store answers through send.
func newNetwork(t *testing.T, send func(w http.ResponseWriter, r *http.Request, content []byte)) *network {
	content, err := os.ReadFile(filepath.Join(servedTokenizer, "tokenizer.json"))
	if err != nil {
		t.Fatal(err)
	}
	n := &network{home: t.TempDir()}
	n.proxy = n.listen(t, http.NotFound)
	n.store = n.listen(t, func(w http.ResponseWriter, r *http.Request) { send(w, r, content) })
	n.hub = n.listen(t, func(w http.ResponseWriter, r *http.Request) {
		switch path.Base(r.URL.Path) {
		case "main":
			fmt.Fprintf(w, `{"sha": %q}`, servedCommit)
		case servedCommit:
			fmt.Fprintf(w, `[{"type": "file", "path": "tokenizer.json", "size": %d, "lfs": {"oid": "%x"}}]`, len(content), sha256.Sum256(content))
		default:
			http.Redirect(w, r, n.store.URL, http.StatusFound)
		}
	})
	return n
}

func (n *network) listen(t *testing.T, handle http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handle)
	server.Config.ConnState = func(connection net.Conn, state http.ConnState) {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		if host := connection.LocalAddr().String(); state == http.StateNew && !slices.Contains(n.connected, host) {
			n.connected = append(n.connected, host)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// contacts returns the hosts that were connected to since it was last called, in order.
func (n *network) contacts() (hosts []string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	hosts, n.connected = n.connected, nil
	return hosts
}

func (n *network) command(t *testing.T, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), "midlayer", args...)
	command.Env = slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(?i:HF_|HUGGING|TRANSFORMERS_|\w+_PROXY=)`).MatchString)
	command.Env = append(command.Env, "HF_HOME="+n.home, "HF_ENDPOINT="+n.hub.URL, "HTTP_PROXY="+n.proxy.URL, "HTTPS_PROXY="+n.proxy.URL,
		"GORACE=atexit_sleep_ms=0")
	return command
}

func sendWhole(w http.ResponseWriter, r *http.Request, content []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func TestContactsOnlyWhatItAnnounces(t *testing.T) {
	n := newNetwork(t, sendWhole)
	hub, store := n.hub.Listener.Addr().String(), n.store.Listener.Addr().String()
	study := []string{"run", "-device=cpu", "-model=random:tiny", "-n=40", "-methods=linear", "-out", t.TempDir(), "-tokenizer"}
	for _, step := range []struct {
		name       string
		args, want []string
	}{
		{"a download", []string{"tokenize", "-model", "owner/name"}, []string{hub, store}},
		{"a cached branch", []string{"tokenize", "-model", "owner/name"}, []string{hub}},
		{"a cached commit", append(slices.Clone(study), "owner/name@"+servedCommit), nil},
		{"a folder", append(slices.Clone(study), servedTokenizer), nil},
	} {
		output, err := n.command(t, step.args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", step.name, err, output)
		}
		var announced []string
		for _, match := range announcement.FindAllStringSubmatch(string(output), -1) {
			announced = append(announced, match[1])
		}
		if contacted := n.contacts(); !slices.Equal(announced, step.want) || !slices.Equal(contacted, step.want) {
			t.Errorf("%s: announced %q and contacted %q, want %q", step.name, announced, contacted, step.want)
		}
	}
}

func TestInterruptStopsADownload(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send a process Ctrl-C")
	}
	const sent = 1000
	n := newNetwork(t, func(w http.ResponseWriter, r *http.Request, content []byte) {
		if r.Header.Get("Range") == fmt.Sprintf("bytes=%d-", sent) {
			sendWhole(w, r, content)
			return
		}
		w.Write(content[:sent])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	var stderr strings.Builder
	command := n.command(t, "tokenize", "-model", "owner/name")
	command.Stderr = &stderr
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for arrived := false; !arrived; time.Sleep(5 * time.Millisecond) {
		if len(ended) > 0 {
			t.Fatalf("ended before the download: %s", &stderr)
		}
		if partial, _ := filepath.Glob(filepath.Join(n.home, "hub/*/blobs/*.incomplete")); partial != nil {
			content, _ := os.ReadFile(partial[0])
			arrived = len(content) == sent
		}
	}
	command.Process.Signal(os.Interrupt)
	select {
	case err := <-ended:
		if fmt.Sprint(err) != "exit status 1" || !strings.HasSuffix(stderr.String(), "midlayer: interrupted\n") {
			t.Fatalf("%v: %s", err, &stderr)
		}
	case <-time.After(time.Second):
		t.Fatal("still running a second after Ctrl-C")
	}
	// The store completes only a download that resumes from the right byte.
	if output, err := n.command(t, "tokenize", "-model", "owner/name").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
