package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxRedirects = 10
	maxTries     = 5
	longestPause = time.Minute
	parallelism  = 4
)

// session is the state of one call of a Client.
type session struct {
	*Client
	endpoint  *url.URL // nil when the call does not concern the Hub
	impatient bool     // try nothing twice
	reached   atomic.Bool

	mutex    sync.Mutex
	progress Progress
	waiters  int
	hosts    []string // announced so far
}

func (c *Client) hubSession(name string) (*session, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(strings.TrimSpace(c.Endpoint), DefaultEndpoint), "/"))
	if err != nil || !isWebAddress(endpoint) {
		return nil, errors.New("HF_ENDPOINT must be an address such as https://hub.example.org")
	}
	if strings.ContainsFunc(c.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the Hugging Face token holds a character that no token has; check HF_TOKEN or the token file")
	}
	return &session{Client: c, endpoint: endpoint, progress: Progress{Name: name}}, nil
}

func isWebAddress(u *url.URL) bool {
	return (u.Scheme == "https" || u.Scheme == "http") && u.Host != ""
}

func (s *session) lookupTimeout() time.Duration   { return cmp.Or(s.LookupTimeout, 10*time.Second) }
func (s *session) downloadTimeout() time.Duration { return cmp.Or(s.DownloadTimeout, 30*time.Second) }

// report adds to the bytes done, the bytes expected and the downloads that wait for a lock.
func (s *session) report(done, total int64, waiters int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.progress.Done += done
	s.progress.Total += total
	s.waiters += waiters
	s.progress.Waiting = s.waiters > 0
	if s.Progress != nil && (done != 0 || waiters != 0) {
		s.Progress(s.progress)
	}
}

func (s *session) announce(host string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.Contact != nil && !slices.Contains(s.hosts, host) {
		s.hosts = append(s.hosts, host)
		s.Contact(host, s.progress.Name)
	}
}

// RoundTrip carries every request, redirects too. It adds the token hop by hop: net/http's own rule
// would pass it on to subdomains and other ports, and the Hub redirects to its subdomains.
func (s *session) RoundTrip(request *http.Request) (*http.Response, error) {
	s.announce(request.URL.Host)
	if s.Token != "" && s.endpoint != nil && request.URL.Scheme == s.endpoint.Scheme && request.URL.Host == s.endpoint.Host {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	return cmp.Or(s.transport, sharedTransport).RoundTrip(request)
}

// sharedTransport speaks only HTTP/1, as huggingface_hub does. Under HTTP/2 all downloads would
// share one connection, and a retry would reuse it after it had stalled.
var sharedTransport http.RoundTripper = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         new(net.Dialer).DialContext, // setting this turns HTTP/2 off
	MaxIdleConnsPerHost: parallelism,
	IdleConnTimeout:     30 * time.Second,
}

var (
	errStalled  = errors.New("timed out")
	errRedirect = errors.New("refused a redirect")
)

func checkRedirect(request *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("%w: there were more than %d", errRedirect, maxRedirects)
	}
	if via[len(via)-1].URL.Scheme == "https" && request.URL.Scheme != "https" {
		return fmt.Errorf("%w from https to %s", errRedirect, request.URL.Scheme)
	}
	return nil
}

// get makes one request and hands a successful response to use. It gives up when the server has
// been silent for the timeout, however long the whole transfer takes.
func (s *session) get(parent context.Context, address string, header http.Header, timeout time.Duration, use func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	watchdog := time.AfterFunc(timeout, func() { cancel(errStalled) })
	defer watchdog.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("User-Agent", "midlayer")
	response, err := (&http.Client{Transport: s, CheckRedirect: checkRedirect}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// The full address stays out of messages: after a redirect it holds a signature.
		if errors.Is(err, errRedirect) {
			return failure.Err
		}
		host := request.URL.Host
		if last, err := url.Parse(failure.URL); err == nil {
			host = last.Host
		}
		return &silenceError{"cannot reach " + host, cmp.Or(context.Cause(ctx), failure.Err)}
	}
	defer response.Body.Close()
	s.reached.Store(true)
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		return newStatusError(response)
	}
	response.Body = &watchedBody{response.Body, ctx, response.Request.URL.Host, watchdog, timeout}
	return use(response)
}

func ignoreBody(*http.Response) error { return nil }

// watchedBody runs the watchdog while it waits for bytes, and marks its errors as the network's.
type watchedBody struct {
	io.ReadCloser
	ctx      context.Context
	host     string
	watchdog *time.Timer
	timeout  time.Duration
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	b.watchdog.Reset(b.timeout)
	count, err := b.ReadCloser.Read(buffer)
	b.watchdog.Stop()
	if err != nil && err != io.EOF {
		err = &silenceError{"lost the connection to " + b.host, cmp.Or(context.Cause(b.ctx), err)}
	}
	return count, err
}

// retry calls try until it succeeds, fails for good, or fails maxTries times without advancing.
// A server that has never answered gets one try, so that having no network is reported at once.
func (s *session) retry(ctx context.Context, try func() error) error {
	for failures := 0; ; failures++ {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.As(err, new(advanced)) {
			failures = 0
		}
		pause := cmp.Or(s.firstPause, 500*time.Millisecond) << failures
		again := errors.As(err, new(*silenceError)) && s.reached.Load()
		if refusal, ok := errors.AsType[*statusError](err); ok {
			again = refusal.temporary() && refusal.wait <= longestPause
			pause = max(pause, refusal.wait)
		}
		if !again || s.impatient || failures+1 == maxTries {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

// inParallel calls work for each name, a few at a time, and stops at the first error.
func inParallel(parent context.Context, names []string, work func(context.Context, string) error) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	slots := make(chan struct{}, parallelism)
	var group sync.WaitGroup
	for _, name := range names {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		group.Go(func() {
			if err := work(ctx, name); err != nil {
				cancel(err)
			}
			<-slots
		})
	}
	group.Wait()
	return context.Cause(ctx)
}
