package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// hashPattern matches a Git object id or a SHA-256.
var hashPattern = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

// File returns the path of a verified copy of the file at address, which it downloads into folder
// unless it is there already. The path ends in the address's own file name. No token is sent.
func (c *Client) File(ctx context.Context, address, sha256Hex, folder string) (string, error) {
	parsed, err := url.Parse(address)
	if err != nil || !isWebAddress(parsed) || !isPlainPath(path.Base(parsed.Path)) {
		return "", fmt.Errorf("%q is not the http or https address of a file", address)
	}
	name := path.Base(parsed.Path)
	d := download{url: address, hash: strings.ToLower(sha256Hex), size: unknownSize}
	if len(d.hash) != 2*sha256.Size || !hashPattern.MatchString(d.hash) {
		return "", fmt.Errorf("%s: %q is not a SHA-256", name, sha256Hex)
	}
	d.path, d.lockPath = filepath.Join(folder, d.hash, name), filepath.Join(folder, d.hash+".lock")
	if d.present(ctx) {
		return d.path, nil
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	if c.Offline {
		return "", fmt.Errorf("%s is not cached, and HF_HUB_OFFLINE forbids a download", name)
	}
	if err := (&session{Client: c, progress: Progress{Name: name}}).download(ctx, d); err != nil {
		return "", fmt.Errorf("downloading %s: %w", name, err)
	}
	return d.path, nil
}

// download describes a file to fetch.
type download struct {
	url, hash      string
	size           int64
	path, lockPath string
	link           string // where the file must appear as well, if anywhere
}

func (d download) newHash() hash.Hash {
	if len(d.hash) == 2*sha256.Size {
		return sha256.New()
	}
	object := sha1.New()
	fmt.Fprintf(object, "blob %d\x00", d.size)
	return object
}

// present reports whether the file is in place. Blobs are trusted by name and size, as they are
// too large to hash at every start; a file of unknown size is hashed.
func (d download) present(ctx context.Context) bool {
	if d.size != unknownSize {
		return hasSize(d.path, d.size)
	}
	file, err := os.Open(d.path)
	if err != nil {
		return false
	}
	defer file.Close()
	sum := d.newHash()
	_, err = hashFile(ctx, sum, file)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == d.hash
}

// hashFile reads in pieces, so that gigabytes on the disk do not delay an interruption.
func hashFile(ctx context.Context, sum hash.Hash, file *os.File) (length int64, err error) {
	for ctx.Err() == nil {
		count, err := io.CopyN(sum, file, 1<<20)
		if length += count; err == io.EOF {
			return length, nil
		} else if err != nil {
			return length, err
		}
	}
	return length, ctx.Err()
}

// download puts the file in place, unless another process does so first.
func (s *session) download(ctx context.Context, d download) error {
	if err := cmp.Or(os.MkdirAll(filepath.Dir(d.path), 0o777), os.MkdirAll(filepath.Dir(d.lockPath), 0o777)); err != nil {
		return err
	}
	partial := d.path + ".incomplete"
	lock, err := s.lock(ctx, d.lockPath)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		// Some cluster file systems have no locks. A file of one's own is safe, but cannot resume.
		partial = d.path + "." + rand.Text() + ".incomplete"
		defer os.Remove(partial)
	case err != nil:
		return err
	default:
		defer lock.Close()
	}
	if d.present(ctx) {
		s.report(max(d.size, 0), 0, 0)
	} else if err := s.transfer(ctx, d, partial); err != nil {
		return err
	}
	if d.link == "" {
		return nil
	}
	return link(d.path, d.link)
}

// transfer completes the partial file, checks it and gives it its final name.
func (s *session) transfer(ctx context.Context, d download, partial string) error {
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	r := &receiver{session: s, want: d, file: file, sum: d.newHash()}
	err = r.receive(ctx)
	if err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		if hasSize(partial, 0) {
			os.Remove(partial)
		}
		return err
	}
	return os.Rename(partial, d.path)
}
