package transformer

import (
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// freeSlots is the unused stretches of a cache, in order, no two of them touching.
type freeSlots []tensor.Span

// reserve takes the first stretch of count slots, if there is one.
func (f *freeSlots) reserve(count int) (tensor.Span, bool) {
	i := slices.IndexFunc(*f, func(free tensor.Span) bool { return free.Len >= count })
	if i < 0 {
		return tensor.Span{}, false
	}
	free := &(*f)[i]
	span := tensor.Span{Slot: free.Slot, Len: count}
	if free.Slot, free.Len = free.Slot+count, free.Len-count; free.Len == 0 {
		*f = slices.Delete(*f, i, i+1)
	}
	return span, true
}

// release gives back a span, which may be empty.
func (f *freeSlots) release(span tensor.Span) {
	if span.Len == 0 {
		return
	}
	list := *f
	from, _ := slices.BinarySearchFunc(list, span.Slot, func(free tensor.Span, slot int) int { return free.Slot - slot })
	to := from
	if to < len(list) && list[to].Slot == span.Slot+span.Len {
		span.Len += list[to].Len
		to++
	}
	if from > 0 && list[from-1].Slot+list[from-1].Len == span.Slot {
		from--
		span = tensor.Span{Slot: list[from].Slot, Len: list[from].Len + span.Len}
	}
	*f = slices.Replace(list, from, to, span)
}
