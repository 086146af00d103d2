package hub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"
)

const lockPoll = 50 * time.Millisecond

// lock waits for the lock that Python's filelock would take on path. Closing the file releases it,
// as does the end of the process, so a lock never goes stale.
func (s *session) lock(ctx context.Context, path string) (*os.File, error) {
	for waiting := false; ; waiting = true {
		if file, err := tryLock(path); file != nil || err != nil {
			return file, err
		}
		if !waiting {
			s.report(0, 0, 1)
			defer s.report(0, 0, -1)
		}
		if err := sleep(ctx, lockPoll); err != nil {
			return nil, err
		}
	}
}

// tryLock returns no file and no error when someone else holds the lock.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if errors.Is(err, fs.ErrPermission) {
		// Another user's lock file, in a shared cache, can be locked through a read-only handle.
		if readOnly, readErr := os.Open(path); readErr == nil {
			file, err = readOnly, nil
		}
	}
	if err != nil {
		return nil, err
	}
	locked, err := lockFile(file)
	if locked {
		// Some versions of filelock delete the file on release, and a lock on a deleted file excludes no one.
		held, _ := file.Stat()
		if current, _ := os.Stat(path); os.SameFile(held, current) {
			return file, nil
		}
	}
	file.Close()
	if err != nil {
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return nil, nil
}
