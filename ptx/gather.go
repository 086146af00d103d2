package ptx

// Embed and Pool give each element of their result a thread.

const elementThreads = 256

// ElementGeometry is the launch of Embed or Pool for a result of the given size.
func ElementGeometry(rows, cols int) Geometry {
	return Geometry{[3]int{rows, ceilDiv(cols, elementThreads), 1}, elementThreads}
}

// placeElement sets %row, %col and %dstPtr, and ends threads past the last column.
func (w *writer) placeElement() {
	w.awaitInputs()
	w.put(`
		mov.u32 %row, %ctaid.x;
		mov.u32 %col, %ctaid.y;
		mad.lo.u32 %col, %col, $1, %thread;
		setp.ge.u32 %isOutside, %col, %cols;
		@%isOutside ret;
		mad.wide.u32 %dstPtr, %col, 4, %dstPtr;`, elementThreads)
	w.rowAddress("%dstPtr", "%dstPtr", "%row", "%cols")
}

// Embed looks up rows of a table.
type Embed struct{}

// The element types of an embedding table.
const (
	TableFloat32 Int = iota
	TableFloat16
	TableBFloat16
)

// EmbedArgs are Embed's parameters.
type EmbedArgs struct {
	Dst, Table, Ids Pointer
	Cols, TableType Int
	Add             Int
}

// Kernel implements Spec.
func (Embed) Kernel(target Target) Kernel {
	w := newWriter(target)
	w.placeElement()
	w.put(`
		mad.wide.u32 %idsPtr, %row, 4, %idsPtr;
		ld.global.u32 %id, [%idsPtr];
		setp.eq.u32 %isSingle, %tableType, $1;
		selp.u32 %size, 4, 2, %isSingle;
		mul.lo.u32 %scratch, %cols, %size;
		mad.wide.u32 %tablePtr, %id, %scratch, %tablePtr;
		mad.wide.u32 %tablePtr, %col, %size, %tablePtr;
		@%isSingle ld.global.nc.f32 %value, [%tablePtr];
		@%isSingle bra.uni LOADED;
		ld.global.nc.b16 %halfValue, [%tablePtr];
		mov.b16 %halfZero, 0;
		mov.b32 %value, {%halfZero, %halfValue};
		setp.eq.u32 %isHalf, %tableType, $2;
		@%isHalf cvt.f32.f16 %value, %halfValue;
	LOADED:
		setp.ne.u32 %isAdding, %add, 0;
		@%isAdding ld.global.f32 %old, [%dstPtr];
		@%isAdding add.f32 %value, %value, %old;
		st.global.f32 [%dstPtr], %value;`, TableFloat32, TableFloat16)
	return w.finish("embed", EmbedArgs{})
}

// Pool takes the mean or the maximum of groups of rows.
type Pool struct{}

// PoolArgs are Pool's parameters.
type PoolArgs struct {
	Dst, Src        Pointer
	Groups, Members Pointer
	Cols, Max       Int
}

// Kernel implements Spec.
func (Pool) Kernel(target Target) Kernel {
	w := newWriter(target)
	w.placeElement()
	w.put(`
		mad.wide.u32 %groupsPtr, %row, 8, %groupsPtr;
		ld.global.v2.u32 {%first, %left}, [%groupsPtr];
		cvt.rn.f32.u32 %count, %left;
		mad.wide.u32 %membersPtr, %first, 4, %membersPtr;
		mad.wide.u32 %srcPtr, %col, 4, %srcPtr;
		mov.b32 %total, ${zero};
		mov.b32 %largest, ${minusInf};
	MEMBER:
		ld.global.u32 %member, [%membersPtr];`)
	w.rowAddress("%scratchPtr", "%srcPtr", "%member", "%cols")
	w.put(`
		ld.global.f32 %value, [%scratchPtr];
		add.f32 %total, %total, %value;
		// max.f32 would hide a NaN.
		setp.neu.f32 %isTaken, %value, %value;
		setp.gt.or.f32 %isTaken, %value, %largest, %isTaken;
		selp.b32 %largest, %value, %largest, %isTaken;
		add.u64 %membersPtr, %membersPtr, 4;
		sub.u32 %left, %left, 1;
		setp.ne.u32 %hasMore, %left, 0;
		@%hasMore bra.uni MEMBER;
		div.rn.f32 %total, %total, %count;
		setp.ne.u32 %isMax, %max, 0;
		selp.b32 %value, %largest, %total, %isMax;
		st.global.f32 [%dstPtr], %value;`)
	return w.finish("pool", PoolArgs{})
}
