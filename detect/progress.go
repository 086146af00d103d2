package detect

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
