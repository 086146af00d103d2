package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// accumulate adds the products of pairs of int16 to sum.
func (x *x86) accumulate(sum, a, b reg.VecVirtual) {
	if x.vnni {
		x.VPDPWSSD(a, b, sum)
		return
	}
	products := x.register()
	x.VPMADDWD(a, b, products)
	x.VPADDD(products, sum, sum)
}

func (x *x86) accumulateRow(totals []reg.VecVirtual, input reg.VecVirtual, weights []reg.VecVirtual) {
	for i, weight := range weights {
		x.accumulate(totals[i], weight, input)
	}
}

// intTallest is the height of a whole tile of an int16 product.
func (x *x86) intTallest() int {
	if x.crossed {
		return crossedTallest
	}
	return x.tallest()
}

// startTotals returns count vectors for each token of a tile.
func (x *x86) startTotals(height, count int, notes reg.Register, corrections Mem) []reg.VecVirtual {
	if x.crossed {
		return x.corrected(height, notes, corrections)
	}
	return x.zeros(height * count)
}

// multiplyBlock adds a block's products to a tile's totals. Its loop moves the registers of inputs
// and levels, and calls ahead with the number of turns that it takes. After the loop, finisher gives
// what to do with each token whose totals are complete.
func (x *x86) multiplyBlock(totals []reg.VecVirtual, height int, inputs reg.Register, levels Mem, ahead func(turns int), finisher func() func(token int)) {
	count := len(totals) / height
	weights := func(step int) []reg.VecVirtual { return x.fetchRow(levels.Offset(step*stepBytes), count) }
	pair := func(token, step int) reg.VecVirtual { return x.broadcast(at(inputs, token*tokenBytes+4*step)) }
	// The pipes stay full only if crossed steps alternate with other work token by token.
	crossWith := func(other func(token int)) {
		w0, w1 := weights(0), weights(1)
		for token := range height {
			x.cross(totals[token*count:], pair(token, 0), pair(token, 1), w0, w1)
			other(token)
		}
	}
	span := steps
	if x.crossed {
		span = crossSpan
	}
	x.repeatTimes(blockSteps/span, func() {
		ahead(blockSteps / span)
		if x.crossed {
			plain := weights(2)
			crossWith(func(token int) {
				next := (token + 1) % height
				x.accumulateRow(totals[next*count:], pair(next, 2), plain)
			})
		} else {
			for step := range span {
				these := weights(step)
				for token := range height {
					x.accumulateRow(totals[token*count:], pair(token, step), these)
				}
			}
		}
		x.advance(inputs, 4*span)
		x.advance(levels.Base, span*stepBytes)
	})
	finish, finished := finisher(), 0
	finishBefore := func(token int) {
		for ; finished < token; finished++ {
			finish(finished)
		}
	}
	if x.crossed {
		crossWith(finishBefore)
	}
	finishBefore(height)
}

// prefetchOn asks for some bytes and moves past them.
func (x *x86) prefetchOn(from Mem, bytes int) {
	for line := 0; line < bytes; line += 64 {
		x.PREFETCHT0(from.Offset(line))
	}
	x.advance(from.Base, bytes)
}
