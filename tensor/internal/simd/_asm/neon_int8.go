package main

import "math"

// The int8 kernels use SDOT, from Armv8.2's dot-product extension. It multiplies four signed bytes in each
// lane by the four bytes in one lane of another register: 16 products, where SMLAL does 4.

func (n *neon) quantizeInt8() {
	dst, headers, masks, src := n.base("dst"), n.base("headers"), n.base("masks"), n.base("src")
	dstStep, headersStep := n.shifted("tokens", i8.tokenBytes()), n.shifted("tokens", headerBytes)
	unit, limit, threshold := n.argument("unit"), n.bits(math.Float32bits(i8.inputLimit)), n.argument("threshold")
	order, laneBits := n.table(tabulate(16, i8.inputByte)), n.table([4]int32{1, 2, 4, 8})
	n.repeat(n.length("src"), block, func() {
		var values []*virtual
		for half := range 2 {
			mask := n.make(zeroVector)
			for i := range 8 {
				v := n.loadVec(src, 16*len(values))
				isOutlier := n.make(absAbove, v, threshold)
				n.update(or, mask, n.shift(n.apply(and, isOutlier, laneBits), 4*i))
				values = append(values, n.make(clearBits, v, isOutlier))
			}
			n.word(storeFirst.with(4*half, half<<10), n.reduce(or, mask), masks)
		}
		round := n.blockRounder(values, unit, limit, headers)
		for i := 0; i < len(values); i += 4 {
			bytes := n.make(unzipBytes, round(i), round(i+2))
			n.storeVec(n.make(lookUpBytes, bytes, order), dst, 4*i)
		}
		n.advance(src, 4*block)
		n.plain("ADD %v, %v", dstStep, dst)
		n.plain("ADD %v, %v", headersStep, headers)
		n.plain("ADD %v, %v", headersStep, masks) // a mask is as large as a header
	})
}

// int8Source loads the levels of four steps, which 16 bytes of a token's inputs cover, and passes each
// vector to use.
type int8Source func(use func(step, vector int, levels *virtual))

// productNF4Int8 looks levels up in registers for one or two tokens. For more, it expands a block onto
// the stack once, and multiplies it in tiles of 6 tokens by 16 outputs.
func (n *neon) productNF4Int8() {
	const few, tileRows = 2, 6
	k := n.newNF4Kernel(i8)
	tokens, outlier := n.number("tokens"), n.base("outliers")
	n.repeat(n.length("scaleCodes"), panel, func() {
		n.scoped(k.decodeScales)
		sums := n.base("sums")
		for height := 1; height <= few; height++ {
			n.unless(tokens, "BNE", height, func() {
				k.int8Tile(sums, height, 0, neonVectors, k.int8FromCodes())
				k.skipTokens(sums, height)
			})
		}
		n.unless(tokens, "BLE", few, func() {
			levels, expand := n.offset(k.scratch, scratchLevels), k.int8FromCodes()
			n.repeatTimes(i8.blockSteps()/4, func() {
				expand(func(step, vector int, v *virtual) { n.storeVec(v, levels, step*stepBytes+16*vector) })
				n.advance(levels, 4*stepBytes)
			})
			n.tiles(n.offset(tokens, 0), tileRows, func(height int) {
				for first := 0; first < neonVectors; first += 4 {
					n.scoped(func() { k.int8Tile(sums, height, first, 4, k.int8FromStack(first, 4)) })
				}
				k.skipTokens(sums, height)
			})
		})
		k.addOutliers(outlier)
	})
}

// int8FromCodes looks up the low nibbles of a group for one step, and its high nibbles for the next.
func (k neonNF4) int8FromCodes() int8Source {
	table, nibble := k.loadVec(k.format, formatLow), k.bits(0x0f0f0f0f)
	return func(use func(int, int, *virtual)) {
		for group := range 2 {
			k.prefetchGroup()
			for i := range neonVectors {
				codes := k.loadVec(k.codes, 16*i)
				use(2*group, i, k.make(lookUpBytes, table, k.apply(and, codes, nibble)))
				use(2*group+1, i, k.make(lookUpBytes, table, k.make(highNibbles, codes)))
			}
			k.advance(k.codes, groupBytes)
		}
	}
}

func (k neonNF4) int8FromStack(first, count int) int8Source {
	levels := k.offset(k.scratch, scratchLevels+16*first)
	return func(use func(int, int, *virtual)) {
		for step := range 4 {
			for i := range count {
				use(step, i, k.loadVec(levels, step*stepBytes+16*i))
			}
		}
		k.advance(levels, 4*stepBytes)
	}
}

// int8Tile adds one block's products to sums, for some tokens and count vectors of outputs.
func (k neonNF4) int8Tile(sums scalar, height, first, count int, source int8Source) {
	accumulators, pointer := k.zeros(height*count), k.offset(k.inputs, 0)
	k.repeatTimes(i8.blockSteps()/4, func() {
		inputs := tabulate(height, func(token int) *virtual { return k.loadVec(pointer, token*i8.tokenBytes()) })
		source(func(step, vector int, levels *virtual) {
			for token, values := range inputs {
				k.word(dotBytes.with(step, step>>1<<11|step&1<<21), accumulators[token*count+vector], levels, values)
			}
		})
		k.advance(pointer, 16)
	})
	k.addScaled(sums, accumulators, first, count)
}

// addOutliers adds the outliers of the block that has just been multiplied, in float32. It advances outlier
// past them and their sentinel.
func (k neonNF4) addOutliers(outlier scalar) {
	const sentinel = -1
	offset := k.scalar()
	k.plain("MOVW %d(%v), %v", outlierSums, outlier, offset)
	k.unless(offset, "BEQ", sentinel, func() {
		sums, codes := k.base("sums"), k.offset(k.codes, -blockBytes)
		scales := tabulate(neonVectors, func(i int) *virtual { return k.loadVec(k.scratch, 16*i) })
		planes := tabulate(4, func(i int) *virtual { return k.loadVec(k.format, formatPlanes+16*i) })
		nibble := k.bits(0x0f0f0f0f)
		k.loop("BNE", func() {
			field := func(offset int) scalar {
				s := k.scalar()
				k.plain("MOVWU %d(%v), %v", offset, outlier, s)
				return s
			}
			row, group, bits := k.offset(sums, offset), k.offset(codes, field(outlierCodes)), field(outlierShift)
			k.plain("NEG %v, %v", bits, bits) // USHL shifts right by a negative count
			shift, value := k.make(scalarToAll, bits), k.make(scalarToAll, field(outlierValue))
			for i := 0; i < neonVectors; i += 4 {
				shifted := func(j int) *virtual { return k.make(shiftBy, k.loadVec(group, 16*(i+j)), shift) }
				low, high := k.make(unzipWords[0], shifted(0), shifted(1)), k.make(unzipWords[0], shifted(2), shifted(3))
				for j, weights := range k.lookUpFloats(planes, k.apply(and, k.make(unzipBytes, low, high), nibble)) {
					sum := k.loadVec(row, 16*(i+j))
					k.word(fusedAdd, sum, k.apply(multiply, weights, scales[i+j]), value)
					k.storeVec(sum, row, 16*(i+j))
				}
			}
			k.advance(outlier, outlierBytes)
			k.plain("MOVW %d(%v), %v", outlierSums, outlier, offset)
			k.plain("CMP $%d, %v", sentinel, offset)
		})
	})
	k.advance(outlier, outlierBytes)
}

// lookUpFloats turns 16 byte indices into four vectors of floats. TBL looks up bytes, so the table comes
// as four planes, one for each byte of a float.
func (n *neon) lookUpFloats(planes []*virtual, indices vector) (floats []*virtual) {
	bytes := tabulate(4, func(i int) *virtual { return n.make(lookUpBytes, planes[i], indices) })
	for _, zip := range zipBytes {
		low, high := n.make(zip, bytes[0], bytes[1]), n.make(zip, bytes[2], bytes[3])
		floats = append(floats, n.make(zipWords[0], low, high), n.make(zipWords[1], low, high))
	}
	return floats
}
