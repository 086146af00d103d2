package detect

import (
	"testing"

	"github.com/midlayer/midlayer/tensor"
)

type budgeted struct {
	tensor.Backend
	info tensor.Info
}

func (b *budgeted) Info() tensor.Info    { return b.info }
func (b *budgeted) PlanFor(memory int64) { b.info.MemoryBytes = min(b.info.MemoryBytes, memory) }

func TestResumingKeepsTheBatchPlan(t *testing.T) {
	work := t.TempDir()
	for _, c := range []struct {
		why, card         string
		limit, free, want int64
	}{
		{"a first run takes what is free", "small", 0, 700, 700},
		{"a resumed one ignores what has come free", "small", 0, 750, 700},
		{"but cannot use what is gone", "small", 0, 600, 600},
		{"which is not remembered", "small", 0, 750, 700},
		{"another limit starts afresh", "small", 740, 740, 740},
		{"and so does another card", "large", 0, 8000, 8000},
	} {
		backend := &budgeted{info: tensor.Info{Name: c.card, MemoryBytes: c.free}}
		study := Study{Backend: backend, Work: work, MemoryLimit: c.limit}
		if err := study.keepPlan(); err != nil || backend.info.MemoryBytes != c.want {
			t.Errorf("%s: %d bytes, want %d; %v", c.why, backend.info.MemoryBytes, c.want, err)
		}
	}
}
