package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// intKernel emits the inner loop that all integer products share.
//
// A tile is 3, 6, 10 or 12 tokens by two vectors of outputs, with int32 accumulators in registers. Each step
// loads two vectors of levels, and multiplies them by a broadcast 32-bit lane of each token's inputs.
type intKernel struct {
	*x86
	intType
}

// accumulate adds to each lane of sums[i] the dot product of that lane of levels[i] and of inputs.
func (k intKernel) accumulate(sums []reg.VecVirtual, inputs reg.VecVirtual, levels []reg.VecVirtual) {
	if !k.vnni {
		k.addWords(sums, inputs, levels)
		return
	}
	for i, level := range levels {
		if k.intType == i8 {
			k.VPDPBUSD(inputs, level, sums[i]) // the levels are the unsigned operand
		} else {
			k.VPDPWSSD(level, inputs, sums[i])
		}
	}
}

// addWords is accumulate for int16 without VNNI.
func (x *x86) addWords(sums []reg.VecVirtual, inputs reg.VecVirtual, levels []reg.VecVirtual) {
	products := x.registers(len(levels))
	for i, level := range levels {
		x.VPMADDWD(level, inputs, products[i])
	}
	for i, product := range products {
		x.VPADDD(product, sums[i], sums[i])
	}
}

// intTileRows is the height of a full tile.
func (k intKernel) intTileRows() int {
	switch {
	case k.winograd:
		return winogradTileRows
	case k.subBlocks:
		return subBlockTileRows
	case k.intType == i8:
		return int8TileRows
	}
	return k.tileRows()
}

// newAccumulators returns count vectors for each token of a tile, set to what their sums start from.
func (k intKernel) newAccumulators(height, count int, headers reg.Register, corrections Mem) []reg.VecVirtual {
	if k.winograd {
		return k.corrected(height, headers, corrections)
	}
	return k.plainAccumulators(height, count, headers)
}

// plainAccumulators start from zero in int16, and from the correction for unsigned levels in int8.
func (k intKernel) plainAccumulators(height, count int, headers reg.Register) []reg.VecVirtual {
	if k.intType == i16 {
		return k.zeros(height * count)
	}
	return tabulate(height*count, func(i int) reg.VecVirtual {
		return k.broadcast(at(headers, i/count*headerBytes+headerCorrection))
	})
}

// stepLevels loads count vectors of one step's levels.
func (k intKernel) stepLevels(levels Mem, step, count int) []reg.VecVirtual {
	return k.loadRow(levels.Offset(step*stepBytes), count)
}

// stepInputs broadcasts one token's inputs for one step.
func (k intKernel) stepInputs(inputs reg.Register, token, step int) reg.VecVirtual {
	return k.broadcast(at(inputs, token*k.tokenBytes()+4*step))
}

// multiplyStep adds one step's products to a tile's accumulators.
func (k intKernel) multiplyStep(accumulators []reg.VecVirtual, height int, inputs reg.Register, levels Mem, step int) {
	count := len(accumulators) / height
	weights := k.stepLevels(levels, step, count)
	for token := range height {
		k.accumulate(accumulators[token*count:], k.stepInputs(inputs, token, step), weights)
	}
}

// multiplyBlock adds one block's products to a tile's accumulators. Its loop advances the registers of
// inputs and levels, and starts with what prefetch emits for the given number of iterations. After the
// loop it calls epilogue, and then the function that epilogue returns for each token that is complete.
func (k intKernel) multiplyBlock(accumulators []reg.VecVirtual, height int, inputs reg.Register, levels Mem, prefetch func(iterations int), epilogue func() func(token int)) {
	count := len(accumulators) / height
	weights := func(step int) []reg.VecVirtual { return k.stepLevels(levels, step, count) }
	lane := func(token, step int) reg.VecVirtual { return k.stepInputs(inputs, token, step) }
	// All pipes stay busy only if Winograd pairs alternate with other work, token by token.
	pairWith := func(other func(token int)) {
		w0, w1 := weights(0), weights(1)
		for token := range height {
			k.winogradPair(accumulators[token*count:], lane(token, 0), lane(token, 1), w0, w1)
			other(token)
		}
	}
	unroll := 4
	if k.winograd {
		unroll = winogradSpan
	}
	k.repeatTimes(k.blockSteps()/unroll, func() {
		prefetch(k.blockSteps() / unroll)
		if k.winograd {
			plain := weights(2)
			pairWith(func(token int) {
				next := (token + 1) % height
				k.accumulate(accumulators[next*count:], lane(next, 2), plain)
			})
		} else {
			for step := range unroll {
				k.multiplyStep(accumulators, height, inputs, levels, step)
			}
		}
		k.advance(inputs, 4*unroll)
		k.advance(levels.Base, unroll*stepBytes)
	})
	finish, finished := epilogue(), 0
	finishBefore := func(token int) {
		for ; finished < token; finished++ {
			finish(finished)
		}
	}
	if k.winograd {
		pairWith(finishBefore)
	}
	finishBefore(height)
}

// addScaled adds one token's accumulators to a row of sums, times its input scale and the outputs' scales.
func (k intKernel) addScaled(row Mem, accumulators, scales []reg.VecVirtual, header Mem) {
	inputScale := k.broadcast(header)
	for i, scale := range scales {
		v, sum := accumulators[i], row.Offset(i*k.size())
		k.VCVTDQ2PS(v, v)
		k.VMULPS(inputScale, v, v)
		k.VFMADD213PS(sum, scale, v)
		k.VMOVUPS(v, sum)
	}
}

// prefetchOn prefetches some bytes and advances the pointer past them.
func (x *x86) prefetchOn(from Mem, bytes int) {
	for line := 0; line < bytes; line += 64 {
		x.PREFETCHT0(from.Offset(line))
	}
	x.advance(from.Base, bytes)
}
