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

// addOutliers adds the outliers of the block that has just been multiplied, in float32.
func (k nf4Kernel) addOutliers() {
	// The scale codes have advanced by a panel for each block so far, this one included. So their offset
	// gives the index of the next block's start.
	offset, starts := k.copyOf(k.scaleCodes), k.base("starts")
	k.SUBQ(k.base("scaleCodes"), offset)
	k.SHRQ(U8(3), offset) // from 32 bytes a block to 4
	first, count := k.GP64(), k.GP64()
	k.MOVLQZX(Mem{Base: starts, Index: offset, Scale: 1, Disp: -4}, first)
	k.MOVLQZX(Mem{Base: starts, Index: offset, Scale: 1}, count)
	none := k.label("none")
	k.SUBQ(first, count)
	k.JZ(LabelRef(none))

	outlier, sums := k.base("outliers"), k.base("sums")
	k.IMUL3Q(U32(outlierBytes), first, first)
	k.ADDQ(first, outlier)
	scales := k.loadRow(at(k.scratch, 0), k.vectors())
	codebook := k.loadRow(at(k.format, formatCodebook), 16/k.width)
	k.repeat(count, 1, func() {
		row, group := k.GP64(), k.GP64()
		k.MOVLQZX(at(outlier, outlierSums), row)
		k.MOVLQZX(at(outlier, outlierCodes), group)
		shift, value := k.broadcast(at(outlier, outlierShift)), k.broadcast(at(outlier, outlierValue))
		for i, scale := range scales {
			codes := k.loadVec(Mem{Base: k.codes, Index: group, Scale: 1, Disp: i*k.size() - blockBytes})
			k.VPSRLVD(shift, codes, codes)
			weights, sum := k.lookUpFloats(codebook, codes), Mem{Base: sums, Index: row, Scale: 1, Disp: i * k.size()}
			k.VMULPS(scale, weights, weights)
			k.VFMADD213PS(sum, value, weights)
			k.VMOVUPS(weights, sum)
		}
		k.advance(outlier, outlierBytes)
	})
	k.Label(none)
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
