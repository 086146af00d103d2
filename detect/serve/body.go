package serve

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"unicode/utf8"
)

const (
	maxBodyBytes = 4 << 20
	// maxHeldBytes bounds the bodies of all requests together.
	maxHeldBytes = 64 << 20
)

var errTooLarge = &failure{status: http.StatusRequestEntityTooLarge, message: fmt.Sprintf("the body exceeds the limit of %d MiB", maxBodyBytes>>20)}

// budgetedBody counts a body against the server's total as it arrives, so that a client that
// stalls holds no more than it has sent.
type budgetedBody struct {
	source io.Reader
	held   *atomic.Int64
	own    int64
}

func (b *budgetedBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if b.own += int64(n); b.held.Add(int64(n)) > maxHeldBytes {
		return n, errBusy
	}
	return n, err
}

func (b *budgetedBody) release() { b.held.Add(-b.own) }

// read returns a request's body, which is UTF-8.
func (b *budgetedBody) read(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, &failure{status: http.StatusUnsupportedMediaType, message: "send the body uncompressed"}
	}
	b.source = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	text, err := io.ReadAll(b)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, errTooLarge
	case errors.Is(err, errBusy):
		return nil, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, &failure{status: http.StatusRequestTimeout, message: "the body did not arrive in time"}
	case err != nil:
		return nil, invalid("", "the body was cut short")
	case !utf8.Valid(text):
		return nil, invalid("", "the body is not UTF-8")
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

// object is a JSON object whose fields are taken one by one, so that those left over can be
// refused. A null is as good as no field. The first fault is kept.
type object struct {
	path   string // in the request, with a final dot; empty at the top
	fields map[string]json.RawMessage
	err    error
}

// parseObject reads the value at a path of the request, or the whole body if that is empty.
func parseObject(path string, text []byte) *object {
	o := &object{path: path}
	err := json.Unmarshal(text, &o.fields)
	switch syntax, broken := errors.AsType[*json.SyntaxError](err); {
	case broken:
		o.err = invalid("", "the body is not JSON: %v, at byte %d", syntax, syntax.Offset)
	case o.fields == nil && path == "":
		o.err = invalid("", "the body must be a JSON object")
	case o.fields == nil:
		o.err = invalid(path, "%s must be an object", path)
	case path != "":
		o.path += "."
	}
	maps.DeleteFunc(o.fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return o
}

func (o *object) note(err error) {
	if o.err == nil {
		o.err = err
	}
}

// require notes a fault unless a field is as it must be.
func (o *object) require(holds bool, name, what string) {
	if !holds {
		o.note(invalid(o.path+name, "%s%s must be %s", o.path, name, what))
	}
}

// take decodes a field, if it is there, and reports whether it was. It must then pass the check, if any.
func (o *object) take(name string, into any, what string, check func() bool) bool {
	text, present := o.fields[name]
	if present {
		delete(o.fields, name)
		o.require(json.Unmarshal(text, into) == nil && (check == nil || check()), name, what)
	}
	return present
}

// allow accepts fields that the server does not act on, if they have one of the values that ask
// for nothing, in JSON's compact form. A field with no values listed may have any.
func (o *object) allow(harmless map[string][]string) {
	for name, values := range harmless {
		var value any
		if json.Unmarshal(o.fields[name], &value) == nil {
			// Numbers such as 0.0 come out as 0. What was just decoded always encodes.
			if text, _ := json.Marshal(value); values == nil || slices.Contains(values, string(text)) {
				delete(o.fields, name)
			}
		}
	}
}

// finish returns the first fault, which may be a field that nothing took.
func (o *object) finish() error {
	if o.err != nil || len(o.fields) == 0 {
		return o.err
	}
	name := fmt.Sprintf("%s%.60s", o.path, slices.Min(slices.Collect(maps.Keys(o.fields))))
	return &failure{status: http.StatusBadRequest, param: name, code: "unsupported_parameter", message: fmt.Sprintf("this server does not support %q; leave it out", name)}
}
