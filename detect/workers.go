package detect

import (
	"cmp"
	"context"
	"sync"
)

// lane runs a bounded number of tasks in the background. A failure cancels the run.
type lane struct {
	slots   chan struct{}
	running sync.WaitGroup
	fail    context.CancelCauseFunc
}

func newLane(width int, fail context.CancelCauseFunc) *lane {
	return &lane{slots: make(chan struct{}, width), fail: fail}
}

// start waits for a free slot.
func (l *lane) start(task func() error) {
	l.slots <- struct{}{}
	l.running.Go(func() {
		defer func() { <-l.slots }()
		if err := task(); err != nil {
			l.fail(err)
		}
	})
}

// workers bounds the goroutines that compute on the host, across all callers.
type workers chan struct{}

// each calls task for 0 to n − 1 and waits. Once ctx ends it starts no more.
func (w workers) each(ctx context.Context, n int, task func(i int)) error {
	var running sync.WaitGroup
	for i := 0; i < n && ctx.Err() == nil; i++ {
		w <- struct{}{}
		running.Go(func() {
			defer func() { <-w }()
			task(i)
		})
	}
	running.Wait()
	return ctx.Err()
}

// lead runs tasks that do their computing through each, as many at a time as there are workers,
// and returns the first failure.
func (w workers) lead(n int, task func(i int) error) error {
	failures := make([]error, n)
	_ = make(workers, cap(w)).each(context.Background(), n, func(i int) { failures[i] = task(i) })
	return cmp.Or(failures...)
}
