package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/report"
)

// present saves a study's results and prints them.
func present(ctx context.Context, console *console, folder string, results *detect.Results) error {
	// Saving comes first, because printing to a closed pipe ends the process.
	moved, err := report.Save(ctx, folder, results, os.Args[1:])
	if err := cmp.Or(err, report.Text(console.out, results)); err != nil {
		return err
	}
	if moved != "" {
		console.notef("%s held another result, which is now in %s", folder, moved)
	}
	seconds := results.Provenance.Seconds
	console.notef("the study took %.1f s, and loading %.1f s more", seconds["total"]-seconds["loading"], seconds["loading"])
	console.notef("wrote %s and %s", filepath.Join(folder, report.ResultsName), filepath.Join(folder, report.PageName))
	return nil
}

// checkReplaceable lets a command replace what it wrote before, but not rows, weights or anything
// else. It also finds a missing folder now, and not after the work.
func checkReplaceable(path, kind string, isKind func(path string) bool) error {
	info, err := os.Stat(path)
	if err != nil {
		_, err = os.Stat(filepath.Dir(path))
		return err
	}
	if info.Mode().IsRegular() && (info.Size() == 0 || isKind(path)) {
		return nil
	}
	return fmt.Errorf("%s exists and is not %s; choose another -out", path, kind)
}

// publish has write make a file under another name, and then moves it to path. A different file
// that is there stays as PATH.1, PATH.2 and so on.
func publish(ctx context.Context, console *console, path string, write func(unfinished string) error) error {
	unfinished := fmt.Sprintf("%s.%d.unfinished", path, os.Getpid())
	if err := write(unfinished); err != nil {
		return err
	}
	earlier, _ := detect.HashFile(ctx, path)
	sum, err := detect.HashFile(ctx, unfinished)
	if info, missing := os.Stat(path); err == nil && missing == nil && info.Size() > 0 && earlier != sum {
		aside := path
		for n := 1; missing == nil; n++ {
			aside = fmt.Sprint(path, ".", n)
			_, missing = os.Lstat(aside)
		}
		if err = os.Rename(path, aside); err == nil {
			console.notef("%s held another result, which is now %s", path, aside)
		}
	}
	if err != nil {
		return err
	}
	return os.Rename(unfinished, path)
}
