package main

import (
	"context"
	"flag"
	"path/filepath"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/report"
)

var mergeCommand = command{
	name:     "merge",
	summary:  "finish a study from the parts that run -shard wrote",
	example:  "part-0 part-1 -out results",
	operands: true,
	define: func(flags *flag.FlagSet) action {
		out := flags.String("out", defaultFolder, "the `folder` for results")
		threads := addThreadsFlag(flags)
		return func(ctx context.Context, console *console) (err error) {
			if flags.NArg() == 0 {
				return usagef("merge needs the parts' folders")
			}
			threads()
			parts := make([]*detect.Part, flags.NArg())
			for i, folder := range flags.Args() {
				if parts[i], err = report.OpenPart(folder); err != nil {
					return err
				}
			}
			results, err := detect.Merge(ctx, parts, filepath.Join(*out, report.WorkName), console.progress)
			if err != nil {
				return err
			}
			return present(ctx, console, *out, results)
		}
	},
}
