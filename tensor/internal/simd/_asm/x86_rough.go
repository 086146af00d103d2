package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// narrow rounds a dense panel to levels, and adds up the squares of each output's weights.
func (x *x86) narrow(kind element) {
	dst, src, widen := x.base("dst"), x.base("src"), x.widener(kind)
	// Adding this leaves the nearest whole number in the lowest bits.
	factor, rounder, lowHalf := x.argument("factor"), formulas{x}.number(3<<22), x.bits(0xffff)
	squares, rowBytes := x.zeros(x.vectors()), panel*kind.bytes()
	x.repeat(x.length("dst"), 2*panel, func() {
		for i, sum := range squares {
			pair := tabulate(2, func(row int) vector {
				weights := widen(at(src, row*rowBytes+i*x.width*kind.bytes()))
				x.VFMADD231PS(weights, weights, sum)
				x.VFMADD213PS(rounder.(Op), factor.(Op), weights)
				return weights
			})
			x.VMOVUPS(x.apply(or, x.apply(and, pair[0], lowHalf), x.shift(pair[1], 16)).(Op), at(dst, i*x.size()))
		}
		x.prefetchOn(at(src, prefetchBytes), 2*rowBytes)
		x.advance(dst, stepBytes)
	})
	x.putRow(at(x.number("squares"), 0), squares)
}

// productRough keeps a tile's totals in registers through all blocks.
func (x *x86) productRough() {
	inputs, notes, dst := x.base("inputs"), x.base("notes"), x.base("dst")
	next, nextEnd := x.base("next"), x.length("next")
	x.ADDQ(next, nextEnd)
	eachBlock := func(body func()) { x.repeat(x.length("levels"), block*panel, body) }
	var corrections Mem
	if x.crossed {
		corrections = x.AllocLocal(4 * panel)
		totals, levels := x.zeros(x.vectors()), x.base("levels")
		eachBlock(func() {
			x.correctLevels(totals, at(levels, 0))
			x.advance(levels, blockSteps*stepBytes)
		})
		x.putRow(corrections, totals)
	}
	x.tiles(x.length("notes"), x.intTallest(), func(height int) {
		x.strips(height, func(first, count int) {
			totals := x.startTotals(height, count, notes, corrections)
			ahead, levels := x.duplicate(inputs), x.base("levels")
			eachBlock(func() {
				current, stride := x.duplicate(ahead), x.length("notes")
				x.IMUL3Q(U32(tokenBytes), stride, stride)
				x.ADDQ(stride, ahead)
				wanted := x.duplicate(ahead)
				x.multiplyBlock(totals, height, current, at(x.duplicate(levels), first*x.size()), func(turns int) {
					x.prefetchOn(at(wanted, 0), height*tokenBytes/turns)
					x.PREFETCHT1(at(next, 0))
					x.PREFETCHT1(at(next, 64))
					x.advance(next, 128)
				}, func() func(int) { return func(int) {} })
				x.CMPQ(next, nextEnd)
				x.CMOVQHI(nextEnd, next)
				x.advance(levels, blockSteps*stepBytes)
			})
			x.storeScaled(at(x.duplicate(dst), first*x.size()), totals, count, notes)
		})
		x.ADDQ(x.scaled("dstStride", 4*height), dst)
		x.advance(inputs, height*tokenBytes)
		x.advance(notes, height*noteBytes)
	})
}

// storeScaled writes count vectors of totals to each token's row, times the token's scale.
func (x *x86) storeScaled(row Mem, totals []reg.VecVirtual, count int, notes reg.Register) {
	stride := x.scaled("dstStride", 4)
	for token := range len(totals) / count {
		scale, own := x.broadcast(at(notes, noteBytes*token)), totals[token*count:][:count]
		for _, total := range own {
			x.VCVTDQ2PS(total, total)
			x.VMULPS(scale, total, total)
		}
		x.putRow(row, own)
		x.ADDQ(stride, row.Base)
	}
}
