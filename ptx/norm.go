package ptx

import "fmt"

// Norm is RMSNorm or LayerNorm. A block takes a row and holds it in registers, so it is read once.
type Norm struct {
	Width int // elements in a load: 4 if that divides the columns, else 1
}

// NormArgs are Norm's parameters.
type NormArgs struct {
	Dst, Src      Pointer
	Weight, Bias  Pointer // a Bias other than 0 makes it LayerNorm
	Cols          Int
	DstPanelBytes Int // 0 if Dst is float32
	Epsilon       Float
}

const normThreadCols = 16

// mostThreads is halved for single elements, which need more registers.
func (n Norm) mostThreads() int { return min(1024, 512*n.Width) }

// MaxCols is the widest row that the variant takes.
func (n Norm) MaxCols() int { return n.mostThreads() * normThreadCols }

// NormFor returns the variant and geometry for a matrix.
func NormFor(rows, cols int) (Norm, Geometry) {
	geometry := Geometry{[3]int{rows, 1, 1}, roundUp(ceilDiv(cols, normThreadCols), 32)}
	if cols%4 == 0 {
		return Norm{4}, geometry
	}
	return Norm{1}, geometry
}

// Kernel implements Spec.
func (n Norm) Kernel(target Target) Kernel {
	w := newWriter(target)
	w.threads = n.mostThreads()
	loads := normThreadCols / n.Width
	w.define("floats", map[int]string{1: "f32", 4: "v4.f32"}[n.Width])
	registers := func(prefix string, load int) string {
		if n.Width == 1 {
			return numbered(prefix, load)
		}
		return vector(prefix, load*4, 4)
	}
	loadRow := func(prefix, base, guard string, load int) {
		for i := range n.Width {
			w.put(`mov.b32 $1, ${zero};`, numbered(prefix, load*n.Width+i))
		}
		w.put(`
			mad.wide.u32 %scratchPtr, %firstCol, 4, $2;
			@$3 ld.global.${floats} $4, [%scratchPtr+$1];`, load*128*n.Width, base, guard, registers(prefix, load))
	}

	w.put(`
		mov.u32 %row, %ctaid.x;
		mul.lo.u32 %firstCol, %warp, $1;
		mad.lo.u32 %firstCol, %lane, $2, %firstCol;
		setp.ne.u64 %hasBias, %biasPtr, 0;
		setp.ne.u32 %isOperand, %dstPanelBytes, 0;
		setp.eq.u32 %isFirstRow, %row, 0;
		cvt.rn.f32.u32 %count, %cols;`, 32*normThreadCols, n.Width)
	for load := range loads {
		w.put(`
			add.u32 %col$1, %firstCol, $2;
			setp.lt.u32 %isInside$1, %col$1, %cols;
			and.pred %isScratch, %isInside$1, %isFirstRow;
			mad.wide.u32 %scratchPtr, %col$1, 4, %weightPtr;
			@%isScratch prefetch.global.L2 [%scratchPtr];`, load, load*32*n.Width)
	}
	w.awaitInputs()
	w.rowAddress("%srcPtr", "%srcPtr", "%row", "%cols")
	w.rowAddress("%rowPtr", "%dstPtr", "%row", "%cols")
	for load := range loads {
		loadRow("%x", "%srcPtr", numbered("%isInside", load), load)
		loadRow("%gain", "%weightPtr", numbered("%isInside", load), load)
	}

	w.put(`
		@!%hasBias bra.uni CENTRED;
		mov.b32 %mean, ${zero};`)
	for i := range normThreadCols {
		w.put(`add.f32 %mean, %mean, %x$1;`, i)
	}
	w.blockReduce("add.f32", "%mean", float32(0))
	w.put(`div.rn.f32 %mean, %mean, %count;`)
	for i := range normThreadCols {
		w.put(`@%isInside$2 sub.f32 %x$1, %x$1, %mean;`, i, i/n.Width)
	}
	w.put(`
	CENTRED:
		mov.b32 %factor, ${zero};`)
	for i := range normThreadCols {
		w.put(`fma.rn.f32 %factor, %x$1, %x$1, %factor;`, i)
	}
	w.blockReduce("add.f32", "%factor", float32(0))
	w.put(`
		div.rn.f32 %factor, %factor, %count;
		add.f32 %factor, %factor, %epsilon;
		rsqrt.approx.f32 %factor, %factor;`)

	for load := range loads {
		w.put(`and.pred %isShifted, %hasBias, %isInside$1;`, load)
		loadRow("%shift", "%biasPtr", "%isShifted", load)
		for i := load * n.Width; i < (load+1)*n.Width; i++ {
			w.put(`
				mul.f32 %x$1, %x$1, %factor;
				fma.rn.f32 %x$1, %x$1, %gain$1, %shift$1;`, i)
		}
		w.put(`
			setp.eq.and.u32 %isStored, %dstPanelBytes, 0, %isInside$1;
			mad.wide.u32 %scratchPtr, %firstCol, 4, %rowPtr;
			@%isStored st.global.${floats} [%scratchPtr+$3], $2;
			and.pred %isStored, %isOperand, %isInside$1;`, load, registers("%x", load), load*128*n.Width)
		w.operandAddress("%outPtr", "%dstPtr", "%dstPanelBytes", "%row", numbered("%col", load))
		if n.Width == 1 {
			w.narrowOperand(numbered("%x", load))
			w.put(`@%isStored st.global.b16 [%outPtr], %halfValue;`)
			continue
		}
		for pair := range 2 {
			w.packOperands(numbered("%packed", pair), numbered("%x", 4*load+2*pair), numbered("%x", 4*load+2*pair+1))
		}
		w.put(`@%isStored st.global.v2.b32 [%outPtr], {%packed0, %packed1};`)
	}
	return w.finish(fmt.Sprint("norm_w", n.Width), NormArgs{})
}
