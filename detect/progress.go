package detect

import "sync/atomic"

// Progress is told how much of a task is done. It may be called from several goroutines.
type Progress func(task string, done, total int64, unit string)

// counter returns the function that reports on a task, having reported its start. One with no name is silent.
func (p Progress) counter(task string, done, total int, unit string) func(done int) {
	if p == nil || task == "" {
		return func(int) {}
	}
	p(task, int64(done), int64(total), unit)
	return func(done int) { p(task, int64(done), int64(total), unit) }
}

// tally returns the function that reports one more unit of a task done.
func (p Progress) tally(task string, total int, unit string) func() {
	report, done := p.counter(task, 0, total, unit), new(atomic.Int64)
	return func() { report(int(done.Add(1))) }
}
