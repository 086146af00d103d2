package detect

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
)

// workVersion is part of every key. It rises when the same inputs would give other values.
const workVersion = 3

// arithmetic is what a device's work must share with other work to be used with it.
type arithmetic struct {
	operand, quantized, cache tensor.Precision
	// kernels names a CPU's vector code, which always gives the same bits. It is empty for a card, whose
	// bits move with its batches anyway.
	kernels string
}

func arithmeticOf(device tensor.Info) arithmetic {
	a := arithmetic{operand: device.Operand, quantized: device.Quantized, cache: device.Cache}
	if device.Operand == tensor.Single {
		a.kernels, _, _ = strings.Cut(device.Name, ",") // before the number of threads
	}
	return a
}

// job is work made of items, each of which is kept once it is finished.
type job struct {
	task, unit string
	journal    journal.Journal
	keys       []journal.Key // of each item; items with one key are computed once
	weight     int           // units in an item; 0 means 1
	onHost     bool          // computing needs no model

	order func(a, b int) int // in which to compute items; nil keeps theirs
	chunk int                // items computed and saved together
	// compute returns the values of some items, and may tell how many units it has done.
	compute func(items []int, progress func(units int)) ([][]byte, error)
	use     func(item int, value []byte) error
}

// journal returns the finished work of one kind under some settings.
func (r *run) journal(kind string, settings ...any) journal.Journal {
	return journal.Open(r.Work, kind, journal.KeyOf(settings...), r.parts...)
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
	if len(waiting) > 0 && r.parts != nil && !j.onHost {
		return fmt.Errorf("%s: the parts lack the work on %d of %d items; their work folders are damaged, so run the shards again", j.task, len(waiting), total)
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

// encodeFloats joins vectors as little-endian float32.
func encodeFloats(vectors ...[]float32) []byte {
	encoded := make([]byte, 0, floatBytes(vectors))
	for _, vector := range vectors {
		encoded, _ = binary.Append(encoded, binary.LittleEndian, vector) // fails only for other types
	}
	return encoded
}

func decodeFloats(encoded []byte, vectors ...[]float32) error {
	if len(encoded) != floatBytes(vectors) {
		return fmt.Errorf("a kept result has %d bytes, not %d; delete the work folder", len(encoded), floatBytes(vectors))
	}
	floats, from := safetensors.Tensor{DType: safetensors.F32, Data: encoded}, 0
	for _, vector := range vectors {
		floats.Decode(vector, from)
		from += len(vector)
	}
	return nil
}

func floatBytes(vectors [][]float32) (size int) {
	for _, vector := range vectors {
		size += 4 * len(vector)
	}
	return size
}
