package sim

import "encoding/binary"

// A fragment is an 8×8 matrix of 16-bit numbers in one register: lane 4r+c holds columns 2c and
// 2c+1 of row r. Every operand here is made of such fragments, and accumulators follow the same
// pattern with one register for each column of the pair.

func loadMatrix(d *decoder) {
	d.since(75, 65)
	d.need("sync", "aligned", "m8n8", "b16")
	d.needShared()
	count, transposed := int(d.oneOf("x1", "x2", "x4")[1]-'0'), d.has("trans")
	dst, from := d.destinations(count, b32, 32), d.address(b32)
	d.in.ready = whole
	d.in.run = func(w *warp, _ uint32) {
		var rows [32]*[16]byte
		for lane := range 8 * count {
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
func accumulate(w *warp, dst, addend []int, a *[2]panel, b *panel) {
	var sums [4][32]float32
	for half := range a {
		for row := range 8 {
			x := &a[half][row]
			for pair := range 4 {
				sums[2*half][4*row+pair], sums[2*half+1][4*row+pair] = dot(x, &b[2*pair]), dot(x, &b[2*pair+1])
			}
		}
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

func dot(x, y *[16]float32) float32 {
	return (x[0]*y[0] + x[1]*y[1] + x[2]*y[2] + x[3]*y[3]) + (x[4]*y[4] + x[5]*y[5] + x[6]*y[6] + x[7]*y[7]) +
		((x[8]*y[8] + x[9]*y[9] + x[10]*y[10] + x[11]*y[11]) + (x[12]*y[12] + x[13]*y[13] + x[14]*y[14] + x[15]*y[15]))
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
		accumulate(w, dst, addend, &a, &b)
	}
}
