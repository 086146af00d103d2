package detect

import (
	"encoding/binary"

	"github.com/midlayer/midlayer/detect/internal/journal"
)

// planner is a backend whose rounding depends on the memory by which it sizes batches.
type planner interface{ PlanFor(memoryBytes int64) }

// keepPlan has such a backend cut batches as it did for the work that is already finished.
func (s *Study) keepPlan() error {
	device, ok := s.Backend.(planner)
	if !ok {
		return nil
	}
	info := s.Backend.Info()
	plans, key := journal.Open(s.Work, "plans", journal.KeyOf(workVersion)), journal.KeyOf(info.Name, s.MemoryLimit)
	kept := false
	err := plans.Scan(func(other journal.Key) bool { return other == key }, func(record journal.Record) error {
		memoryBytes, _ := binary.Varint(record.Value)
		device.PlanFor(memoryBytes)
		kept = true
		return nil
	})
	if err != nil || kept {
		return err
	}
	return plans.Save([]journal.Record{{Key: key, Value: binary.AppendVarint(nil, info.MemoryBytes)}})
}
