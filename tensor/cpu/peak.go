package cpu

import "github.com/midlayer/midlayer/tensor/internal/simd"

// MathPeak measures the compute bound of a roofline. In run, every thread repeats the inner loop of an
// NF4 matmul, or else of a dense one, for a few milliseconds on data that stays in its L1 cache.
// operations is the number of multiplications and additions in one call of run.
func (b *Backend) MathPeak(quantized bool) (operations float64, run func()) {
	job := &peakJob{quantized: quantized, format: b.kernels.NewFormat(&[16]float32{1}, new([256]float32), 0, b.precision)}
	items := len(b.pool.workers)
	operations = 2 * float64(items) * peakRepeats * chunkTokens * simd.Block * simd.Panel
	return operations, func() { b.pool.run(job, items, 1) }
}

const peakRepeats = 2000

type peakJob struct {
	quantized bool
	format    *simd.Format
}

func (j *peakJob) run(w *worker, from, to int) {
	sums := w.matrix(0, chunkTokens, simd.Panel)
	inputs := w.matrix(1, chunkTokens, simd.Block)
	dense := w.matrix(2, simd.Block, simd.Panel)
	clear(sums.Data)
	clear(inputs.Data)
	clear(dense.Data)
	codes := make([]byte, simd.BlockBytes)
	weights := &simd.Weights{Codes: codes, ScaleCodes: codes[:simd.Panel], Factors: new([simd.Panel]float32), Format: j.format}
	w.Quantize(&w.inputs, inputs, chunkTokens, 1, j.format)
	for range (to - from) * peakRepeats {
		if j.quantized {
			w.ProductNF4(sums.Data, &w.inputs, 0, weights)
		} else {
			w.Product(sums, inputs.Left(chunkTokens, simd.Block), dense, true)
		}
	}
}
