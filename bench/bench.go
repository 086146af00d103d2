// Package bench times kernels and whole models on any backend. It is the one body of code behind
// "go test -bench . ./bench" and "midlayer bench".
//
// On a card, kernels are timed with device events around a train of calls, on random data, over
// enough copies of the weights that none stays in L2. Models are timed by the wall clock through
// package transformer's public calls. Every figure is a median after warm-up.
package bench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/midlayer/midlayer/cuda"
	"github.com/midlayer/midlayer/tensor"
)

// Benchmark is one row of results. Its name follows benchstat's conventions.
type Benchmark struct {
	Name string
	Run  func() (Result, error)
}

// Result is a measurement.
type Result struct {
	Runs    int
	Each    time.Duration
	Metrics []Metric
}

// Metric is a figure derived from the time.
type Metric struct {
	Value float64
	Unit  string
}

// String gives the result as it follows a name in Go's benchmark format.
func (r Result) String() string {
	var line strings.Builder
	fmt.Fprintf(&line, "%d\t%d ns/op", r.Runs, r.Each.Nanoseconds())
	for _, metric := range r.Metrics {
		fmt.Fprintf(&line, "\t%.5g %s", metric.Value, metric.Unit)
	}
	return line.String()
}

func (r *Result) addRate(amount float64, unit string) float64 {
	rate := amount / r.Each.Seconds()
	r.Metrics = append(r.Metrics, Metric{rate, unit})
	return rate
}

// DefaultBudget is also what the peers' scripts spend on a figure. It must match, because a card
// slows down as it reaches its power limit.
const DefaultBudget = 20 * time.Millisecond

// Suite makes benchmarks for a backend. Consecutive ones share their weights, so run them in
// order, and Close it afterwards.
type Suite struct {
	Backend tensor.Backend
	// Budget is roughly how long to keep repeating each benchmark, beyond three runs.
	Budget time.Duration

	heldName string
	held     any
	release  []func()
	measured map[string]Result // the card's ceilings, by unit
}

// Close frees what the last benchmark used.
func (s *Suite) Close() {
	for _, release := range s.release {
		release()
	}
	s.heldName, s.held, s.release = "", nil, nil
}

// hold returns the named fixture, and builds it in place of the last one if that was another.
func hold[Fixture any](s *Suite, name string, build func() (Fixture, error)) (Fixture, error) {
	if s.heldName == name {
		return s.held.(Fixture), nil
	}
	s.Close()
	fixture, err := build()
	if err == nil {
		s.heldName, s.held = name, fixture
	}
	return fixture, err
}

// median repeats a measurement, after two runs in which kernels compile and graphs are recorded.
func (s *Suite) median(measure func() (time.Duration, error)) (Result, error) {
	const warmUps, fewest = 2, 3
	var times []time.Duration
	for spent := time.Duration(0); len(times) < warmUps+fewest || spent < s.Budget; {
		elapsed, err := measure()
		if err != nil {
			return Result{}, err
		}
		if times = append(times, elapsed); len(times) > warmUps {
			spent += elapsed
		}
	}
	times = times[warmUps:]
	slices.Sort(times)
	return Result{Runs: len(times), Each: times[len(times)/2]}, nil
}

func wallTime(work func() error) (time.Duration, error) {
	start := time.Now()
	err := work()
	return time.Since(start), err
}

// timeOperation times one call of an operation, out of a train of calls that are told their number.
func (s *Suite) timeOperation(calls int, operation func(call int)) (Result, error) {
	train := func() {
		for call := range calls {
			operation(call)
		}
	}
	result, err := s.median(func() (time.Duration, error) {
		if card, ok := s.Backend.(*cuda.Backend); ok {
			return card.Time(train)
		}
		return wallTime(func() error { train(); return s.Backend.Sync() })
	})
	result.Runs, result.Each = result.Runs*calls, result.Each/time.Duration(calls)
	return result, err
}

func (s *Suite) onCard() bool {
	_, ok := s.Backend.(*cuda.Backend)
	return ok
}
