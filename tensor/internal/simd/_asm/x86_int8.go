package main

import (
	"math"

	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// VPDPBUSD multiplies unsigned bytes by signed ones. So the int8 product adds 128 to every level, and
// starts each sum from −128 × the sum of the block's inputs, which quantizeInt8 puts in the header.

func (x *x86) quantizeInt8() { x.quantizeBytes(i8) }

func (x *x86) quantizeBytes(t intType) {
	dst, headers, masks, src := x.base("dst"), x.base("headers"), x.base("masks"), x.base("src")
	dstStep, headersStep := x.scaled("tokens", t.tokenBytes()), x.scaled("tokens", headerBytes)
	x.repeat(x.length("src"), block, func() {
		threshold := x.argument("threshold")
		values := tabulate(block/x.width, func(i int) reg.VecVirtual {
			v := x.loadVec(at(src, i*x.size()))
			isOutlier := x.above(abs(x, v), threshold)
			x.storeMask(isOutlier, at(masks, i*x.width/8))
			return x.blend(isOutlier, x.zeros(1)[0], v).(reg.VecVirtual)
		})
		if t.subBlocks {
			x.roundSubBlocks(values, dst, headers)
		} else {
			x.roundBytes(values, headers)
		}

		// Packing works within 128-bit lanes, so it leaves groups of four inputs transposed.
		lanes := x.width / 4
		untranspose := x.loadVec(x.table(tabulate(x.width, func(i int) int32 { return int32(i%lanes*4 + i/lanes) })))
		for i := 0; i < len(values); i += 4 {
			v := values[i : i+4]
			x.VPACKSSDW(v[1], v[0], v[0])
			x.VPACKSSDW(v[3], v[2], v[2])
			x.VPACKSSWB(v[2], v[0], v[0])
			x.VPERMD(v[0], untranspose, v[0])
			x.VPSHUFB(x.table(tabulate(x.size(), i8.inputByte)), v[0], v[0])
			x.VMOVUPS(v[0], at(dst, i/4*x.size()))
		}
		x.advance(src, 4*block)
		x.ADDQ(dstStep, dst)
		x.ADDQ(headersStep, headers)
		x.ADDQ(headersStep, masks) // a mask is as large as a header
	})
}

// roundBytes rounds a block of inputs in place, and writes its scale and correction to its header.
func (x *x86) roundBytes(values []reg.VecVirtual, header reg.Register) {
	x.roundBlock(values, x.argument("unit"), x.bits(math.Float32bits(i8.inputLimit)), header)
	var sum vector = values[0]
	for _, v := range values[1:] {
		sum = x.apply(addInts, sum, v)
	}
	correction := x.apply(multiplyInts, x.reduce(addInts, sum), x.bits(1<<32-128))
	x.VMOVSS(correction.(reg.VecVirtual).AsX(), at(header, headerCorrection))
}

// storeMask writes one bit for each lane of a comparison's result.
func (x *x86) storeMask(mask Op, to Mem) {
	if x.wide() {
		x.KMOVW(mask, to)
		return
	}
	bits := x.GP32()
	x.VMOVMSKPS(mask, bits)
	x.MOVB(bits.As8(), to)
}

// int8Expander looks up the low nibbles of the codes for step 0, and the high nibbles for step 1.
func (k nf4Kernel) int8Expander() expander {
	table := k.register()
	if k.wide() {
		k.VBROADCASTI32X4(at(k.format, formatLow), table)
	} else {
		k.VBROADCASTI128(at(k.format, formatLow), table)
	}
	if !k.subBlocks { // whose levels are unsigned already
		k.update(xor, table, k.bits(0x80808080)) // adds 128 to each byte
	}
	nibble := k.bits(0x0f0f0f0f)
	return func(codes reg.VecVirtual, use func(int, reg.VecVirtual)) {
		for step := range 2 {
			if step > 0 {
				k.VPSRLW(U8(4), codes, codes)
			}
			levels := k.apply(and, codes, nibble).(reg.VecVirtual)
			k.VPSHUFB(levels, table, levels)
			use(step, levels)
		}
	}
}

// int8TileRows is half of what AVX-512's registers hold. An int8 block has few steps, so scaling its sums
// is a large part of the work. The processor overlaps a short tile's scaling with the next tile's products.
const int8TileRows = 6

// wideInt8Tile is a full tile on AVX-512. Halfway through, it adds the outliers of earlier tiles' tokens.
// Each outlier is a long chain of dependent instructions, whose latency the products around it then hide.
func (k nf4Kernel) wideInt8Tile(sums reg.Register) {
	accumulators := k.plainAccumulators(int8TileRows, k.vectors(), k.headers)
	for token := range int8TileRows {
		k.PREFETCHT0(at(k.inputs, (2*int8TileRows+token)*k.tokenBytes()))
	}
	for step := range k.blockSteps() {
		if step == k.blockSteps()/2 {
			k.addOutliers(sums)
		}
		k.multiplyStep(accumulators, int8TileRows, k.inputs, at(k.scratch, scratchLevels), step)
	}
	finish := k.epilogue(sums, accumulators, 0, k.vectors())
	for token := range int8TileRows {
		finish(token)
	}
}

// addOutliers adds the block's remaining outliers in float32, for the tokens whose sums lie before end.
func (k nf4Kernel) addOutliers(end reg.Register) {
	row, loop, done := k.GP64(), k.label("outlier"), k.label("done")
	findRow := func() {
		k.MOVLQZX(at(k.outliers, outlierSums), row)
		k.ADDQ(addressOf(k.Param("sums").Base()), row)
		k.CMPQ(row, end)
	}
	findRow()
	k.JAE(LabelRef(done))
	scales := k.loadRow(at(k.scratch, 0), k.vectors())
	codebook := k.loadRow(at(k.format, formatCodebook), 16/k.width)

	k.Label(loop)
	group := k.GP64()
	k.MOVLQZX(at(k.outliers, outlierCodes), group)
	shift, value := k.broadcast(at(k.outliers, outlierShift)), k.broadcast(at(k.outliers, outlierValue))
	for i, scale := range scales {
		// The codes have already advanced past the block.
		codes := k.loadVec(Mem{Base: k.codes, Index: group, Scale: 1, Disp: i*k.size() - blockBytes})
		k.VPSRLVD(shift, codes, codes)
		weights, sum := k.lookUpFloats(codebook, codes), at(row, i*k.size())
		k.VMULPS(scale, weights, weights)
		k.VFMADD213PS(sum, value, weights)
		k.VMOVUPS(weights, sum)
	}
	k.advance(k.outliers, outlierBytes)
	findRow()
	k.JB(LabelRef(loop))
	k.Label(done)
}

// lookUpFloats indexes a table of 16 floats by the lowest four bits of each lane.
func (x *x86) lookUpFloats(table []reg.VecVirtual, indices reg.VecVirtual) reg.VecVirtual {
	found := tabulate(len(table), func(half int) reg.VecVirtual {
		v := x.register()
		x.VPERMPS(table[half], indices, v)
		return v
	})
	if x.wide() {
		return found[0]
	}
	// AVX2 looks up eight entries at a time. The index's fourth bit, moved to the sign, picks the half.
	return x.blend(x.shift(indices, 28).(Op), found[1], found[0]).(reg.VecVirtual)
}
