package ptx

// Passages that several kernels share. They use %scratch, %scratchPtr and %isScratch freely.

// awaitInputs ends the part of a kernel that may overlap the kernel before it.
// Until here nothing may be written, and only what the host uploaded may be read.
func (w *writer) awaitInputs() {
	if w.target == Hopper {
		w.put(`griddepcontrol.wait;`)
	}
}

// rowAddress sets dst to the start of a row in a matrix of 4-byte elements.
func (w *writer) rowAddress(dst, base, row, cols string) {
	w.put(`
		mul.wide.u32 %wideOffset, $3, $4;
		shl.b64 %wideOffset, %wideOffset, 2;
		add.u64 $1, $2, %wideOffset;`, dst, base, row, cols)
}

// operandAddress sets dst to an element of an operand; see OperandLayout.
func (w *writer) operandAddress(dst, base, panelBytes, row, col string) {
	w.put(`
		shr.u32 %scratch, $5, 6;
		mad.wide.u32 $1, %scratch, $3, $2;
		shl.b32 %scratch, $4, 3;
		xor.b32 %scratch, %scratch, $5;
		and.b32 %scratch, %scratch, 63;
		mad.lo.u32 %scratch, $4, 64, %scratch;
		mad.wide.u32 $1, %scratch, 2, $1;`, dst, base, panelBytes, row, col)
}

// narrowOperand sets %halfValue to a value as an operand holds it.
func (w *writer) narrowOperand(value string) {
	w.put(`
		mul.f32 %scratch, $1, $2;
		cvt.rn.f16.f32 %halfValue, %scratch;`, value, OperandScale)
}

// packOperands is narrowOperand for two neighbours.
func (w *writer) packOperands(dst, low, high string) {
	w.put(`
		mul.f32 %scaledLow, $1, $3;
		mul.f32 %scaledHigh, $2, $3;`, low, high, OperandScale)
	w.packPair(dst, "%scaledLow", "%scaledHigh")
}

// packPair rounds two floats to float16 and packs them.
func (w *writer) packPair(dst, low, high string) {
	if w.target != Turing {
		w.put(`cvt.rn.f16x2.f32 $1, $3, $2;`, dst, low, high)
		return
	}
	w.put(`
		cvt.rn.f16.f32 %halfLow, $2;
		cvt.rn.f16.f32 %halfHigh, $3;
		mov.b32 $1, {%halfLow, %halfHigh};`, dst, low, high)
}

// mma adds a 16×16 by 16×8 product to four accumulators.
func (w *writer) mma(sums string, a [4]string, b0, b1 string) {
	if w.target != Turing {
		w.put(`mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 $1, {$2, $3, $4, $5}, {$6, $7}, $1;`,
			sums, a[0], a[1], a[2], a[3], b0, b1)
		return
	}
	w.put(`
		mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 $1, {$2, $3}, {$6}, $1;
		mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 $1, {$4, $5}, {$7}, $1;`,
		sums, a[0], a[1], a[2], a[3], b0, b1)
}

// lanesReduce combines a value over each aligned group of lanes; all of them get the result.
func (w *writer) lanesReduce(operation, value string, lanes int) {
	for distance := lanes / 2; distance > 0; distance /= 2 {
		w.put(`
			shfl.sync.bfly.b32 %scratch, $2, $3, 31, ${allLanes};
			$1 $2, $2, %scratch;`, operation, value, distance)
	}
}

// blockReduce combines a value over the block in a fixed order; every thread gets the result.
func (w *writer) blockReduce(operation, value string, identity any) {
	if _, reserved := w.constants["warpResults"]; !reserved {
		w.define("warpResults", w.reserveShared(32*4))
	}
	w.lanesReduce(operation, value, 32)
	w.put(`
		mov.u32 %resultsAt, shared;
		mad.lo.u32 %scratch, %warp, 4, %resultsAt;
		setp.eq.u32 %isScratch, %lane, 0;
		@%isScratch st.shared.b32 [%scratch+${warpResults}], $1;
		bar.sync 0;
		mov.u32 %scratch, %ntid.x;
		shr.u32 %scratch, %scratch, 5;
		setp.lt.u32 %isScratch, %lane, %scratch;
		mad.lo.u32 %scratch, %lane, 4, %resultsAt;
		mov.b32 $1, $2;
		@%isScratch ld.shared.b32 $1, [%scratch+${warpResults}];
		bar.sync 0;`, value, identity)
	w.lanesReduce(operation, value, 32)
}

// exp sets dst to e^src.
func (w *writer) exp(dst, src string) {
	w.put(`
		mul.f32 $1, $2, ${log2e};
		ex2.approx.ftz.f32 $1, $1;`, dst, src)
}
