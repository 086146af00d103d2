package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// failure is an error with its place in OpenAI's error object.
type failure struct {
	status               int
	message, param, code string
}

func (f *failure) Error() string { return f.message }

var (
	errBusy   = &failure{status: http.StatusTooManyRequests, code: "queue_full", message: "the server's queue is full; try again shortly"}
	errClosed = &failure{status: http.StatusServiceUnavailable, message: "the server is shutting down"}
)

// invalid is the client's mistake in a parameter, which may be none in particular.
func invalid(param, format string, args ...any) *failure {
	return &failure{status: http.StatusBadRequest, param: param, message: fmt.Sprintf(format, args...)}
}

// reply writes one response: a JSON value, or a stream of them as server-sent events.
type reply struct {
	w         http.ResponseWriter
	timeout   time.Duration // of each write
	streaming bool
	events    []byte // yet to be written
	err       error  // of the connection
}

func (r *reply) send(value any) error { return r.sendStatus(http.StatusOK, value) }

func (r *reply) sendStatus(status int, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Length", fmt.Sprint(len(text)+1))
	r.begin(status, "application/json")
	return r.write(append(text, '\n'))
}

func (r *reply) begin(status int, contentType string) {
	header := r.w.Header()
	header.Set("Content-Type", contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	r.w.WriteHeader(status)
}

// write gives up on a client that stops reading. A writer that lacks deadlines or flushing still works.
func (r *reply) write(text []byte) error {
	controller := http.NewResponseController(r.w)
	_ = controller.SetWriteDeadline(time.Now().Add(r.timeout))
	if _, r.err = r.w.Write(text); r.err == nil {
		if err := controller.Flush(); !errors.Is(err, http.ErrNotSupported) {
			r.err = err
		}
	}
	if r.err == nil {
		_ = controller.SetWriteDeadline(time.Time{})
	}
	return r.err
}

// event adds a value to the stream, to be written by flush.
func (r *reply) event(value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		r.events = fmt.Appendf(r.events, "data: %s\n\n", text)
	}
	return err
}

func (r *reply) flush() error {
	if !r.streaming {
		r.streaming = true
		r.begin(http.StatusOK, "text/event-stream")
	}
	events := r.events
	r.events = r.events[:0]
	return r.write(events)
}

// endStream tells the client that the stream is whole.
func (r *reply) endStream() error {
	r.events = append(r.events, "data: [DONE]\n\n"...)
	return r.flush()
}

// fail reports an error, as a stream's last event if one has begun. If that fails, nobody is listening.
func (r *reply) fail(err error) {
	f, known := errors.AsType[*failure](err)
	if !known {
		f = &failure{status: http.StatusInternalServerError, message: err.Error()}
	}
	kind := "invalid_request_error"
	switch header := r.w.Header(); f.status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
		header.Set("Retry-After", "1")
	case http.StatusServiceUnavailable:
		kind = "server_error"
	case http.StatusInternalServerError, http.StatusGatewayTimeout:
		kind = "server_error"
		header.Set("X-Should-Retry", "false") // OpenAI's clients would repeat the work twice
	}
	orNull := func(text string) any {
		if text == "" {
			return nil
		}
		return text
	}
	value := map[string]any{"error": map[string]any{"message": f.message, "type": kind, "param": orNull(f.param), "code": orNull(f.code)}}
	switch {
	case r.err != nil:
	case r.streaming:
		_ = errors.Join(r.event(value), r.flush())
	default:
		_ = r.sendStatus(f.status, value)
	}
}
