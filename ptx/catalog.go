package ptx

// MatMuls lists the matmul variants that a target ships, for NF4 or 16-bit weights.
func MatMuls(target Target, dense bool) []MatMul {
	direct := func(tokens, warpTiles, rowWarps, depthWarps, resident int) MatMul {
		return MatMul{Feed: Direct, Dense: dense, Tokens: tokens, WarpTiles: warpTiles, RowWarps: rowWarps, DepthWarps: depthWarps, Resident: resident}
	}
	staged := func(tokens, rowWarps, resident int) MatMul {
		return MatMul{Feed: Staged, Dense: dense, Tokens: tokens, WarpTiles: 2, RowWarps: rowWarps, DepthWarps: 1, Resident: resident}
	}
	bulk := func(tokens, warpTiles, rowWarps, stageBlocks, resident int) MatMul {
		return MatMul{Feed: Bulk, Dense: dense, Tokens: tokens, WarpTiles: warpTiles, RowWarps: rowWarps, DepthWarps: 1, StageBlocks: stageBlocks, Resident: resident}
	}
	var variants []MatMul
	if dense {
		variants = []MatMul{direct(8, 1, 2, 4, 2), direct(16, 1, 4, 2, 2)}
	} else {
		variants = []MatMul{direct(8, 2, 1, 8, 2), direct(16, 2, 1, 8, 2)}
	}
	if target == Turing {
		return append(variants, direct(32, 2, 8, 1, 1), direct(64, 2, 8, 1, 1))
	}
	if target == Ampere {
		return append(variants, staged(32, 8, 1), staged(64, 8, 1), staged(128, 8, 1))
	}
	return append(variants, bulk(32, 1, 8, 1, 1), bulk(64, 1, 8, 1, 1), bulk(128, 1, 8, 1, 1), bulk(256, 1, 8, 1, 1))
}

// Catalog lists every kernel that a target ships.
func Catalog(target Target) []Spec {
	specs := []Spec{Embed{}, Pool{}, Norm{1}, Norm{4}, Rotate{}, Merge{}, LogProbs{}, Sample{}}
	for dim := PaddedDim(1); dim <= MaxHeadDim; dim *= 2 {
		specs = append(specs, Attention{dim, 1}, Attention{dim, 4}, Watch{dim})
	}
	for _, dense := range []bool{false, true} {
		for _, variant := range MatMuls(target, dense) {
			specs = append(specs, variant)
		}
	}
	return specs
}
