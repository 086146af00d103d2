package ptx

// LogProbs and Sample give a block to each row of logits and pass over it several times.

const (
	logitThreads = 1024
	logitUnroll  = 8
)

// LogitGeometry is the launch of LogProbs or Sample.
func LogitGeometry(rows, cols int) Geometry {
	return Geometry{[3]int{rows, 1, 1}, min(logitThreads, roundUp(ceilDiv(cols, logitUnroll), 32))}
}

// placeRow sets %row and moves %logitsPtr to it.
func (w *writer) placeRow() {
	w.threads = logitThreads
	w.awaitInputs()
	w.put(`
		mov.u32 %row, %ctaid.x;
		mov.u32 %threads, %ntid.x;
		setp.eq.u32 %isFirst, %thread, 0;`)
	w.rowAddress("%logitsPtr", "%logitsPtr", "%row", "%cols")
}

// forEachLogit prints a pass in which body sees %logit and %token. Past the end the logit is −∞.
func (w *writer) forEachLogit(body func()) {
	loop := w.label("PASS")
	w.put(`
		mov.u32 %passed, 0;
	$1:`, loop)
	for i := range logitUnroll {
		w.put(`
			add.u32 %token$1, %passed, %thread;
			add.u32 %passed, %passed, %threads;
			setp.lt.u32 %isInside, %token$1, %cols;
			mad.wide.u32 %scratchPtr, %token$1, 4, %logitsPtr;
			mov.b32 %logit$1, ${minusInf};
			@%isInside ld.global.f32 %logit$1, [%scratchPtr];`, i)
	}
	for i := range logitUnroll {
		w.put(`
			mov.b32 %logit, %logit$1;
			mov.u32 %token, %token$1;`, i)
		body()
	}
	w.put(`
		setp.lt.u32 %hasMore, %passed, %cols;
		@%hasMore bra.uni $1;`, loop)
}

// findBest prints a pass that sets %best to the largest %value that score leaves, and %bestToken
// to the first token that has it.
func (w *writer) findBest(score func()) {
	w.put(`
		mov.b32 %ownBest, ${minusInf};
		mov.u32 %bestToken, 0;`)
	w.forEachLogit(func() {
		score()
		w.put(`
			setp.gt.f32 %isBetter, %value, %ownBest;
			@%isBetter mov.b32 %ownBest, %value;
			@%isBetter mov.u32 %bestToken, %token;`)
	})
	w.put(`mov.b32 %best, %ownBest;`)
	w.blockReduce("max.f32", "%best", w.constants["minusInf"])
	w.put(`
		setp.eq.f32 %isScratch, %ownBest, %best;
		selp.u32 %bestToken, %bestToken, %cols, %isScratch;`)
	w.blockReduce("min.u32", "%bestToken", "%cols")
}

// findPeak sets %peak to the largest logit, counting NaN as +∞, and %bestToken to its place.
func (w *writer) findPeak() {
	w.findBest(func() { w.put(`min.f32 %value, %logit, 0f7F800000;`) })
	w.put(`mov.b32 %peak, %best;`)
}

// LogProbs computes a target's log-probability and the row's entropy.
type LogProbs struct{}

// LogProbsArgs are LogProbs's parameters.
type LogProbsArgs struct {
	Dst, Logits, Targets Pointer
	Cols                 Int
}

// Kernel implements Spec.
func (LogProbs) Kernel(target Target) Kernel {
	w := newWriter(target)
	w.placeRow()
	w.findPeak()
	w.put(`
		mov.b32 %rest, ${zero};
		mov.b32 %moment, ${zero};`)
	// The peak's own weight of 1 stays out of the sum, which keeps a near-certain row's digits.
	w.forEachLogit(func() {
		w.put(`sub.f32 %logit, %logit, %peak;`)
		w.exp("%weight", "%logit")
		w.put(`
			setp.ne.u32 %isScratch, %token, %bestToken;
			@%isScratch add.f32 %rest, %rest, %weight;
			setp.neu.f32 %isScratch, %weight, ${zero};
			@%isScratch fma.rn.f32 %moment, %weight, %logit, %moment;`)
	})
	w.blockReduce("add.f32", "%rest", float32(0))
	w.blockReduce("add.f32", "%moment", float32(0))
	w.logOnePlus("%logTotal", "%rest")
	w.put(`
		mad.wide.u32 %scratchPtr, %row, 4, %targetsPtr;
		ld.global.u32 %token, [%scratchPtr];
		mad.wide.u32 %scratchPtr, %token, 4, %logitsPtr;
		ld.global.f32 %logit, [%scratchPtr];
		sub.f32 %logit, %logit, %peak;
		sub.f32 %logit, %logit, %logTotal;
		add.f32 %rest, %rest, ${one};
		div.rn.f32 %moment, %moment, %rest;
		sub.f32 %entropy, %logTotal, %moment;
		mad.wide.u32 %scratchPtr, %row, 8, %dstPtr;
		@%isFirst st.global.v2.f32 [%scratchPtr], {%logit, %entropy};`)
	return w.finish("logprobs", LogProbsArgs{})
}

// logOnePlus sets dst to ln(1 + src). Near 1, lg2.approx is close only in absolute terms, so a
// series takes over.
func (w *writer) logOnePlus(dst, src string) {
	w.put(`
		add.f32 $1, $2, ${one};
		lg2.approx.ftz.f32 $1, $1;
		mul.f32 $1, $1, ${ln2};
		mov.b32 %series, $3;`, dst, src, float32(1.0/5))
	for _, coefficient := range []float32{-1.0 / 4, 1.0 / 3, -1.0 / 2, 1} {
		w.put(`fma.rn.f32 %series, %series, $1, $2;`, src, coefficient)
	}
	w.put(`
		abs.f32 %scratch, $2;
		setp.lt.f32 %isScratch, %scratch, $3;
		@%isScratch mul.f32 $1, %series, $2;`, dst, src, float32(1.0/16))
}
