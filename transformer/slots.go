package transformer

import (
	"cmp"
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// slots accounts for a cache. A slot is free once no path holds it.
type slots struct {
	holders []int32 // of each slot
	gaps    gaps
	free    int // slots in the gaps
}

func newSlots(count int) slots {
	return slots{holders: make([]int32, count), gaps: gaps{{Len: count}}, free: count}
}

// extend adds count free slots to a path: the first gap that has room, or else the largest ones.
func (s *slots) extend(path []tensor.Span, count int) []tensor.Span {
	for count > 0 {
		i := s.gaps.fitting(count)
		if i < 0 {
			i = slices.Index(s.gaps, slices.MaxFunc(s.gaps, func(a, b tensor.Span) int { return cmp.Compare(a.Len, b.Len) }))
		}
		gap := &s.gaps[i]
		span := tensor.Span{Slot: gap.Slot, Len: min(count, gap.Len)}
		if gap.Slot, gap.Len = gap.Slot+span.Len, gap.Len-span.Len; gap.Len == 0 {
			s.gaps = slices.Delete(s.gaps, i, i+1)
		}
		s.hold(span)
		path, count, s.free = extendPath(path, span), count-span.Len, s.free-span.Len
	}
	return path
}

// share returns a new path over the first positions of another.
func (s *slots) share(path []tensor.Span, positions int) []tensor.Span {
	path = cutPath(path, positions)
	for _, span := range path {
		s.hold(span)
	}
	return path
}

func (s *slots) hold(span tensor.Span) {
	for i := range span.Len {
		s.holders[span.Slot+i]++
	}
}

// release lets go of a path.
func (s *slots) release(path []tensor.Span) {
	for _, span := range path {
		// Paths share only their beginnings, so the slots that come free are at the span's end.
		freed := 0
		for i := range span.Len {
			if s.holders[span.Slot+i]--; s.holders[span.Slot+i] == 0 {
				freed++
			}
		}
		s.gaps.add(tensor.Span{Slot: span.Slot + span.Len - freed, Len: freed})
		s.free += freed
	}
}

// gaps are the unused stretches of a cache, in order, no two of them touching.
type gaps []tensor.Span

// fitting returns the index of the first gap of at least count slots, or -1.
func (g gaps) fitting(count int) int {
	return slices.IndexFunc(g, func(gap tensor.Span) bool { return gap.Len >= count })
}

// add takes back a span, which may be empty.
func (g *gaps) add(span tensor.Span) {
	if span.Len == 0 {
		return
	}
	list := *g
	from, _ := slices.BinarySearchFunc(list, span.Slot, func(gap tensor.Span, slot int) int { return gap.Slot - slot })
	to := from
	if to < len(list) && list[to].Slot == span.Slot+span.Len {
		span.Len += list[to].Len
		to++
	}
	if from > 0 && list[from-1].Slot+list[from-1].Len == span.Slot {
		from--
		span = tensor.Span{Slot: list[from].Slot, Len: list[from].Len + span.Len}
	}
	*g = slices.Replace(list, from, to, span)
}
