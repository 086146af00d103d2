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
// and levels, and calls ahead with the number of turns that it takes.
func (x *x86) multiplyBlock(totals []reg.VecVirtual, height int, inputs reg.Register, levels Mem, ahead func(turns int)) {
	count := len(totals) / height
	weights := func(step int) []reg.VecVirtual { return x.fetchRow(levels.Offset(step*stepBytes), count) }
	pair := func(token, step int) reg.VecVirtual { return x.broadcast(at(inputs, token*tokenBytes+4*step)) }
	span := steps
	if x.crossed {
		span = crossSpan
	}
	x.repeatTimes(blockSteps/span, func() {
		ahead(blockSteps / span)
		if x.crossed {
			x.cross(totals, pair, tabulate(span, weights))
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
	if x.crossed {
		x.cross(totals, pair, tabulate(blockSteps%span, weights))
	}
}

// prefetchOn asks for some bytes and moves past them.
func (x *x86) prefetchOn(from Mem, bytes int) {
	for line := 0; line < bytes; line += 64 {
		x.PREFETCHT0(from.Offset(line))
	}
	x.advance(from.Base, bytes)
}
