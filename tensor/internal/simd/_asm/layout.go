package main

import "math"

// These mirror constants and struct layouts of package simd.
const (
	panel         = 32
	block         = 64
	blockBytes    = block * panel / 2
	minAbsmax     = 0x1p-100
	prefetchBytes = 8192

	// blockHeader
	headerBytes      = 8
	headerCorrection = 4

	// Format
	formatLevels   = 0
	formatLow      = 32
	formatHigh     = 48
	formatMap      = 64
	formatCodebook = formatMap + 4*256
	formatPlanes   = formatCodebook + 4*16
	formatOffset   = formatPlanes + 4*16

	// outlier
	outlierBytes = 16
	outlierSums  = 0
	outlierCodes = 4
	outlierShift = 8
	outlierValue = 12

	// Int16Block. An NF4 product keeps the same layout on its stack.
	scratchCorrections = 4 * panel
	scratchLevels      = 8 * panel
)

// element is the type of the right side of a float32 product.
type element int

const (
	f32 element = iota
	f16
	bf16
)

func (e element) bytes() int {
	if e == f32 {
		return 4
	}
	return 2
}

// A quantization block of a panel is stored as 8 groups. A group covers 8 inputs, and has a 32-bit lane
// for each output, which holds that output's 8 codes.
//
// Integer dot-product instructions also work on 32-bit lanes, of two int16 or four int8. A step is one
// such instruction for every output of the panel. So a group takes 4 steps in int16, and 2 in int8.
const (
	groups     = block / 8
	groupBytes = blockBytes / groups
	stepBytes  = 4 * panel // the levels of one step
)

// intType describes the integers that a quantized product multiplies.
type intType struct {
	bytes      int
	inputLimit float32
	inputOrder [8]int
	subBlocks  bool // see x86_subblock.go
}

var (
	i16         = intType{2, 8191, [8]int{1, 5, 0, 4, 3, 7, 2, 6}, false}
	i8          = intType{1, 127, [8]int{1, 3, 5, 7, 0, 2, 4, 6}, false}
	i8SubBlocks = intType{i8.bytes, i8.inputLimit, i8.inputOrder, true}
)

func (t intType) groupSteps() int { return 2 * t.bytes }
func (t intType) blockSteps() int { return groups * t.groupSteps() }

// tokenBytes is the size of one token's inputs for one block.
func (t intType) tokenBytes() int {
	if t.subBlocks {
		return block + 2*block/8 // an int16 multiplier for every eight inputs
	}
	return block * t.bytes
}

// inputByte gives the byte shuffle that puts every eight inputs of a 128-bit lane into inputOrder.
func (t intType) inputByte(i int) byte {
	input := i % 16 / t.bytes
	return byte((input&^7+t.inputOrder[input&7])*t.bytes + i%t.bytes)
}

// lowBytesFirst gives the byte shuffle that puts the low bytes of eight int16 before their high bytes.
func lowBytesFirst(i int) byte { return byte(i%8*2 + i/8%2) }

func tabulate[T any](count int, entry func(i int) T) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = entry(i)
	}
	return values
}

func abs(m machine, v vector) vector { return m.apply(and, v, m.bits(1<<31-1)) }

// absmaxOf returns the largest magnitude, in every lane. It compares the floats' bits as integers, which
// ranks NaN above every number, so that a NaN is not lost.
func absmaxOf[V any](m machine, values []V) vector {
	absmax, magnitude := m.bits(math.Float32bits(minAbsmax)), m.bits(1<<31-1)
	for _, v := range values {
		absmax = m.apply(maximumInts, absmax, m.apply(and, v, magnitude))
	}
	return m.reduce(maximumInts, absmax)
}
