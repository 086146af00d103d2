package libcuda

import (
	"cmp"

	"github.com/midlayer/midlayer/cuda/driver"
)

// Smaller downloads take less time than the detour; larger ones are rare.
const (
	leastSidingBytes = 256 << 10
	sidingBytes      = 16 << 20
)

// siding lets kernels run on while a download crosses the bus. The main stream only copies the
// bytes within the card, and a second stream takes them from there.
type siding struct {
	stream, memory  uintptr
	filled, emptied uintptr // events on the main stream and on this one
	busy            bool
}

func (c *card) prepareSiding() (err error) {
	own := func(create, release symbol, argument uintptr) (handle uintptr) {
		if err == nil {
			handle, err = c.own(create, release, argument)
		}
		return handle
	}
	c.siding = siding{
		stream:  own(cuStreamCreate, cuStreamDestroy, streamNonBlocking),
		memory:  own(cuMemAlloc, cuMemFree, sidingBytes),
		filled:  own(cuEventCreate, cuEventDestroy, eventDisableTiming),
		emptied: own(cuEventCreate, cuEventDestroy, eventDisableTiming),
	}
	return err
}

// followMain holds the siding's later work back until all that the main stream has now is done.
func (c *card) followMain() error {
	s := &c.siding
	s.busy = true
	return cmp.Or(c.call(cuEventRecord, s.filled, c.stream), c.call(cuStreamWaitEvent, s.stream, s.filled, 0))
}

func (c *card) downloadAside(dst []byte, src driver.Pointer) error {
	s := &c.siding
	return cmp.Or(
		c.call(cuStreamWaitEvent, c.stream, s.emptied, 0),
		c.call(cuMemcpyDtoDAsync, s.memory, uintptr(src), uintptr(len(dst)), c.stream),
		c.followMain(),
		c.download(dst, driver.Pointer(s.memory), s.stream),
		c.call(cuEventRecord, s.emptied, s.stream),
	)
}

func (c *card) awaitStreams() (err error) {
	if s := &c.siding; s.busy {
		s.busy, err = false, c.call(cuStreamSynchronize, s.stream)
	}
	return cmp.Or(err, c.call(cuStreamSynchronize, c.stream))
}
