package sim

// clock is a vector clock: for each actor, the time up to which its accesses are known to have
// happened. The actors are the block's threads and then its mbarriers, which stand for the bulk
// copies that they count. Lanes share clocks, so one that a lane holds is never changed.
type clock []uint32

func (c clock) covers(actor int, time uint32) bool { return actor < len(c) && c[actor] >= time }

func (c clock) same(other clock) bool {
	return len(c) == len(other) && (len(c) == 0 || &c[0] == &other[0])
}

func (c *clock) grow(actors int) {
	if len(*c) < actors {
		*c = append(*c, make(clock, actors-len(*c))...)
	}
}

func (c *clock) join(other clock) {
	c.grow(len(other))
	joined := (*c)[:len(other)]
	for actor, time := range other {
		joined[actor] = max(joined[actor], time)
	}
}

// release adds to a clock all that the lanes have done or know of.
func (w *warp) release(lanes uint32, into *clock) {
	into.grow(32 * len(w.warps))
	var last clock
	for ; lanes != 0; lanes &= lanes - 1 {
		lane := first(lanes)
		if view := w.views[lane]; !view.same(last) {
			into.join(view)
			last = view
		}
		(*into)[w.thread(lane)] = w.time
	}
	w.time++
}

// acquire tells the lanes all that a clock knows.
func (w *warp) acquire(lanes uint32, from clock) {
	var last, joined clock
	for ; lanes != 0; lanes &= lanes - 1 {
		view := &w.views[first(lanes)]
		if joined == nil || !view.same(last) {
			last, joined = *view, append(clock{}, from...)
			joined.join(last)
		}
		*view = joined
	}
}

// adopt is acquire for a clock to which the same lanes have just released.
func (w *warp) adopt(lanes uint32, from clock) {
	if lanes == w.live {
		w.synced = w.time - 1
	}
	for ; lanes != 0; lanes &= lanes - 1 {
		w.views[first(lanes)] = from
	}
}

// follows reports whether what an actor did at some time is ordered before the lane's next step.
func (w *warp) follows(lane, actor int, time uint32) bool {
	return w.views[lane&31].covers(actor, time) || actor == w.thread(lane) && time != pending
}
