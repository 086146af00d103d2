package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (x *x86) quantize() {
	dst, headers, src := x.base("dst"), x.base("headers"), x.base("src")
	dstStep, headersStep := x.scaled("tokens", i16.tokenBytes()), x.scaled("tokens", headerBytes)
	unit, limit := x.argument("unit"), x.bits(math.Float32bits(i16.inputLimit))
	// Packing interleaves its two sources four words at a time. order undoes that, and applies inputOrder.
	var order reg.VecVirtual
	if x.wide() {
		order = x.loadVec(x.table(tabulate(32, func(i int) int16 {
			source := i&^7 + i16.inputOrder[i&7]
			return int16(source%16/4*8 + source/16*4 + source%4)
		})))
	} else {
		order = x.loadVec(x.table(tabulate(32, i16.inputByte)))
	}
	x.repeat(x.length("src"), block, func() {
		values := x.loadRow(at(src, 0), block/x.width)
		x.roundBlock(values, unit, limit, headers)
		for i := 0; i < len(values); i += 2 {
			v := values[i]
			x.VPACKSSDW(values[i+1], v, v)
			if x.wide() {
				x.VPERMW(v, order, v)
			} else {
				x.VPERMQ(U8(0b11_01_10_00), v, v)
				x.VPSHUFB(order, v, v)
			}
			x.VMOVUPS(v, at(dst, i/2*x.size()))
		}
		if x.winograd {
			x.VMOVSS(x.inputCorrection(values[0], values[2]).AsX(), at(headers, headerCorrection))
		}
		x.advance(src, 4*block)
		x.ADDQ(dstStep, dst)
		x.ADDQ(headersStep, headers)
	})
}

// roundBlock rounds a block of inputs in place to int32 values within ±limit, and writes its scale.
func (x *x86) roundBlock(values []reg.VecVirtual, unit, limit vector, header reg.Register) {
	absmax := absmaxOf(x, values)
	x.VMOVSS(x.apply(multiply, absmax, unit).(reg.VecVirtual).AsX(), at(header, 0))
	factor := x.apply(divide, limit, absmax)
	for _, v := range values {
		x.update(multiply, v, factor)
		x.VCVTPS2DQ(v, v)
	}
}

// nf4Kernel holds the registers that are live throughout productNF4.
type nf4Kernel struct {
	intKernel
	inputs, headers, codes, scaleCodes, format reg.Register
	scratch                                    reg.Register
	outliers                                   reg.Register // the next one to add; nil in int16
}

// productNF4 goes through a panel one quantization block at a time. For each block it decodes the 32
// scales, turns the codes into integer levels by table lookup, and multiplies those by every token.
// For a few tokens, the levels go straight from the lookup into the multiplication. For more, they are
// written to the stack once and read by every tile.
func (x *x86) productNF4(t intType) {
	k := nf4Kernel{intKernel{x, t}, x.base("inputs"), x.base("headers"), x.base("codes"), x.base("scaleCodes"), x.number("format"), x.GP64(), nil}
	if t != i16 {
		k.outliers = x.base("outliers")
	}
	x.LEAQ(x.AllocLocal(scratchLevels+t.blockSteps()*stepBytes+64).Offset(63), k.scratch)
	x.ANDQ(I8(-64), k.scratch)
	eachBlock := func(body func(sums reg.Register)) {
		x.repeat(x.length("scaleCodes"), panel, func() {
			k.decodeScales()
			sums := x.base("sums")
			body(sums)
			if t != i16 {
				k.addOutliers(sums)
				k.advance(k.outliers, outlierBytes) // past the sentinel
			}
		})
	}

	multiplyFromCodes, tile := k.multiplyFromCodes, k.tile
	if t.subBlocks {
		multiplyFromCodes, tile = k.multiplySubBlocksFromCodes, k.subBlockTile
	}
	done := x.label("done")
	for tokens := 1; tokens <= x.width/4; tokens++ {
		more := x.label("more")
		x.CMPQ(x.address("tokens"), U32(tokens))
		x.JNE(LabelRef(more))
		eachBlock(func(sums reg.Register) { multiplyFromCodes(sums, tokens) })
		x.JMP(LabelRef(done))
		x.Label(more)
	}
	eachBlock(func(sums reg.Register) {
		levels := x.copyOf(k.scratch)
		k.eachGroup(func(vector, step int, v reg.VecVirtual) {
			x.VMOVUPS(v, at(levels, scratchLevels+step*stepBytes+vector*x.size()))
		}, func(steps int) { x.advance(levels, steps*stepBytes) })
		if x.winograd {
			x.storeLevelCorrections(k.scratch)
		}
		x.tiles(x.number("tokens"), k.intTileRows(), func(height int) {
			tile(sums, height)
			k.skipTokens(sums, height)
		})
	})
	x.Label(done)
}

// skipTokens advances past some tokens. After a block's last token come the next block's inputs.
func (k nf4Kernel) skipTokens(sums reg.Register, tokens int) {
	k.advance(sums, tokens*4*panel)
	k.advance(k.inputs, tokens*k.tokenBytes())
	k.advance(k.headers, tokens*headerBytes)
}

// decodeScales undoes the double quantization of a block's scales, and puts them on the stack.
func (k nf4Kernel) decodeScales() {
	factors, offset := k.number("factors"), k.broadcast(at(k.format, formatOffset))
	// Gather instructions are avoided. For one token, they would take as long as the rest of the block.
	lookUp := k.mapByLoading
	if k.wide() {
		lookUp = k.mapByPermuting
	}
	for i, scale := range lookUp() {
		k.VFMADD132PS(at(factors, i*k.size()), offset, scale)
		k.VMOVUPS(scale, at(k.scratch, i*k.size()))
	}
	k.PREFETCHT0(at(k.scaleCodes, 2*prefetchBytes/blockBytes*panel))
	k.advance(k.scaleCodes, panel)
}

func (k nf4Kernel) mapByLoading() []reg.VecVirtual {
	return tabulate(k.vectors(), func(i int) (values reg.VecVirtual) {
		for lane := range k.width {
			code := k.GP64()
			k.MOVBQZX(at(k.scaleCodes, i*k.width+lane), code)
			entry := k.broadcast(Mem{Base: k.format, Disp: formatMap, Index: code, Scale: 4})
			if lane == 0 {
				values = entry
			} else {
				k.VPBLENDD(U8(1<<lane), entry, values, values)
			}
		}
		return values
	})
}

// mapByPermuting looks the codes up in each 32-entry part of the map. The codes' top three bits then
// choose among the eight results.
func (k nf4Kernel) mapByPermuting() []reg.VecVirtual {
	return tabulate(k.vectors(), func(i int) reg.VecVirtual {
		codes := k.register()
		k.VPMOVZXBD(at(k.scaleCodes, i*k.width), codes)
		found := tabulate(8, func(part int) reg.VecVirtual {
			entries := k.loadVec(at(k.format, formatMap+part*128))
			k.VPERMT2PS(at(k.format, formatMap+part*128+64), codes, entries)
			return entries
		})
		for distance := 1; distance < len(found); distance *= 2 {
			isSet := k.K()
			k.VPTESTMD_BCST(k.table([]int32{32 * int32(distance)}), codes, isSet)
			for part := 0; part < len(found); part += 2 * distance {
				k.VMOVAPS(found[part+distance], isSet, found[part])
			}
		}
		return found[0]
	})
}

// eachGroup emits a loop over a block's codes that hands each vector of levels to use. An iteration takes
// one group, or the two that share sub-blocks, and ends by calling next with its number of steps.
func (k nf4Kernel) eachGroup(use func(vector, step int, levels reg.VecVirtual), next func(steps int)) {
	newExpander := k.int16Expander
	if k.intType != i16 {
		newExpander = k.int8Expander
	}
	expand := newExpander()
	together := 1
	if k.subBlocks {
		together = subBlockSteps / k.groupSteps()
	}
	k.repeatTimes(groups/together, func() {
		for line := 0; line < together*groupBytes; line += 64 {
			k.PREFETCHT0(at(k.codes, prefetchBytes+line))
		}
		for i := range k.vectors() {
			for group := range together {
				codes := k.loadVec(at(k.codes, group*groupBytes+i*k.size()))
				expand(codes, func(step int, levels reg.VecVirtual) { use(i, group*k.groupSteps()+step, levels) })
			}
		}
		k.advance(k.codes, together*groupBytes)
		next(together * k.groupSteps())
	})
}

// expander turns one vector of a group's codes into a vector of levels for each step. It overwrites codes.
type expander func(codes reg.VecVirtual, use func(step int, levels reg.VecVirtual))

// int16Expander looks up nibble n of every 16-bit word of codes for step n.
func (k nf4Kernel) int16Expander() expander {
	if k.wide() {
		// VPERMW reads five bits of a word, so the table holds the levels twice.
		table := k.register()
		k.VBROADCASTI64X4(at(k.format, formatLevels), table)
		return func(codes reg.VecVirtual, use func(int, reg.VecVirtual)) {
			for step := range k.groupSteps() {
				if step > 0 {
					k.VPSRLW(U8(4), codes, codes)
				}
				levels := k.register()
				k.VPERMW(table, codes, levels)
				use(step, levels)
			}
		}
	}
	// AVX2 can only look up bytes, so the low and high bytes of the levels are looked up separately. The
	// codes are first shuffled so that unpacking the two results leaves the outputs in order.
	lowTable, highTable := k.register(), k.register()
	k.VBROADCASTI128(at(k.format, formatLow), lowTable)
	k.VBROADCASTI128(at(k.format, formatHigh), highTable)
	sorted := k.table(tabulate(32, lowBytesFirst))
	nibble := k.table(tabulate(32, func(int) byte { return 15 }))
	return func(codes reg.VecVirtual, use func(int, reg.VecVirtual)) {
		k.VPSHUFB(sorted, codes, codes)
		for half := range 2 {
			if half > 0 {
				k.VPSRLW(U8(4), codes, codes)
			}
			low, high, levels := k.register(), k.register(), k.register()
			k.VPAND(nibble, codes, high)
			k.VPSHUFB(high, lowTable, low)
			k.VPSHUFB(high, highTable, high)
			k.VPUNPCKLBW(high, low, levels)
			use(half, levels)
			k.VPUNPCKHBW(high, low, low)
			use(half+2, low)
		}
	}
}

// multiplyFromCodes multiplies a block straight from its codes.
func (k nf4Kernel) multiplyFromCodes(sums reg.Register, tokens int) {
	// Separate accumulators for alternate steps hide the latency of the VNNI instructions.
	size, ways := tokens*k.vectors(), 1
	if k.vnni {
		ways = min(max(1, 8/size), k.groupSteps())
	}
	accumulators := append(k.plainAccumulators(tokens, k.vectors(), k.headers), k.zeros((ways-1)*size)...)
	inputs := k.copyOf(k.inputs)
	k.eachGroup(func(vector, step int, levels reg.VecVirtual) {
		for token := range tokens {
			lane := k.stepInputs(inputs, token, step)
			k.accumulate(accumulators[step%ways*size+token*k.vectors()+vector:], lane, []reg.VecVirtual{levels})
		}
	}, func(steps int) { k.advance(inputs, 4*steps) })
	for i, extra := range accumulators[size:] {
		k.update(addInts, accumulators[i%size], extra)
	}
	k.finishTokens(sums, accumulators, tokens)
}

// finishTokens adds accumulators for the whole panel to sums, and moves on to the next tokens.
func (k nf4Kernel) finishTokens(sums reg.Register, accumulators []reg.VecVirtual, tokens int) {
	finish := k.epilogue(sums, accumulators, 0, k.vectors())
	for token := range tokens {
		finish(token)
	}
	k.skipTokens(sums, tokens)
}

// tile multiplies some tokens by a block, from its levels on the stack.
func (k nf4Kernel) tile(sums reg.Register, height int) {
	if k.intType == i8 && k.wide() && height == int8TileRows {
		k.wideInt8Tile(sums)
		return
	}
	k.columnGroups(height, func(first, count int) { k.tileColumns(sums, height, first, count) })
}

func (k nf4Kernel) tileColumns(sums reg.Register, height, first, count int) {
	accumulators, ahead := k.newAccumulators(height, count, k.headers, at(k.scratch, scratchCorrections)), k.copyOf(k.inputs)
	k.multiplyBlock(accumulators, height, k.copyOf(k.inputs), at(k.copyOf(k.scratch), scratchLevels+first*k.size()), func(iterations int) {
		if first == 0 && height == k.intTileRows() {
			k.prefetchOn(at(ahead, height*k.tokenBytes()), height*k.tokenBytes()/iterations)
		}
	}, func() func(int) { return k.epilogue(sums, accumulators, first, count) })
}

// epilogue returns a function that scales a token's count vectors of accumulators, and adds them to sums.
func (k nf4Kernel) epilogue(sums reg.Register, accumulators []reg.VecVirtual, first, count int) func(token int) {
	scales := k.loadRow(at(k.scratch, first*k.size()), count)
	return func(token int) {
		k.addScaled(at(sums, token*4*panel+first*k.size()), accumulators[token*count:], scales, at(k.headers, headerBytes*token))
	}
}
