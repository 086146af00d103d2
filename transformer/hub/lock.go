package hub

import (
	"context"
	"os"

	"github.com/midlayer/midlayer/safetensors/disk"
)

// lock waits for the lock that Python's filelock would take on path, and reports that it is waiting.
func (s *session) lock(ctx context.Context, path string) (*os.File, error) {
	if file, err := disk.TryLock(path); file != nil || err != nil {
		return file, err
	}
	s.report(0, 0, 1)
	defer s.report(0, 0, -1)
	return disk.Lock(ctx, path)
}
