package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These are AVX2's int8 kernels. subblock.go in package simd explains the method.
const (
	unsignedLevelLimit = 180
	// subBlockSumLimit bounds the sum of a sub-block's positive inputs, and that of its negative ones. It
	// leaves room for rounding each of the eight inputs up by a half.
	subBlockSumLimit = math.MaxInt16/unsignedLevelLimit - 4
	// multiplierLimit is the multiplier of a block's largest sub-block. Eight such sums fit an int32.
	multiplierLimit = 4096
	// subBlockSteps is the number of steps that fill both int16 halves of a lane, each with one sub-block.
	subBlockSteps = 4
	// subBlockTileRows leaves registers for an int16 sum beside each accumulator.
	subBlockTileRows = 3
)

// roundSubBlocks rounds a block of inputs in place to int32 values. It writes the multipliers after the
// block's place in dst, and the block's scale and correction to its header.
func (x *x86) roundSubBlocks(values []reg.VecVirtual, dst, header reg.Register) {
	constant := func(value float32) vector { return x.bits(math.Float32bits(value)) }
	magnitude := func(v vector) vector { return abs(x, v) }
	itself := func(v vector) vector { return v }

	// The larger of the positive and the negative inputs' sums is (Σ|x| + |Σx|) / 2.
	steps := x.reduceSubBlocks(add, values, magnitude)
	x.update(add, steps, magnitude(x.reduceSubBlocks(add, values, itself)))
	x.update(multiply, steps, constant(0.5/subBlockSumLimit))
	absmax := x.reduceSubBlocks(maximumInts, values, magnitude)
	x.update(maximumInts, steps, x.apply(multiply, absmax, constant(1/i8.inputLimit)))

	scale := x.apply(multiply, absmaxOf(x, []vector{steps}), constant(1.0/multiplierLimit))
	x.VMOVSS(x.apply(multiply, scale, x.argument("unit")).(reg.VecVirtual).AsX(), at(header, 0))
	const roundUp = U8(2)
	multipliers := x.apply(divide, steps, scale).(reg.VecVirtual)
	x.VROUNDPS(roundUp, multipliers, multipliers)
	x.update(maximum, multipliers, constant(1))
	factors := x.apply(divide, constant(1), x.apply(multiply, multipliers, scale))
	for i, v := range values {
		factor := x.register()
		x.VPERMILPS(U8(i/2*0b01_01_01_01), factors.(Op), factor)
		x.update(multiply, v, factor)
		x.VCVTPS2DQ(v, v)
	}

	x.VCVTPS2DQ(multipliers, multipliers)
	correction := x.reduce(addInts, x.apply(multiplyInts, x.reduceSubBlocks(addInts, values, itself), multipliers)).(reg.VecVirtual)
	x.VCVTDQ2PS(correction, correction)
	x.update(multiply, correction, x.argument("minusZero"))
	x.VCVTPS2DQ(correction, correction)
	x.VMOVSS(correction.AsX(), at(header, headerCorrection))

	pairs := x.XMM()
	x.VEXTRACTI128(U8(1), x.shift(multipliers, 16).(Op), pairs)
	x.VPOR(multipliers.AsX(), pairs, pairs)
	x.VMOVUPS(pairs, at(dst, block))
}

// reduceSubBlocks reduces term(input) over each sub-block. The vectors 2i and 2i+1 hold one sub-block in
// their low halves and one in their high halves. The results are lane i of the low half and of the high half.
func (x *x86) reduceSubBlocks(op operation, values []reg.VecVirtual, term func(vector) vector) vector {
	pair := func(i int) vector { return x.apply(op, term(values[2*i]), term(values[2*i+1])) }
	merge := func(unpackLow, unpackHigh func(...Op), a, b vector) vector {
		low, high := x.register(), x.register()
		unpackLow(b.(Op), a.(Op), low)
		unpackHigh(b.(Op), a.(Op), high)
		return x.apply(op, low, high)
	}
	first := merge(x.VUNPCKLPS, x.VUNPCKHPS, pair(0), pair(1))
	second := merge(x.VUNPCKLPS, x.VUNPCKHPS, pair(2), pair(3))
	return merge(x.VUNPCKLPD, x.VUNPCKHPD, first, second)
}

// addBytes adds one step's products to a row of int16 sums. A sub-block's first step overwrites them.
// The multiplications all come first, which Zen 3 runs 4% faster than alternating with the additions.
func (x *x86) addBytes(sums, levels []reg.VecVirtual, inputs reg.VecVirtual, step int) {
	first, products := step%subBlockSteps == 0, sums
	if !first {
		products = x.registers(len(levels))
	}
	for i, level := range levels {
		x.VPMADDUBSW(inputs, level, products[i]) // the levels are the unsigned operand
	}
	for i := 0; i < len(levels) && !first; i++ {
		x.VPADDW(products[i], sums[i], sums[i])
	}
}

// multiplySubBlocks adds one block's products to a tile's accumulators. To widen int16 sums is to take their
// int16 product with the multipliers.
func (k intKernel) multiplySubBlocks(accumulators []reg.VecVirtual, height int, inputs reg.Register, levels Mem) {
	count, sums := len(accumulators)/height, k.registers(len(accumulators))
	for step := range k.blockSteps() {
		weights := k.loadRow(levels.Offset(step*stepBytes), count)
		for token := range height {
			k.addBytes(sums[token*count:], weights, k.stepInputs(inputs, token, step), step)
		}
		if step%subBlockSteps < subBlockSteps-1 {
			continue
		}
		for token := range height {
			multipliers := k.broadcast(at(inputs, token*k.tokenBytes()+block+step/subBlockSteps*4))
			k.addWords(accumulators[token*count:], multipliers, sums[token*count:][:count])
		}
	}
}

// multiplySubBlocksFromCodes is multiplyFromCodes for sub-blocks.
func (k nf4Kernel) multiplySubBlocksFromCodes(sums reg.Register, tokens int) {
	accumulators, partial := k.plainAccumulators(tokens, k.vectors(), k.headers), k.registers(tokens)
	inputs, multipliers := k.copyOf(k.inputs), k.copyOf(k.inputs)
	k.eachGroup(func(vector, step int, levels reg.VecVirtual) {
		for token := range tokens {
			k.addBytes(partial[token:], []reg.VecVirtual{levels}, k.stepInputs(inputs, token, step), step)
			if step == subBlockSteps-1 {
				k.addWords(accumulators[token*k.vectors()+vector:], k.broadcast(at(multipliers, token*k.tokenBytes()+block)), partial[token:token+1])
			}
		}
	}, func(steps int) {
		k.advance(inputs, 4*steps)
		k.advance(multipliers, 4)
	})
	k.finishTokens(sums, accumulators, tokens)
}

// subBlockTile is tile for sub-blocks.
func (k nf4Kernel) subBlockTile(sums reg.Register, height int) {
	const count = 2
	if height == subBlockTileRows {
		k.prefetchOn(at(k.copyOf(k.inputs), 2*height*k.tokenBytes()), height*k.tokenBytes())
	}
	for first := 0; first < k.vectors(); first += count {
		accumulators := k.plainAccumulators(height, count, k.headers)
		k.multiplySubBlocks(accumulators, height, k.inputs, at(k.scratch, scratchLevels+first*k.size()))
		finish := k.epilogue(sums, accumulators, first, count)
		for token := range height {
			finish(token)
		}
	}
}
