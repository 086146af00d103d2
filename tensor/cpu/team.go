package cpu

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// patience is how long an idle worker spins before it sleeps. Waking one takes longer than a whole
// operation on a single token.
const patience = 300 * time.Microsecond

// job is an operation cut into independent items.
type job interface {
	run(w *worker, from, to int)
}

// worker is a thread with its scratch memory.
type worker struct {
	*simd.Set
	scratch
	asleep atomic.Bool
	wake   chan struct{}

	_ [128]byte
	// share holds the next and the end of this worker's items, in its low and high half.
	share atomic.Uint64
	_     [128]byte
}

// team runs jobs on workers that outlive them. Worker 0 is the caller.
//
// Each worker starts on a fixed share of the items, which keeps a token's rows in one core's cache
// from one operation to the next, and then helps with the others'. A job ends when its items are
// done, so a worker that the system has not scheduled holds nobody up.
type team struct {
	workers []*worker
	// A worker reads these two only while it holds items, when they cannot change.
	job   job
	count int
	// Before that it may see another job's, which costs only time.
	grain, leave atomic.Int64
	round        atomic.Uint32
	stopped      atomic.Bool
	_            [128]byte
	pending      atomic.Int64
}

func newTeam(threads int, kernels *simd.Set) *team {
	t := new(team)
	for range threads {
		t.workers = append(t.workers, &worker{Set: kernels, wake: make(chan struct{}, 1)})
	}
	for i := 1; i < threads; i++ {
		go t.serve(i)
	}
	return t
}

// run does items 0 to count-1, at least grain at a time.
func (t *team) run(job job, count, grain int) { t.runLeaving(job, count, grain, 0) }

// runLeaving is run for a job that is costly to join: helpers leave the last so many items of a share
// to its owner, once that has begun.
func (t *team) runLeaving(job job, count, grain, leave int) {
	if count <= grain || len(t.workers) == 1 {
		job.run(t.workers[0], 0, count)
		return
	}
	t.job, t.count = job, count
	t.grain.Store(int64(grain))
	t.leave.Store(int64(leave))
	t.pending.Store(int64(count))
	for i, w := range t.workers {
		w.share.Store(uint64(t.start(i)) | uint64(t.start(i+1))<<32)
	}
	t.signal()
	t.work(0)
	for spins := 1; t.pending.Load() != 0; spins++ {
		if spins%spinsPerYield == 0 {
			runtime.Gosched()
		}
	}
}

func (t *team) start(worker int) int { return worker * t.count / len(t.workers) }

// spinsPerYield lets other goroutines run every few microseconds.
const spinsPerYield = 1 << 14

func (t *team) signal() {
	t.round.Add(1)
	for _, w := range t.workers[1:] {
		if w.asleep.Load() {
			select {
			case w.wake <- struct{}{}:
			default:
			}
		}
	}
}

func (t *team) stop() {
	t.stopped.Store(true)
	t.signal()
}

func (t *team) serve(index int) {
	for round := t.round.Load(); !t.stopped.Load(); round = t.await(t.workers[index], round) {
		t.work(index)
	}
}

// await returns the number of the first round after the given one.
func (t *team) await(w *worker, round uint32) uint32 {
	for spins, since := 1, time.Now(); t.round.Load() == round; spins++ {
		if spins%spinsPerYield != 0 {
			continue
		}
		if time.Since(since) < patience {
			runtime.Gosched()
			continue
		}
		w.asleep.Store(true)
		if t.round.Load() == round {
			<-w.wake
		}
		w.asleep.Store(false)
	}
	return t.round.Load()
}

func (t *team) work(index int) {
	done := 0
	for i := range t.workers {
		owner := (index + i) % len(t.workers)
		share := &t.workers[owner].share
		for {
			old := share.Load()
			from, to := int(uint32(old)), int(old>>32)
			if from >= to {
				break
			}
			count, leave := min(to-from, int(t.grain.Load())), int(t.leave.Load())
			var left uint64
			if i == 0 {
				// Every claim waits for the core's stores, so an owner makes few.
				if count = max(count, (to-from)/2); to-from <= leave {
					count = to - from
				}
				left = old + uint64(count)
			} else {
				if done > 0 && from > t.start(owner) && to-from <= leave {
					break
				}
				// A helper takes from the far end, which leaves the owner what it has prefetched.
				from, left = to-count, old-uint64(count)<<32
			}
			if share.CompareAndSwap(old, left) {
				t.job.run(t.workers[index], from, from+count)
				done += count
			}
		}
	}
	if done > 0 {
		t.pending.Add(int64(-done))
	}
}

// rowGrain is a number of rows of the given width that repays handing them to another thread.
func rowGrain(cols int) int { return ceilDiv(8192, max(cols, 1)) }

// scratch is the memory that a worker reuses. It grows to the largest need so far.
type scratch struct {
	floats [4][]float32

	inputs  simd.Inputs
	holds   itemKey // the first token in inputs
	follows itemKey // the item after the last one done

	starts    [simd.Panel]int
	alone     [1]piece
	stretches []stretch
	wanted    [][]float32

	levels  []int16
	squares [simd.Panel]float32
	longest float64 // of the weights that this worker has measured
	sharp   []int
}

// buffer returns one of the worker's buffers with undefined contents.
func (s *scratch) buffer(which, length int) []float32 { return simd.Grow(&s.floats[which], length) }

func (s *scratch) matrix(which, rows, stride int) simd.Rows {
	return simd.Rows{Data: s.buffer(which, rows*stride), Stride: stride}
}
