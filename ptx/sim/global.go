package sim

import (
	"bytes"
	"slices"
	"sync/atomic"
)

// sector records the last block that stored to 32 bytes of global memory, and to which of them.
// Blocks are numbered through the life of the device, so the number also tells the launch.
type sector uint64

// published marks a store that a fence and then an atomic have followed, or an atomic one.
const published sector = 1 << 32

func newSector(writer, bytes uint32) sector { return sector(writer)<<33 | sector(bytes) }
func (s sector) writer() uint32             { return uint32(s >> 33) }
func (s sector) bytes() uint32              { return uint32(s) }

// use is the way in which an instruction reads global memory.
type use int

const (
	coherent use = iota
	constant     // .nc loads and bulk copies
	atomicUse
)

// locate checks the range of an access.
func (w *warp) locate(lane int, at uint64, size int, how use) (*allocation, int) {
	if w.early>>(lane&31)&1 != 0 && how != constant {
		w.fault(lane, "an overlapping kernel touches global memory before griddepcontrol.wait")
	}
	a, offset, err := w.kernel.device.locate(at, size)
	if err != nil {
		w.fault(lane, "%v", err)
	}
	return a, offset
}

// readGlobal checks a lane's read and returns the bytes.
func (w *warp) readGlobal(lane int, at uint64, size int, how use) []byte {
	a, offset := w.locate(lane, at, size, how)
	d := w.kernel.device
	for i, end := offset, offset+size; i < end; i = i | 31 + 1 {
		want := wordBits(i, end)
		if a.written[i>>5].Load()&want != want {
			w.fault(lane, "read of %v", a.unwritten(i, want))
		}
		switch s := sector(a.sectors[i>>5].Load()); {
		case s.bytes()&want == 0 || s.writer() <= d.finishedBlocks:
		case s.writer() <= d.earlierBlocks:
			if w.early>>lane&1 != 0 {
				w.fault(lane, "read before griddepcontrol.wait of what a kernel that may still be running wrote")
			}
		case how == constant:
			w.fault(lane, "a .nc load or bulk copy reads what this launch wrote")
		case how != atomicUse:
			w.checkHandOver(lane, s)
		}
	}
	return a.data[offset : offset+size]
}

// checkHandOver faults if another block's store was not published, or this block has not run an
// atomic and then a fence.
func (w *warp) checkHandOver(lane int, s sector) {
	if s.writer() != w.serial && (s&published == 0 || !w.acquired) {
		w.fault(lane, "race on global memory with block number %d: it needs a fence, an atomic and another fence between the two",
			s.writer()-w.kernel.device.earlierBlocks-1)
	}
}

// writeGlobal checks a lane's aligned write, and makes it.
func (w *warp) writeGlobal(lane int, at uint64, data []byte, how use) {
	a, offset := w.locate(lane, at, len(data), how)
	record, stored := &a.sectors[offset>>5], wordBits(offset, offset+len(data))
	old, next := sector(record.Load()), newSector(w.serial, stored)
	if old.writer() == w.serial {
		if old&published == 0 {
			next |= sector(old.bytes())
		}
	} else if how != atomicUse && old.bytes()&stored != 0 && old.writer() > w.kernel.device.earlierBlocks {
		if bytes.Equal(data, a.data[offset:offset+len(data)]) {
			return
		}
		w.checkHandOver(lane, old)
	}
	copy(a.data[offset:], data)
	a.markWritten(offset, len(data))
	if how == atomicUse {
		next |= published
	} else if w.kernel.fences && (old.writer() != w.serial || old&published != 0) {
		w.unpublished = append(w.unpublished, globalStore{record, w.thread(lane), w.time, false})
	}
	record.Store(uint64(next))
}

// handOver is a block's part in passing global memory between blocks. On the reading side, the
// atomic and the fence of any of its threads count for all of them.
type handOver struct {
	serial      uint32
	unpublished []globalStore
	signalled   bool // an atomic has returned a value
	acquired    bool // and a fence has followed
}

// globalStore follows a store on its way out: thread and time are its own, and then its fence's.
type globalStore struct {
	record *atomic.Uint64
	thread int
	time   uint32
	fenced bool
}

func (w *warp) fenceGlobal(active uint32) {
	for i := range w.unpublished {
		s, lane := &w.unpublished[i], first(active)
		if s.thread/32 == w.number && active>>(s.thread%32)&1 != 0 {
			lane = s.thread % 32
		}
		if !s.fenced && w.follows(lane, s.thread, s.time) {
			s.thread, s.time, s.fenced = w.thread(lane), w.time, true
		}
	}
	w.acquired = w.signalled
}

// signal publishes the stores whose fence is ordered before a lane's atomic.
func (w *warp) signal(lane int) {
	w.signalled = true
	w.unpublished = slices.DeleteFunc(w.unpublished, func(s globalStore) bool {
		done := s.fenced && w.follows(lane, s.thread, s.time)
		if done {
			s.record.Or(uint64(published))
		}
		return done
	})
}
