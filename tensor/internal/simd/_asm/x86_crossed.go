package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// AMD's cores have four vector pipes, of which two multiply. Winograd's inner product (1968) gives
// the others work, by trading one of two multiplications for two additions:
//
//	a₀w₀ + a₁w₁ = (a₀ + w₁)(a₁ + w₀) − a₀a₁ − w₀w₁
//
// The last two terms, the corrections, are summed once for a block of inputs and once for a block
// of weights. An input plus a level fits int16, and int32 totals wrap and unwrap, so the result is
// the plain kernel's to the bit.

// Of every crossSpan steps, three pairs cross and two steps stay plain, which balances the pipes.
const crossSpan = 8

// crosses reports whether a step is the first of a pair.
func crosses(step int) bool { return step%crossSpan == 0 || step%crossSpan == 2 || step%crossSpan == 5 }

func (k nf4Kernel) accumulateCrossed(totals []reg.VecVirtual, a0, a1 reg.VecVirtual, w0, w1 []reg.VecVirtual) {
	for i := range w0 {
		left, right := k.register(), k.register()
		k.VPADDW(a0, w1[i], left)
		k.VPADDW(a1, w0[i], right)
		k.accumulate(totals[i], left, right)
	}
}

// inputCorrection returns Σ a₀a₁ over a block of inputs, in every lane.
func (x *x86) inputCorrection(halves ...reg.VecVirtual) reg.VecVirtual {
	var lanes uint32
	for step := range x.width {
		if crosses(step) {
			lanes |= 1 << step
		}
	}
	firsts, sum := x.K(), x.register()
	x.KMOVW(x.table([]uint32{lanes}), firsts)
	x.zero(sum)
	for _, half := range halves {
		next := x.register()
		x.VALIGND(U8(1), half, half, next)
		x.VPDPWSSD(half, next, firsts, sum)
	}
	return x.across(addInts, sum).(reg.VecVirtual)
}

// correctLevels stores −Σ w₀w₁ for each output of the block on the stack.
func (k nf4Kernel) correctLevels() {
	for i := range k.vectors() {
		levels := func(step int) Mem { return at(k.scratch, scratchLevels+step*stepBytes+i*k.size()) }
		total := k.zeros(1)[0]
		for step := range groups * steps {
			if crosses(step) {
				products := k.fetch(levels(step))
				k.VPMADDWD(levels(step+1), products, products)
				k.VPSUBD(products, total, total)
			}
		}
		k.VMOVUPS(total, at(k.scratch, scratchCorrections+i*k.size()))
	}
}

// corrections returns the values that a tile's totals start from.
func (k nf4Kernel) corrections(height int) (totals []reg.VecVirtual) {
	ofLevels := tabulate(k.vectors(), func(i int) reg.VecVirtual { return k.fetch(at(k.scratch, scratchCorrections+i*k.size())) })
	for token := range height {
		ofInputs := k.broadcast(at(k.notes, noteBytes*token+noteCorrection))
		for _, correction := range ofLevels {
			total := k.register()
			k.VPSUBD(ofInputs, correction, total)
			totals = append(totals, total)
		}
	}
	return totals
}
