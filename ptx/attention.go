package ptx

import "fmt"

// Attention is tiled attention over a prefix tree, with an online softmax, on tensor cores.
//
// A block takes a QueryTile for one key head, 16 queries a warp, so the heads of a group share
// each key that it loads. Keys and values arrive 32 at a time in two alternating stages. Grid z
// splits the keys among blocks, whose partial results Merge then joins. Queries, keys and values
// are float16; scores and sums are float32.
type Attention struct {
	PaddedDim int
	Warps     int // 1 for decoding, 4 for prefill
}

// MaskArgs say which positions of its path a token sees.
type MaskArgs struct {
	Spans         Pointer
	Window        Int // or NoWindow
	Bidirectional Int
	ScoreScale    Float // log2(e) / √Dim
}

// OutputArgs say where attention's result goes.
type OutputArgs struct {
	Dst           Pointer
	DstPanelBytes Int
	Partials      Pointer
}

// AttentionArgs are Attention's parameters.
type AttentionArgs struct {
	HeadArgs
	MaskArgs
	OutputArgs
	Tiles Pointer
}

const (
	// WarpQueries is the number of queries that a warp takes.
	WarpQueries = 16
	// StageKeys is the number of keys in a stage, and the unit in which they are split.
	StageKeys = 32
	// MaxSplits is the most blocks that may share one query's keys.
	MaxSplits = 32
	// NoWindow is a window wider than any path.
	NoWindow = 1 << 30

	// unseen stands in for the maximum of no scores. Unlike −∞ it can be subtracted from itself.
	unseen = float32(-1e30)
)

// PartialBytes is the size of one query's result over one split: its sums, then their maximum
// score and total weight.
func PartialBytes(paddedDim int) int { return 4 * (paddedDim + 2) }

// Geometry is the launch for a list of tiles.
func (a Attention) Geometry(tiles, keyHeads, splits int) Geometry {
	return Geometry{[3]int{tiles, keyHeads, splits}, 32 * a.Warps}
}

// pitch is the distance between keys in a stage. The padding spreads ldmatrix over all banks.
func (a Attention) pitch() int { return 4*a.PaddedDim + 16 }

type attentionWriter struct {
	*writer
	Attention
}

// Kernel implements Spec.
func (a Attention) Kernel(target Target) Kernel {
	w := attentionWriter{newWriter(target), a}
	w.threads = 32 * a.Warps
	if target != Turing {
		w.resident = 12 / a.Warps
	}
	w.define("stageBytes", StageKeys*a.pitch())
	w.reserveShared(2 * StageKeys * a.pitch())
	w.placeTile()
	w.put(`
		mov.u32 %stage, 0;
		setp.lt.s32 %hasKeys, %key, %keyEnd;`)
	w.prefetchKeys()
	w.awaitInputs()
	w.stageKeys()
	w.loadQueries()
	for i := range a.PaddedDim / 2 {
		w.put(`mov.b32 %out$1, ${zero};`, i)
	}
	w.put(`
		@!%hasKeys bra.uni FINISH;
	KEYS:
		mad.lo.u32 %stageAt, %stage, ${stageBytes}, %sharedAt;
		mad.lo.u32 %laneKey, %seat, 2, %key;
		add.u32 %key, %key, $1;
		xor.b32 %stage, %stage, 1;
		setp.lt.s32 %hasKeys, %key, %keyEnd;`, StageKeys)
	if target != Turing {
		w.put(`cp.async.wait_group 0;`)
	}
	w.put(`bar.sync 0;`)
	w.stageKeys()
	w.put(`@%isIdle bra.uni NEXT_KEYS;`)
	w.scoreKeys()
	w.softmax()
	w.weighValues()
	w.put(`
	NEXT_KEYS:
		@%hasKeys bra.uni KEYS;
	FINISH:`)
	w.storeResult()
	return w.finish(fmt.Sprintf("attention_d%d_w%d", a.PaddedDim, a.Warps), AttentionArgs{})
}

// visibleRange sets from and end to the positions that a token sees, given %pathLen.
func (w *writer) visibleRange(from, end, position string) {
	w.put(`
		add.s32 $2, $3, 1;
		sub.s32 $1, $2, %window;
		max.s32 $1, $1, 0;
		setp.ne.u32 %isScratch, %bidirectional, 0;
		@%isScratch mov.u32 $2, %pathLen;`, from, end, position)
}

// findSlot sets %slot for a position, moving the thread's %spanPtr, %spanEnd and %spanShift along
// its path. Positions must not decrease; %spanPtr starts at the first span, with %spanEnd 0.
func (w *writer) findSlot(position string) {
	w.put(`
	$2:
		setp.ge.s32 %isBeyond, $1, %spanEnd;
		@!%isBeyond bra $3;
		ld.global.nc.v2.b32 {%spanEnd, %spanShift}, [%spanPtr];
		add.u64 %spanPtr, %spanPtr, 8;
		bra $2;
	$3:
		add.s32 %slot, $1, %spanShift;`, position, w.label("SPAN"), w.label("FOUND"))
}

// placeTile finds the block's keys, %key to %keyEnd, and the lane's two queries.
func (w attentionWriter) placeTile() {
	w.put(`
		mov.u32 %sharedAt, shared;
		shr.u32 %quad, %lane, 2;
		and.b32 %seat, %lane, 3;
		mov.u32 %scratch, %ctaid.x;
		mov.u32 %keyHead, %ctaid.y;
		mov.u32 %split, %ctaid.z;
		mov.u32 %splits, %nctaid.z;
		mad.wide.u32 %scratchPtr, %scratch, 16, %tilesPtr;
		ld.global.nc.v4.u32 {%firstRow, %firstQuery, %queries, %scratch}, [%scratchPtr];
		mad.wide.u32 %scratchPtr, %firstRow, 16, %tokenInfoPtr;
		ld.global.nc.v4.u32 {%firstPosition, %scratch, %firstSpan, %pathLen}, [%scratchPtr];
		mad.wide.u32 %spanPtr, %firstSpan, 8, %spansPtr;
		mov.u32 %spanEnd, 0;
		mov.u32 %spanShift, 0;
		mul.lo.u32 %scratch, %keyHead, %slots;
		mad.wide.u32 %cachePtr, %scratch, $1, %cachePtr;
		div.u32 %groupSize, %queryHeads, %keyHeads;

		div.u32 %position, %firstQuery, %groupSize;
		add.u32 %position, %position, %firstPosition;`, 4*w.PaddedDim)
	w.visibleRange("%key", "%keyEnd", "%position")
	w.put(`
		add.u32 %position, %firstQuery, $1;
		min.u32 %position, %position, %queries;
		sub.u32 %position, %position, 1;
		div.u32 %position, %position, %groupSize;
		add.u32 %position, %position, %firstPosition;`, w.Warps*WarpQueries)
	w.visibleRange("%share", "%keyEnd", "%position")
	w.put(`
		sub.u32 %share, %keyEnd, %key;
		add.u32 %share, %share, %splits;
		sub.u32 %share, %share, 1;
		div.u32 %share, %share, %splits;
		add.u32 %share, %share, $1;
		and.b32 %share, %share, $2;
		mad.lo.u32 %key, %share, %split, %key;
		add.u32 %scratch, %key, %share;
		min.s32 %keyEnd, %keyEnd, %scratch;
		mad.lo.u32 %firstQuery, %warp, $3, %firstQuery;
		setp.ge.u32 %isIdle, %firstQuery, %queries;`, StageKeys-1, -StageKeys, WarpQueries)
	for half := range 2 {
		w.put(`
			add.u32 %query, %firstQuery, %quad;
			add.u32 %query, %query, $2;
			setp.lt.u32 %isQuery$1, %query, %queries;
			div.u32 %token, %query, %groupSize;
			add.u32 %row$1, %firstRow, %token;
			add.u32 %position, %firstPosition, %token;
			sub.u32 %scratch, %keyHead, %token;
			mad.lo.u32 %head$1, %scratch, %groupSize, %query;
			mov.b32 %largest$1, $3;
			mov.b32 %total$1, ${zero};`, half, 8*half, unseen)
		w.visibleRange(numbered("%from", half), numbered("%seen", half), "%position")
		w.put(`
			min.s32 %seen$1, %seen$1, %keyEnd;
			sub.s32 %seen$1, %seen$1, %from$1;
			max.s32 %seen$1, %seen$1, 0;`, half)
	}
}

// findKey gives each lane the %slot of one of 32 keys from %key, or jumps to skip without %hasKeys.
// Past the end the last key is repeated, so no unwritten slot is ever read.
func (w attentionWriter) findKey(skip string) {
	w.put(`
		@!%hasKeys bra.uni $1;
		add.u32 %position, %key, %lane;
		sub.u32 %scratch, %keyEnd, 1;
		min.u32 %position, %position, %scratch;`, skip)
	w.findSlot("%position")
}

// prefetchKeys walks the path and asks L2 for the first stage while the kernel before this one runs.
func (w attentionWriter) prefetchKeys() {
	if w.target != Hopper || w.Warps > 1 {
		return
	}
	w.findKey("PREFETCHED")
	w.put(`mad.wide.u32 %scratchPtr, %slot, $1, %cachePtr;`, 4*w.PaddedDim)
	for offset := 0; offset < 4*w.PaddedDim; offset += 128 {
		w.put(`prefetch.global.L2 [%scratchPtr+$1];`, offset)
	}
	w.put(`PREFETCHED:`)
}

// stageKeys starts to copy 32 keys and values from %key into %stage, if %hasKeys.
func (w attentionWriter) stageKeys() {
	chunks := w.PaddedDim / 4
	keysAtOnce := 32 * w.Warps / chunks
	skip := w.label("STAGED")
	w.findKey(skip)
	w.put(`
		rem.u32 %chunk, %thread, $1;
		div.u32 %copyKey, %thread, $1;
		mad.wide.u32 %chunkPtr, %chunk, 16, %cachePtr;
		mad.lo.u32 %copyAt, %stage, ${stageBytes}, %sharedAt;
		mad.lo.u32 %copyAt, %copyKey, $2, %copyAt;
		mad.lo.u32 %copyAt, %chunk, 16, %copyAt;`, chunks, w.pitch())
	for key := 0; key < StageKeys; key += keysAtOnce {
		w.put(`
			add.u32 %scratch, %copyKey, $1;
			shfl.sync.idx.b32 %scratch, %slot, %scratch, 31, ${allLanes};
			mad.wide.u32 %scratchPtr, %scratch, $2, %chunkPtr;`, key, 4*w.PaddedDim)
		if w.target == Turing {
			w.put(`
				ld.global.v4.b32 $1, [%scratchPtr];
				st.shared.v4.b32 [%copyAt+$2], $1;`, vector("%copied", 0, 4), key*w.pitch())
		} else {
			w.put(`cp.async.cg.shared.global [%copyAt+$1], [%scratchPtr], 16;`, key*w.pitch())
		}
	}
	if w.target != Turing {
		w.put(`cp.async.commit_group;`)
	}
	w.put(`$1:`, skip)
}

// loadQueries fills the A fragments: %query(2·eight + half) is that half's pair in eight columns.
func (w attentionWriter) loadQueries() {
	for half := range 2 {
		w.headAddress("%headPtr", numbered("%row", half), numbered("%head", half))
		w.put(`
			mad.wide.u32 %headPtr, %seat, 8, %headPtr;
			mad.lo.s32 %colsLeft$1, %seat, -2, %dim;
			selp.s32 %colsLeft$1, %colsLeft$1, 0, %isQuery$1;`, half)
		for eight := range w.PaddedDim / 8 {
			w.put(`
				mov.b32 %low, ${zero};
				mov.b32 %high, ${zero};
				setp.gt.s32 %isInside, %colsLeft$1, $2;
				@%isInside ld.global.v2.f32 {%low, %high}, [%headPtr+$3];`, half, 8*eight, 32*eight)
			w.packPair(numbered("%query", 2*eight+half), "%low", "%high")
		}
	}
}

func fragmentOf(prefix string, first int) [4]string {
	return [4]string{numbered(prefix, first), numbered(prefix, first+1), numbered(prefix, first+2), numbered(prefix, first+3)}
}

// scoreKeys leaves the scores of keys 8j + 2·seat + e in %score(4j + 2·half + e).
func (w attentionWriter) scoreKeys() {
	w.put(`
		and.b32 %scratch, %lane, 7;
		mad.lo.u32 %keysAt, %scratch, $1, %stageAt;
		shr.u32 %scratch, %lane, 3;
		mad.lo.u32 %keysAt, %scratch, 16, %keysAt;`, w.pitch())
	for i := range StageKeys / 2 {
		w.put(`mov.b32 %score$1, ${zero};`, i)
	}
	for col := 0; col < w.PaddedDim; col += 32 {
		for eight := range StageKeys / 8 {
			w.put(`ldmatrix.sync.aligned.m8n8.x4.shared.b16 $1, [%keysAt+$2];`, vector("%loaded", 0, 4), 8*eight*w.pitch()+2*col)
			for step := range 2 {
				w.mma(vector("%score", 4*eight, 4), fragmentOf("%query", col/4+4*step),
					numbered("%loaded", 2*step), numbered("%loaded", 2*step+1))
			}
		}
	}
}

// softmax masks the scores, turns them into weights relative to the running maximum, and shrinks
// what was summed under the old one.
func (w attentionWriter) softmax() {
	for half := range 2 {
		score := func(i int) string { return numbered("%score", i/2*4+2*half+i%2) }
		w.put(`
			sub.u32 %distance, %laneKey, %from$1;
			mov.b32 %peak, %largest$1;`, half)
		for i := range StageKeys / 4 {
			w.put(`
				add.u32 %scratch, %distance, $3;
				setp.lt.u32 %isSeen, %scratch, %seen$1;
				mul.f32 $2, $2, %scoreScale;
				selp.b32 $2, $2, ${minusInf}, %isSeen;
				max.f32 %peak, %peak, $2;`, half, score(i), i/2*8+i%2)
		}
		w.lanesReduce("max.f32", "%peak", 4)
		w.put(`
			sub.f32 %shrink, %largest$1, %peak;
			ex2.approx.ftz.f32 %shrink, %shrink;
			mov.b32 %largest$1, %peak;
			mul.f32 %total$1, %total$1, %shrink;`, half)
		for i := range StageKeys / 4 {
			w.put(`
				sub.f32 $2, $2, %peak;
				ex2.approx.ftz.f32 $2, $2;
				add.f32 %total$1, %total$1, $2;`, half, score(i))
		}
		for i := range w.PaddedDim / 4 {
			w.put(`mul.f32 %out$1, %out$1, %shrink;`, i/2*4+2*half+i%2)
		}
	}
}

// weighValues adds weights × values. A pair of score fragments has the layout of an A fragment.
func (w attentionWriter) weighValues() {
	w.put(`
		and.b32 %scratch, %lane, 15;
		mad.lo.u32 %valuesAt, %scratch, $1, %stageAt;
		shr.u32 %scratch, %lane, 4;
		mad.lo.u32 %valuesAt, %scratch, 16, %valuesAt;`, w.pitch())
	for step := range StageKeys / 16 {
		for i := range 4 {
			w.packPair(numbered("%weight", i), numbered("%score", 8*step+2*i), numbered("%score", 8*step+2*i+1))
		}
		for col := 0; col < w.PaddedDim; col += 16 {
			w.put(`ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 $1, [%valuesAt+$2];`,
				vector("%loaded", 0, 4), 16*step*w.pitch()+2*(w.PaddedDim+col))
			for eight := range 2 {
				w.mma(vector("%out", col/2+4*eight, 4), fragmentOf("%weight", 0),
					numbered("%loaded", 2*eight), numbered("%loaded", 2*eight+1))
			}
		}
	}
}

// storeResult writes the operand or, if the keys were split, a partial result.
func (w attentionWriter) storeResult() {
	for half := range 2 {
		w.lanesReduce("add.f32", numbered("%total", half), 4)
	}
	w.put(`
		setp.ne.u32 %isSplit, %splits, 1;
		@%isSplit bra.uni PARTIAL;`)
	for half := range 2 {
		w.put(`
			rcp.approx.ftz.f32 %share, %total$1;
			shl.b32 %scratch, %seat, 1;
			mad.lo.u32 %firstCol, %head$1, %dim, %scratch;`, half)
		for eight := range w.PaddedDim / 8 {
			w.put(`
				mul.f32 %low, %out$2, %share;
				mul.f32 %high, %out$3, %share;
				add.u32 %col, %firstCol, $4;
				setp.gt.s32 %isInside, %colsLeft$1, $4;`, half, 4*eight+2*half, 4*eight+2*half+1, 8*eight)
			w.packOperands("%packed", "%low", "%high")
			w.operandAddress("%outPtr", "%dstPtr", "%dstPanelBytes", numbered("%row", half), "%col")
			w.put(`@%isInside st.global.b32 [%outPtr], %packed;`)
		}
	}
	w.put(`
		ret;
	PARTIAL:`)
	for half := range 2 {
		w.put(`
			mad.lo.u32 %scratch, %row$1, %queryHeads, %head$1;
			mad.lo.u32 %scratch, %scratch, %splits, %split;
			mad.wide.u32 %outPtr, %scratch, $2, %partialsPtr;
			setp.eq.and.u32 %isScratch, %seat, 0, %isQuery$1;
			@%isScratch st.global.v2.f32 [%outPtr+$3], {%largest$1, %total$1};
			mad.wide.u32 %outPtr, %seat, 8, %outPtr;`, half, PartialBytes(w.PaddedDim), 4*w.PaddedDim)
		for eight := range w.PaddedDim / 8 {
			w.put(`@%isQuery$1 st.global.v2.f32 [%outPtr+$2], $3;`, half, 32*eight, vector("%out", 4*eight+2*half, 2))
		}
	}
}
