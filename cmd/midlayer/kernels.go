package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/midlayer/midlayer/ptx"
)

var kernelsCommand = command{
	name:    "kernels",
	summary: "write all GPU kernels as DIR/<target>/<name>.ptx",
	example: "-out kernels",
	define: func(flags *flag.FlagSet) action {
		out := flags.String("out", "", "the `folder` to write to")
		return func(_ context.Context, console *console) error {
			if *out == "" {
				return usagef("-out is required")
			}
			return writeKernels(console, *out)
		}
	},
}

func writeKernels(console *console, out string) error {
	for _, target := range ptx.Targets {
		folder, specs := filepath.Join(out, string(target)), ptx.Catalog(target)
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
		for _, spec := range specs {
			kernel := spec.Kernel(target)
			if err := os.WriteFile(filepath.Join(folder, kernel.Name+".ptx"), []byte(kernel.Text), 0o666); err != nil {
				return err
			}
		}
		fmt.Fprintf(console.out, "%s: %d kernels\n", folder, len(specs))
	}
	return nil
}
