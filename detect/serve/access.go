package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// ErrNeedsToken is the error of [Listen] for an address that other machines could reach.
var ErrNeedsToken = errors.New("an address other than loopback needs a token")

// Listen opens a TCP address for a server with the given token, which may be empty only on loopback.
func Listen(address, token string) (net.Listener, error) {
	if err := checkToken(token); err != nil {
		return nil, err
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if token == "" && !resolved.IP.IsLoopback() {
		return nil, ErrNeedsToken
	}
	return net.Listen("tcp", resolved.String())
}

func checkToken(token string) error {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("the token must be one word of ASCII letters, digits and punctuation")
	}
	return nil
}

// authorize checks the token, which a public path does not need. A server with no token checks that
// the request is from a program on this machine.
func (s *Server) authorize(r *http.Request, public bool) error {
	if s.options.Token == "" {
		return checkLocal(r)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Comparing digests hides the token's length too.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(s.options.Token))
	if public || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
		return nil
	}
	return &failure{status: http.StatusUnauthorized, code: "invalid_api_key", message: `send the server's token as "Authorization: Bearer TOKEN"`}
}

// checkLocal refuses web pages too, since a browser runs them on this machine. A page's request
// has an Origin or a Sec-Fetch-Site or, if its own name was pointed at loopback, that name as its Host.
func checkLocal(r *http.Request) error {
	var stranger string
	switch host, site := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Sec-Fetch-Site"); {
	case !isLoopback((&url.URL{Host: r.RemoteAddr}).Hostname()):
		stranger = "other machines"
	case !isLoopback(host) && !strings.EqualFold(host, "localhost"):
		stranger = "a Host other than localhost or a loopback address"
	case len(r.Header.Values("Origin")) > 0 || site != "" && site != "none":
		stranger = "web pages"
	default:
		return nil
	}
	return &failure{status: http.StatusForbidden, message: "a server without a token does not answer " + stranger}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}
