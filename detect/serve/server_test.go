package serve

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// endless is more work than any test waits for.
const endless = `"n": 32, "max_tokens": 4000, "stream": true`

func TestPaths(t *testing.T) {
	s := start(t, Options{})
	for path, want := range map[string]string{"/healthz": `"ok"`, "/v1/models": `"id":"tiny"`, "/v1/models/tiny": `"object":"model"`} {
		if got := s.call(path, ""); got.status != 200 || !strings.Contains(string(got.body), want) {
			t.Errorf("%s gives %d %s", path, got.status, got.body)
		}
	}
	wantFailure(t, s.call("/v1/completions", "{}"), 404, "no such path")
	wantFailure(t, s.call("/v1/models/other", ""), 404, "no such path")
	wantFailure(t, s.call(scorePath, ""), 405, "use POST")
	wantFailure(t, s.call("/healthz", "{}"), 405, "use GET")
	wantFailure(t, s.call(scorePath, "{}", "Content-Encoding: gzip"), 415, "uncompressed")
}

func TestWithoutATokenOnlyLocalProgramsAreServed(t *testing.T) {
	s, row := start(t, Options{}), rowBody("Hi", "Ho")
	for _, header := range []string{"Host: localhost:80", "Host: LOCALHOST", "Host: [::1]:8080", "Authorization: Bearer unused", "Sec-Fetch-Site: none"} {
		if got := s.call(scorePath, row, header); got.status != 200 {
			t.Errorf("%s gives %s", header, got.body)
		}
	}
	for _, header := range []string{
		"Host: page.invalid", "Host: localhost.page.invalid", "Host: 127.0.0.1.page.invalid",
		"Origin: http://page.invalid", "Origin: http://localhost:3000", "Origin: null", "Sec-Fetch-Site: cross-site",
	} {
		wantFailure(t, s.call(scorePath, row, header), 403, "without a token")
		wantFailure(t, s.call("/v1/models", "", header), 403, "without a token")
	}
	// As when the handler is mounted on a server that listens widely.
	recorder, remote := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://localhost/v1/models", nil)
	s.ServeHTTP(recorder, remote)
	wantFailure(t, read(recorder.Result()), 403, "other machines")

	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(address, ""); !errors.Is(err, ErrNeedsToken) {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

func TestToken(t *testing.T) {
	s, row := start(t, Options{Token: "sesame"}), rowBody("Hi", "Ho")
	for _, header := range []string{"Accept: */*", "Authorization: Bearer", "Authorization: Bearer sesam", "Authorization: Bearer sesame1", "Authorization: Basic sesame"} {
		wantFailure(t, s.call(scorePath, row, header), 401, "token")
		wantFailure(t, s.call("/v1/models", "", header), 401, "token")
	}
	if got := s.call(scorePath, row, "Authorization: bearer sesame", "Host: server.invalid"); got.status != 200 || s.call("/healthz", "").status != 200 {
		t.Errorf("the right token gives %s", got.body)
	}
	if _, err := Listen("127.0.0.1:0", "two\nlines"); err == nil {
		t.Error("a token that no header can hold was accepted")
	}
}

// dial begins a request by hand.
func (s *site) dial(path, header, body string) net.Conn {
	connection := must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))
	s.t.Cleanup(func() { connection.Close() })
	must(fmt.Fprintf(connection, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n%s", path, header, body))
	return connection
}

func answerOn(connection net.Conn) response {
	return read(must(http.ReadResponse(bufio.NewReader(connection), nil)))
}

func TestBodiesAreBounded(t *testing.T) {
	s, row := start(t, Options{}), rowBody("Hi", "Ho")
	wantFailure(t, answerOn(s.dial(scorePath, fmt.Sprint("Content-Length: ", maxBodyBytes+1), "")), 413, "4 MiB")
	chunk := fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", maxBodyBytes+1, strings.Repeat(" ", maxBodyBytes+1))
	wantFailure(t, answerOn(s.dial(scorePath, "Transfer-Encoding: chunked", chunk)), 413, "4 MiB")
	await(t, func() bool { return s.bodyBytes.Load() == 0 })

	s.bodyBytes.Add(maxHeldBytes - int64(len(row)))
	wantFailure(t, s.call(scorePath, row+" "), 429, "full")
	await(t, func() bool { return s.bodyBytes.Load() == maxHeldBytes-int64(len(row)) })
	if got := s.call(scorePath, row); got.status != 200 {
		t.Errorf("a body that fits gets %s", got.body)
	}
}

func TestFullQueueAndDisconnection(t *testing.T) {
	s := start(t, Options{Queue: 1})
	ctx, leave := context.WithCancel(t.Context())
	s.device.gate.Lock()
	defer must(s.open(ctx, chatPath, chatBody("Hi", endless))).Body.Close()
	got := s.call(scorePath, rowBody("Hi", "Ho"))
	if wantFailure(t, got, 429, "full"); got.header.Get("Retry-After") == "" || s.call("/healthz", "").status != 200 {
		t.Errorf("the headers are %v", got.header)
	}
	leave()
	await(t, func() bool { return len(s.places) == 0 })
	s.device.gate.Unlock()
	busy := make(chan bool)
	await(t, func() bool {
		return s.engine.do(t.Context(), func() { busy <- s.engine.generating() }) == nil && !<-busy
	})
	if steps := s.device.steps.Load(); steps > 1 || s.call(scorePath, rowBody("Hi", "Ho")).status != 200 {
		t.Errorf("generation went on for %d steps, or kept its place", steps)
	}
}

func TestStalledSenderHoldsNoPlace(t *testing.T) {
	t.Parallel()
	s := start(t, Options{Queue: 1}, func(s *Server) { s.transferTimeout = time.Second })
	stalled := s.dial(scorePath, "Content-Length: 100", "{")
	await(t, func() bool { return s.bodyBytes.Load() == 1 })
	if got := s.call(scorePath, rowBody("Hi", "Ho")); got.status != 200 {
		t.Errorf("another client gets %s", got.body)
	}
	wantFailure(t, answerOn(stalled), 408, "in time")
}

// deaf is a connection that is never read, and so takes nothing until its deadline.
type deaf struct {
	httptest.ResponseRecorder
	writing, expired chan struct{}
	deadline         time.Time
}

func (d *deaf) SetWriteDeadline(deadline time.Time) error {
	d.deadline = deadline
	return nil
}

func (d *deaf) Write([]byte) (int, error) {
	close(d.writing)
	<-d.expired
	return 0, io.ErrClosedPipe
}

func TestSlowReaderStallsNobody(t *testing.T) {
	s, slow, ended := start(t, Options{}), &deaf{writing: make(chan struct{}), expired: make(chan struct{})}, make(chan struct{})
	request := httptest.NewRequest(http.MethodPost, "http://localhost"+chatPath, strings.NewReader(chatBody("Hi", endless)))
	request.RemoteAddr = "127.0.0.1:1"
	go func() {
		defer close(ended)
		s.ServeHTTP(slow, request)
	}()
	<-slow.writing
	if got := s.chat("Ho", `"max_tokens": 50`); got.status != 200 || slow.deadline.IsZero() {
		t.Errorf("another client gets %s, and the slow one until %v", got.body, slow.deadline)
	}
	close(slow.expired)
	<-ended
}

func TestTimeout(t *testing.T) {
	s := start(t, Options{Timeout: 50 * time.Millisecond})
	s.device.gate.Lock()
	defer s.device.gate.Unlock()
	wantFailure(t, s.chat("Hi", `"n": 1`), 504, "limit of 50ms")
	wantFailure(t, s.call(scorePath, rowBody("Hi", "Ho")), 504, "limit of 50ms")
}

func TestShutdownLetsAnswersFinish(t *testing.T) {
	s := start(t, Options{})
	s.device.gate.Lock()
	stream := must(s.open(t.Context(), chatPath, chatBody("Hi", `"max_tokens": 40, "stream": true`)))
	s.stop()
	time.AfterFunc(50*time.Millisecond, s.device.gate.Unlock)
	if got := read(stream); !got.whole || got.Risk == nil || s.served() != nil {
		t.Errorf("the stream is %s, and Serve returns %v", got.body, s.served())
	}
}

func TestShutdownEndsWhatTakesTooLong(t *testing.T) {
	s := start(t, Options{}, func(s *Server) { s.graceTimeout = time.Millisecond })
	stream := must(s.open(t.Context(), chatPath, chatBody("Hi", endless)))
	s.stop()
	got := read(stream)
	if wantFailure(t, got, 200, "shutting down"); got.whole || s.served() != nil {
		t.Errorf("the stream claims to be whole, or Serve returns %v", s.served())
	}
}

func TestDeviceFailureIsNeverARisk(t *testing.T) {
	s, broken := start(t, Options{}), errors.New("the card is gone")
	s.device.failure.Store(&broken)
	wantFailure(t, s.call(scorePath, rowBody("Hi", "Ho")), 500, "the card is gone")
	if wantFailure(t, s.chat("Hi", `"n": 1`), 503, "shutting down"); !errors.Is(s.served(), broken) {
		t.Errorf("Serve returns %v", s.served())
	}
}
