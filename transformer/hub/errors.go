package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Values of the Hub's X-Error-Code header.
const (
	gatedRepository  = "GatedRepo"
	revisionNotFound = "RevisionNotFound"
)

// silenceError is a request that got no answer, or only part of one.
type silenceError struct {
	what  string
	cause error
}

func (e *silenceError) Error() string { return e.what + ": " + e.cause.Error() }
func (e *silenceError) Unwrap() error { return e.cause }

// advanced marks a failed attempt that got further than any before it.
type advanced struct{ error }

func (e advanced) Unwrap() error { return e.error }

// statusError is a server's refusal.
type statusError struct {
	host          string
	status        int
	code, message string
	wait          time.Duration // what the server asks for before another try
	lookup        bool          // it answered a look-up, not a download
}

func newStatusError(response *http.Response) *statusError {
	start, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	text := strings.TrimSpace(string(start))
	if strings.HasPrefix(text, "<") { // a web page says nothing in its first line
		text = ""
	}
	return &statusError{
		host:    response.Request.URL.Host,
		status:  response.StatusCode,
		code:    response.Header.Get("X-Error-Code"),
		message: cmp.Or(response.Header.Get("X-Error-Message"), text),
		wait:    requestedWait(response),
	}
}

// exhaustedPattern finds the seconds until a used-up quota returns, in a RateLimit header.
var exhaustedPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func requestedWait(response *http.Response) time.Duration {
	wait := response.Header.Get("Retry-After")
	if date, err := http.ParseTime(wait); err == nil {
		return time.Until(date)
	}
	if match := exhaustedPattern.FindStringSubmatch(response.Header.Get("RateLimit")); wait == "" && match != nil {
		wait = match[1]
	}
	seconds, _ := strconv.ParseUint(wait, 10, 32)
	return time.Duration(seconds) * time.Second
}

func (e *statusError) temporary() bool {
	return e.status == http.StatusTooManyRequests || e.status == http.StatusRequestTimeout || e.status >= 500
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.host, e.status, http.StatusText(e.status)))
	if e.message != "" {
		text += fmt.Sprintf(": %.200q", e.message)
	}
	if e.wait > longestPause {
		text += fmt.Sprintf("; try again in %v", e.wait.Round(time.Second))
	}
	return text
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && refusal.code == code
}
