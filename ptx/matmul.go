package ptx

import "fmt"

// Feed is the way that a matmul kernel brings its inputs to the tensor cores.
type Feed uint8

const (
	// Direct loads weights and activations straight into registers for mma.sync. With few tokens
	// nothing is reused, and no barrier holds a warp up.
	Direct Feed = iota
	// Staged shares activations through a cp.async pipeline, for mma.sync. Not on Turing.
	Staged
	// Bulk moves both with the copy engine, for wgmma. Hopper only.
	Bulk
)

// MatMul is a variant of the fused dequantize-matmul. Weights are the A operand, expanded in
// registers; tokens are the columns of B. A block computes Rows() outputs for Tokens tokens.
type MatMul struct {
	Feed        Feed
	Dense       bool // 16-bit weights instead of NF4
	Tokens      int  // a multiple of 8
	WarpTiles   int  // row tiles for each warp: 1, 2 or 4
	RowWarps    int  // warps side by side; for Bulk a multiple of 4
	DepthWarps  int  // Direct: warps that share each row and take its groups in turn; otherwise 1
	StageBlocks int  // Bulk: blocks in a pipeline stage, 1, 2 or 4
	Resident    int  // blocks that fit a multiprocessor
}

// Epilogue is what a matmul does with its sums once the bias is added.
type Epilogue = Int

// The epilogues. The last two write an operand.
const (
	StoreFloats Epilogue = iota
	AddFloats
	ApplyGELU
	ApplyGate // rows 0 to 7 of a tile are gates, rows 8 to 15 what they scale
)

// MatMulArgs are the parameters of every MatMul kernel.
type MatMulArgs struct {
	Dst, Src           Pointer
	Weights, Finish    Pointer
	Scales, Nested     Pointer
	RowInfo, Tables    Pointer
	Partials, Arrivals Pointer // scratch for split tiles; Arrivals starts and ends as zeros
	NestedShift        Int
	Tokens, Outputs    Int
	Tiles, Groups      Int // of the WeightLayout
	SrcPanelBytes      Int
	DstPanelBytes      Int
	Epilogue           Epilogue
	Schedule
}

// Rows is the number of weight rows that a block takes.
func (m MatMul) Rows() int { return m.RowWarps * m.WarpTiles * TileRows }

// sums is the number of accumulators in a thread. Tile r's token 8j + 2·seat + e is in
// %sum(r·Tokens/2 + 4j + e) for row quad, and two further on for row quad+8.
func (m MatMul) sums() int { return m.WarpTiles * m.Tokens / 2 }

// Threads is the size of a block.
func (m MatMul) Threads() int {
	if m.Feed == Bulk {
		return 32 * (m.RowWarps + m.copyWarps())
	}
	return 32 * m.RowWarps * m.DepthWarps
}

// String names the variant; it is also the name of its entry.
func (m MatMul) String() string {
	weights := "nf4"
	if m.Dense {
		weights = "dense"
	}
	feed := [...]string{fmt.Sprint("direct", m.DepthWarps), "staged", fmt.Sprint("bulk", m.StageBlocks)}[m.Feed]
	return fmt.Sprintf("matmul_%s_%s_t%d_r%dx%d_b%d", weights, feed, m.Tokens, m.RowWarps, m.WarpTiles*TileRows, m.Resident)
}

// Kernel implements Spec.
func (m MatMul) Kernel(target Target) Kernel {
	w := matmulWriter{newWriter(target), m}
	w.threads, w.resident = m.Threads(), m.Resident
	w.define("tileBytes", tileBytes(m.Dense))
	w.put(`
		mov.u32 %sharedAt, shared;
		shr.u32 %quad, %lane, 2;
		and.b32 %seat, %lane, 3;`)
	if m.Feed == Bulk {
		w.warpgroupKernel()
	} else {
		w.warpKernel()
	}
	return w.finish(m.String(), MatMulArgs{})
}

// matmulWriter prints one MatMul variant.
type matmulWriter struct {
	*writer
	MatMul
}

// placeWarp finds the warp's first row tile in the current job, and clears the sums. A warp past
// the last row loads the last tiles again and stores nothing.
func (w matmulWriter) placeWarp() {
	w.put(`
		mad.lo.u32 %warpTile, %rowWarp, $1, %blockTile;
		sub.u32 %loadTile, %tiles, $1;
		min.u32 %loadTile, %loadTile, %warpTile;`, w.WarpTiles)
	for i := range w.sums() {
		w.put(`mov.b32 %sum$1, ${zero};`, i)
	}
}

// sheetAddress sets dst to the first sheet of a tile in the job's first group; see SheetOffset.
func (w matmulWriter) sheetAddress(dst, tile string) {
	w.put(`
		shr.u32 %sheet, $2, 2;
		mad.lo.u32 %sheet, %sheet, %groups, %group;
		and.b32 %scratch, $2, 3;
		mad.lo.u32 %sheet, %sheet, $3, %scratch;
		mad.wide.u32 $1, %sheet, ${tileBytes}, %weightsPtr;`, dst, tile, GroupBlocks*BandTiles)
}

// chunkOffset is ChunkOffset in a kernel.
func (w matmulWriter) chunkOffset(dst, quad, seat string) {
	w.put(`
		shr.u32 $1, $2, 1;
		xor.b32 $1, $1, $3;
		mad.lo.u32 $1, $2, 4, $1;
		shl.b32 $1, $1, 4;`, dst, quad, seat)
}
