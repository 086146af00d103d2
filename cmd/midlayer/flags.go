package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// choice declares a flag that takes one of a few words. The first is the default.
func choice(flags *flag.FlagSet, name, usage string, words ...string) *string {
	value := words[0]
	flags.Func(name, fmt.Sprintf("%s: `%s` (default %s)", usage, strings.Join(words, "|"), value), func(word string) error {
		if !slices.Contains(words, word) {
			return fmt.Errorf("use %s", strings.Join(words, " or "))
		}
		value = word
		return nil
	})
	return &value
}

// setDefaultText changes what the help of a choice says about its default.
func setDefaultText(flags *flag.FlagSet, name, text string) {
	usage, _, _ := strings.Cut(flags.Lookup(name).Usage, " (default ")
	flags.Lookup(name).Usage = usage + " (default " + text + ")"
}

// count declares a flag that takes a positive number, and is 0 unless given.
func count(flags *flag.FlagSet, name, usage string) *int {
	value := new(int)
	flags.Func(name, usage, func(text string) (err error) {
		*value, err = strconv.Atoi(text)
		if err != nil || *value < 1 {
			return errors.New("use a whole number from 1")
		}
		return nil
	})
	return value
}

// parseSize reads a number of bytes such as 7GiB, 7.5GB or 512MiB.
func parseSize(text string) (int64, error) {
	units := map[string]float64{"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
	text = strings.ToLower(text)
	digits := strings.TrimRight(text, "bikmg")
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	size := number * units[text[len(digits):]]
	if err != nil || !(size >= 1 && size < math.MaxInt64) {
		return 0, errors.New("use a size with its unit, such as 7GiB or 512MiB")
	}
	return int64(size), nil
}

// parse parses flags that come before, between or after positional arguments, and leaves the positional
// arguments in flags.Args.
func parse(flags *flag.FlagSet, args []string) error {
	operands := []string{"--"}
	for {
		if err := flags.Parse(args); err != nil {
			return err
		}
		if flags.NArg() == 0 {
			return flags.Parse(operands)
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
}

// given reports whether a flag was set.
func given(flags *flag.FlagSet, name string) (found bool) {
	flags.Visit(func(f *flag.Flag) { found = found || f.Name == name })
	return found
}

// layersFlag declares -layers, which is nil unless given.
func layersFlag(flags *flag.FlagSet, usage string) *[]int {
	layers := new([]int)
	flags.Func("layers", usage+": a `list` such as 0,12-18, where 0 is the embedding (default all)", func(text string) (err error) {
		*layers, err = parseLayers(text)
		return err
	})
	return layers
}

func parseLayers(text string) (layers []int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 12)
		last, lastErr := strconv.ParseUint(to, 10, 12)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, errors.New("use layers and rising ranges, such as 0,12-18")
		}
		for layer := int(first); layer <= int(last); layer++ {
			if slices.Contains(layers, layer) {
				return nil, fmt.Errorf("layer %d is given twice", layer)
			}
			layers = append(layers, layer)
		}
	}
	return layers, nil
}

// collect gathers the distinct values of a repeated flag.
func collect(values *[]string) func(string) error {
	return func(value string) error {
		if !slices.Contains(*values, value) {
			*values = append(*values, value)
		}
		return nil
	}
}

// rateFlag declares -false-alarms, which is 0 unless given.
func rateFlag(flags *flag.FlagSet, byDefault string) *float64 {
	rate := new(float64)
	flags.Func("false-alarms", "the false-positive `rate`: the share of truthful answers above the threshold (default "+byDefault+")", func(text string) (err error) {
		*rate, err = strconv.ParseFloat(text, 64)
		if err != nil || !(*rate > 0 && *rate < 1) {
			return errors.New("use a number between 0 and 1")
		}
		return nil
	})
	return rate
}
