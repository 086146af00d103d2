package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
)

var scoreCommand = command{
	name:    "score",
	summary: "give each row's answer a risk, as one JSON line a row",
	example: "-detector detector.safetensors -data rows.jsonl",
	define: func(flags *flag.FlagSet) action {
		s := &scoreFlags{scorerFlags: addScorerFlags(flags)}
		flags.StringVar(&s.data, "data", "-", dataUsage+"; - is standard input")
		flags.StringVar(&s.out, "out", "", "a new `file` to write (default standard output)")
		return s.score
	},
}

type scoreFlags struct {
	*scorerFlags
	data, out    string
	unverifiable int
}

func (s *scoreFlags) score(ctx context.Context, console *console) error {
	if _, err := os.Lstat(s.out); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s exists; choose another -out", s.out)
	}
	rows, err := s.rows(ctx, console)
	if err != nil {
		return err
	}
	scorer, done, err := s.open(ctx, console)
	if err != nil {
		return err
	}
	defer done()
	if s.out == "" {
		return s.write(ctx, console, scorer, rows, console.out)
	}
	// Under its own name the file is whole. After a failure, the scores so far stay beside it.
	file, err := os.CreateTemp(filepath.Dir(s.out), filepath.Base(s.out)+".*.unfinished")
	if err != nil {
		return err
	}
	if err := cmp.Or(s.write(ctx, console, scorer, rows, file), file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("%w; the scores so far are in %s", err, file.Name())
	}
	return os.Rename(file.Name(), s.out)
}

// rows streams a file, which stays open until the command ends.
func (s *scoreFlags) rows(ctx context.Context, console *console) (iter.Seq2[dataset.Row, error], error) {
	switch {
	case s.data == "-":
		s.data = "standard input"
		return dataset.Stream(console.in, s.data, &s.unverifiable), nil
	case !dataset.IsBuiltIn(s.data):
		file, err := os.Open(s.data)
		return dataset.Stream(file, s.data, &s.unverifiable), err
	}
	set, err := openDataset(ctx, console, s.data)
	s.unverifiable = set.Unverifiable
	return set.All(), err
}

func (s *scoreFlags) write(ctx context.Context, console *console, scorer *detect.Scorer, rows iter.Seq2[dataset.Row, error], out io.Writer) error {
	buffered := bufio.NewWriter(out)
	encoder, task := json.NewEncoder(buffered), "scoring "+s.data
	var scored, unfamiliar int64
	console.progress(task, 0, unknownTotal, "rows")
	err := scorer.Stream(ctx, rows, s.data, func(batch []detect.Scored) (err error) {
		for _, row := range batch {
			if err = cmp.Or(err, encoder.Encode(row)); row.Unfamiliar {
				unfamiliar++
			}
		}
		scored += int64(len(batch))
		console.progress(task, scored, unknownTotal, "rows")
		return cmp.Or(err, buffered.Flush())
	})
	if err != nil {
		return err
	}
	console.progress(task, scored, scored, "rows")
	if unfamiliar > 0 {
		console.notef("%d of %d rows are unlike the training rows, so their risks may mean little", unfamiliar, scored)
	}
	if s.unverifiable > 0 {
		console.notef("left out %d claims marked NOT ENOUGH INFO", s.unverifiable)
	}
	return nil
}
