package report

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/midlayer/midlayer/detect"
)

// A shard's folder has its work, and partName once that is all done.
const (
	WorkName = "work"
	partName = "part.json"
)

// SavePart marks a folder as a finished shard. It leaves the part of any other run or shard alone.
func SavePart(folder string, part *detect.Part) error {
	if existing, err := OpenPart(folder); err == nil {
		if existing.Shard != part.Shard || existing.Difference(part) != "" {
			return fmt.Errorf("%s already holds part %s of another run or shard; move it away, or choose another -out", folder, existing.Shard)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	staging, err := os.MkdirTemp(folder, ".unfinished-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := create(filepath.Join(staging, partName), func(w io.Writer) error { return writeJSON(w, part) }); err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, partName), filepath.Join(folder, partName))
}

// OpenPart reads the folder of a finished shard.
func OpenPart(folder string) (*detect.Part, error) {
	part := &detect.Part{Work: filepath.Join(folder, WorkName)}
	err := readVersioned(filepath.Join(folder, partName), part)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no finished shard: %w", folder, err)
	}
	if err == nil && (!part.Shard.Valid() || slices.Contains(part.Data, nil)) {
		err = fmt.Errorf("%s is damaged", filepath.Join(folder, partName))
	}
	return part, err
}
