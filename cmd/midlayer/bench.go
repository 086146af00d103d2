package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/bench"
)

var benchCommand = command{
	name:    "bench",
	summary: "time kernels, prefill and decoding, in benchstat's format",
	example: "-model random:llama-8b -match 'gate_up|Decode'",
	define: func(flags *flag.FlagSet) action {
		device := addDeviceFlags(flags)
		var shapes []string
		flags.Func("model", "time this `random:SHAPE`; may be repeated (default: three 7-8B shapes on a GPU, two small ones on the CPU)", func(name string) error {
			shapes = append(shapes, strings.TrimPrefix(name, "random:"))
			return nil
		})
		match := new(regexp.Regexp)
		flags.TextVar(match, "match", regexp.MustCompile(""), "run only benchmarks whose names match this `regexp`")
		budget := flags.Duration("time", bench.DefaultBudget, "repeat each benchmark for at least this `long`")
		return func(ctx context.Context, console *console) error {
			backend, err := device.open(console)
			if err != nil {
				return err
			}
			defer backend.Close()
			suite := bench.Suite{Backend: backend, Budget: *budget}
			defer suite.Close()
			all, err := suite.All(ctx, shapes...)
			if err != nil {
				return err
			}
			all = slices.DeleteFunc(all, func(one bench.Benchmark) bool { return !match.MatchString(one.Name) })
			if len(all) == 0 {
				return usagef("no benchmark matches %q", match)
			}
			fmt.Fprintf(console.out, "# %s\n", backend.Info().Name)
			return runBenchmarks(ctx, console, all)
		}
	},
}

func runBenchmarks(ctx context.Context, console *console, all []bench.Benchmark) error {
	for _, one := range all {
		if err := ctx.Err(); err != nil {
			return err
		}
		result, err := one.Run()
		if err != nil {
			return fmt.Errorf("%s: %w", one.Name, err)
		}
		fmt.Fprintf(console.out, "Benchmark%s\t%v\n", one.Name, result)
	}
	return nil
}
