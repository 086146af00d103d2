package detect

import (
	"context"
	"slices"
	"sync"

	"github.com/midlayer/midlayer/detect/internal/journal"
)

// workVersion is part of every key. It rises when the same inputs would give other values.
const workVersion = 2

// job is work made of items, each of which is kept once it is finished.
type job struct {
	task, unit string
	journal    journal.Journal
	keys       []journal.Key // of each item; items with one key are computed once
	weight     int           // units in an item; 0 means 1

	order func(a, b int) int // in which to compute items; nil keeps theirs
	chunk int                // items computed and saved together
	// compute returns the values of some items, and may tell how many units it has done.
	compute func(items []int, progress func(units int)) ([][]byte, error)
	use     func(item int, value []byte) error
}

// resolve hands every item's value to use: from the journal if it is there, else newly computed.
func (r *run) resolve(j job) error {
	waiting := map[journal.Key][]int{}
	for item, key := range j.keys {
		waiting[key] = append(waiting[key], item)
	}
	total, weight := len(waiting), max(j.weight, 1)
	deliver := func(record journal.Record) error {
		for _, item := range waiting[record.Key] {
			if err := j.use(item, record.Value); err != nil {
				return err
			}
		}
		delete(waiting, record.Key)
		return nil
	}
	if err := j.journal.Scan(func(key journal.Key) bool { return waiting[key] != nil }, deliver); err != nil {
		return err
	}
	var missing []int
	for _, items := range waiting {
		missing = append(missing, items[0])
	}
	slices.Sort(missing)
	if j.order != nil {
		slices.SortStableFunc(missing, j.order)
	}
	report := r.Progress.counter(j.task, weight*(total-len(waiting)), weight*total, j.unit)
	for items := range slices.Chunk(missing, max(j.chunk, 1)) {
		before := weight * (total - len(waiting))
		values, err := j.compute(items, func(units int) { report(before + units) })
		if err != nil {
			return err
		}
		records := make([]journal.Record, len(items))
		for i, item := range items {
			records[i] = journal.Record{Key: j.keys[item], Value: values[i]}
			if err := deliver(records[i]); err != nil {
				return err
			}
		}
		r.saving.start(func() error { return j.journal.Save(records) })
		report(weight * (total - len(waiting)))
	}
	return nil
}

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
