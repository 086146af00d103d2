package sim

import "encoding/binary"

// A fragment is an 8×8 matrix of 16-bit numbers in one register: lane 4r+c holds columns 2c and
// 2c+1 of row r. Every operand here is made of such fragments, and accumulators follow the same
// pattern with one register for each column of the pair.

func loadMatrix(d *decoder) {
	d.since(75, 65)
	d.need("sync", "aligned", "m8n8", "x4", "b16")
	d.needShared()
	transposed := d.has("trans")
	dst, from := d.destinations(4, b32, 32), d.address(b32)
	d.in.ready = whole
	d.in.run = func(w *warp, _ uint32) {
		var rows [32]*[16]byte
		for lane := range rows {
			at := from.of(w, lane)
			w.checkAligned(lane, at, 16)
			rows[lane] = (*[16]byte)(w.readShared(lane, at, 16, 0))
		}
		for i, r := range dst {
			matrix, out := (*[8]*[16]byte)(rows[8*i:]), &w.registers[r].lanes
			for lane := range out {
				row, pair := lane>>2, lane&3
				if transposed {
					out[lane] = uint64(binary.LittleEndian.Uint16(matrix[2*pair][2*row:])) | uint64(binary.LittleEndian.Uint16(matrix[2*pair+1][2*row:]))<<16
				} else {
					out[lane] = uint64(binary.LittleEndian.Uint32(matrix[row][4*pair:]))
				}
			}
		}
	}
}

// panel is 8 rows of A, or 8 columns of B, over 16 steps of K.
type panel [8][16]float32

// unpack widens fragments that follow one another along K.
func (p *panel) unpack(w *warp, k kind, fragments ...int) {
	for i, r := range fragments {
		for lane, pair := range &w.registers[r].lanes {
			column := (8*i + 2*(lane&3)) & 14
			p[lane>>2][column], p[lane>>2][column+1] = k.widen(pair), k.widen(pair>>16)
		}
	}
}

// unpackA widens a warp's 16 rows of A, whose fragments go down first and then along K.
func unpackA(w *warp, k kind, fragments []int) (a [2]panel) {
	for half := range a {
		if len(fragments) == 2 {
			a[half].unpack(w, k, fragments[half])
		} else {
			a[half].unpack(w, k, fragments[half], fragments[half+2])
		}
	}
	return a
}

// accumulate sets a 16×8 tile to a×b plus another; each tile is four registers.
func accumulate(w *warp, dst, addend []int, a *[2]panel, b *panel, depth int) {
	var sums [4][32]float32
	for lane := range 32 {
		top, bottom, even, odd := &a[0][lane>>2], &a[1][lane>>2], &b[lane&3*2], &b[lane&3*2+1]
		var s0, s1, s2, s3 float32
		for k := 0; k < depth && k < 15; k += 2 {
			s0 += top[k]*even[k] + top[k+1]*even[k+1]
			s1 += top[k]*odd[k] + top[k+1]*odd[k+1]
			s2 += bottom[k]*even[k] + bottom[k+1]*even[k+1]
			s3 += bottom[k]*odd[k] + bottom[k+1]*odd[k+1]
		}
		sums[0][lane], sums[1][lane], sums[2][lane], sums[3][lane] = s0, s1, s2, s3
	}
	for i, r := range addend {
		for lane, c := range &w.registers[r].lanes {
			sums[i][lane] += toFloat(c)
		}
	}
	for i, r := range dst {
		out := &w.registers[r].lanes
		for lane, sum := range &sums[i] {
			out[lane] = fromFloat(sum)
		}
	}
}

func multiplyMatrices(d *decoder) {
	d.since(75, 65)
	d.need("sync", "aligned", "row", "col", "f32", "f32")
	name, depth := d.oneOf("f16", "bf16"), 1
	d.need(name)
	if d.oneOf("m16n8k8", "m16n8k16") == "m16n8k16" {
		depth = 2
	}
	if depth == 2 || name == "bf16" {
		d.since(80, 70)
	}
	k := kinds[name]
	dst, left, right, addend := d.destinations(4, f32, 32), d.sources(2*depth, b32, 32), d.sources(depth, b32, 32), d.sources(4, f32, 32)
	d.in.ready = whole
	d.in.run = func(w *warp, _ uint32) {
		a := unpackA(w, k, left)
		var b panel
		b.unpack(w, k, right...)
		accumulate(w, dst, addend, &a, &b, 8*depth)
	}
}
