// Package serve answers HTTP requests with a detector: it scores given answers at /v1/score, and
// generates answers with their risk at /v1/chat/completions, in the form of OpenAI's API.
//
// One goroutine owns the model, and requests share its batches. Each connection's goroutine parses,
// tokenizes and writes, so no client can hold up another. Nothing is logged.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/transformer"
)

// The defaults of [Options].
const (
	DefaultQueue   = 256
	DefaultTimeout = 10 * time.Minute
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// transferTimeout is for reading a request, and for each write of a response.
	transferTimeout = 30 * time.Second
	// graceTimeout is what requests under way get at shutdown.
	graceTimeout   = 25 * time.Second
	maxHeaderBytes = 32 << 10
)

// Options are a server's settings. The zero value serves this machine's programs alone.
type Options struct {
	// Token, if set, must come with every request as "Authorization: Bearer TOKEN". Without one,
	// requests from other machines and from web pages are refused.
	Token string
	// Queue is the most requests under way or waiting. More get status 429.
	Queue int
	// Timeout is the longest that a request may wait and run.
	Timeout time.Duration
	// Samples and CacheTokens size generation, as in [transformer.Batching].
	Samples, CacheTokens int
}

// Server is an [http.Handler]. It has the scorer's model to itself until it is closed.
type Server struct {
	options Options
	scorer  *detect.Scorer
	engine  *engine
	started time.Time

	places    chan struct{} // of the queue
	parsers   chan struct{} // parsing takes many times a body's size
	bodyBytes atomic.Int64  // of the requests being read or answered

	transferTimeout, graceTimeout time.Duration
}

// New starts a server's model loop. ctx bounds only the start.
func New(ctx context.Context, scorer *detect.Scorer, options Options) (*Server, error) {
	options.Queue, options.Timeout = cmp.Or(options.Queue, DefaultQueue), cmp.Or(options.Timeout, DefaultTimeout)
	if options.Queue < 0 || options.Timeout < 0 {
		return nil, errors.New("the queue's length and the timeout cannot be negative")
	}
	if err := checkToken(options.Token); err != nil {
		return nil, err
	}
	s := &Server{
		options: options, scorer: scorer, started: time.Now(), transferTimeout: transferTimeout, graceTimeout: graceTimeout,
		places: make(chan struct{}, options.Queue), parsers: make(chan struct{}, max(runtime.GOMAXPROCS(0), 4)),
	}
	var batcher *transformer.Batcher
	if s.Chats() == nil {
		var err error
		settings := transformer.Batching{Hooks: scorer.Detector.Hooks(), Samples: options.Samples, CacheTokens: options.CacheTokens}
		if batcher, err = scorer.Model.NewBatcher(ctx, settings); err != nil {
			return nil, err
		}
	}
	s.engine = startEngine(scorer.ScoreEncoded, batcher)
	return s, nil
}

// Close ends the requests under way with status 503, and gives the model back to the caller.
func (s *Server) Close() { s.engine.stop() }

// Serve answers on a listener until ctx ends, and then lets requests under way finish for up to
// 25 seconds. It closes the listener and the server. An error is the listener's or the device's.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: s, MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: s.transferTimeout, IdleTimeout: idleTimeout,
	}
	defer server.Close()
	shutDown := func(patience time.Duration) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_ = server.Shutdown(ctx) // what is left is ended next
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case <-ctx.Done():
		shutDown(s.graceTimeout)
	case <-s.engine.done:
	case err = <-failed:
	}
	s.Close()
	shutDown(time.Second) // for the last requests to be told
	return cmp.Or(s.engine.failure, err)
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &reply{w: w, timeout: s.transferTimeout}
	if err := s.route(out, r); err != nil {
		out.fail(err)
	}
}

func (s *Server) route(out *reply, r *http.Request) error {
	path := strings.TrimSuffix(r.URL.Path, "/")
	if err := s.authorize(r, path == "/healthz"); err != nil {
		return err
	}
	var get func() error
	var post parser
	switch name, one := strings.CutPrefix(path, "/v1/models/"); {
	case path == "/v1/score":
		post = s.parseScore
	case path == "/v1/chat/completions":
		post = s.parseChat
	case path == "/v1/models":
		get = func() error { return out.send(map[string]any{"object": "list", "data": []any{s.model()}}) }
	case one && name == s.modelName():
		get = func() error { return out.send(s.model()) }
	case path == "/healthz":
		get = func() error {
			if err := context.Cause(s.engine.ctx); err != nil {
				return err
			}
			return out.send(map[string]any{"status": "ok"})
		}
	default:
		return &failure{status: http.StatusNotFound, message: "no such path; there are /v1/score, /v1/chat/completions, /v1/models and /healthz"}
	}
	allowed := http.MethodPost
	switch {
	case post != nil && r.Method == http.MethodPost:
		return s.handle(out, r, post)
	case get != nil && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		return get()
	case get != nil:
		allowed = http.MethodGet
	}
	out.w.Header().Set("Allow", allowed)
	return &failure{status: http.StatusMethodNotAllowed, message: "use " + allowed}
}

func (s *Server) modelName() string { return s.scorer.Detector.Model.Name }

func (s *Server) model() map[string]any {
	return map[string]any{"id": s.modelName(), "object": "model", "created": s.started.Unix(), "owned_by": "midlayer"}
}

// parser checks and tokenizes a request's body, and returns the work that answers it.
type parser func(body []byte) (work func(ctx context.Context, out *reply) error, err error)

// handle takes a request through the queue. It takes no place there until its body has arrived.
func (s *Server) handle(out *reply, r *http.Request, parse parser) error {
	body := &budgetedBody{held: &s.bodyBytes}
	defer body.release()
	text, err := body.read(out.w, r)
	if err != nil {
		return err
	}
	select {
	case s.places <- struct{}{}:
		defer func() { <-s.places }()
	default:
		return errBusy
	}

	late := &failure{status: http.StatusGatewayTimeout, code: "timeout", message: fmt.Sprintf("the request took longer than the server's limit of %s", s.options.Timeout)}
	ctx, expire := context.WithTimeoutCause(r.Context(), s.options.Timeout, late)
	defer expire()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.engine.ctx, func() { cancel(context.Cause(s.engine.ctx)) })()

	select {
	case s.parsers <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	work, err := func() (func(context.Context, *reply) error, error) {
		defer func() { <-s.parsers }()
		return parse(text)
	}()
	if err != nil {
		return err
	}
	return work(ctx, out)
}
