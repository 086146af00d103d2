package cpu

import (
	"math"

	"github.com/midlayer/midlayer/tensor"
)

var negativeInfinity = float32(math.Inf(-1))

// entropy is that of the distribution eᵗ / total, where moment is Σ t eᵗ.
func entropy(total, moment float64) float32 { return float32(math.Log(total) - moment/total) }

type logProbsJob struct {
	dst, logits matrix
	targets     []int32
}

// LogProbs implements [tensor.Operations].
func (b *Backend) LogProbs(dst, logits, targets tensor.Tensor) {
	if !b.fits("LogProbs", dst.Cols == 2 && logits.Rows >= dst.Rows && targets.Rows >= dst.Rows) {
		return
	}
	j := &b.jobs.logProbs
	*j = logProbsJob{view(dst), view(logits), elements[int32](targets)[:dst.Rows]}
	if b.within("token", j.targets, logits.Cols) {
		b.team.run(j, dst.Rows, rowGrain(logits.Cols))
	}
}

func (j *logProbsJob) run(w *worker, from, to int) {
	for row := from; row < to; row++ {
		dst, logits := j.dst.row(row), j.logits.row(row)
		largest := w.Largest(logits)
		total, moment := w.Exp(w.buffer(0, len(logits)), logits, largest, 1)
		dst[0], dst[1] = float32(float64(logits[j.targets[row]])-float64(largest)-math.Log(total)), entropy(total, moment)
	}
}

type sampleJob struct {
	tensor.Sampling
	dst, keys []int32
	logits    matrix
}

// Sample implements [tensor.Operations]. A row of nothing but -Inf also gives -1.
func (b *Backend) Sample(dst, logits, keys tensor.Tensor, sampling tensor.Sampling) {
	if b.fits("Sample", dst.Cols == 1 && logits.Rows >= dst.Rows && keys.Rows >= dst.Rows && keys.Cols == 2) {
		b.jobs.sample = sampleJob{sampling, elements[int32](dst), elements[int32](keys), view(logits)}
		b.team.run(&b.jobs.sample, dst.Rows, rowGrain(logits.Cols))
	}
}

func (j *sampleJob) run(w *worker, from, to int) {
	for row := from; row < to; row++ {
		j.dst[row] = int32(w.draw(j.logits.row(row), [2]int32(j.keys[2*row:]), j.Sampling))
	}
}

// draw needs no sorting. The defined draw is the kept token with the largest weight / −ln u. So it
// finds that token among all and asks whether TopP keeps it; if not, only larger logits remain.
func (w *worker) draw(logits []float32, key [2]int32, sampling tensor.Sampling) int {
	largest := w.Largest(logits)
	if !(largest > negativeInfinity) {
		return -1
	}
	top := w.NextAbove(logits, 0, justBelow(largest))
	if sampling.Temperature == 0 {
		return top
	}
	floor := negativeInfinity // the logits of kept tokens exceed it
	cut := sampling.TopK > 0 && sampling.TopK < len(logits)
	if cut {
		floor = justBelow(w.kthLargest(logits, sampling.TopK))
	}
	r := w.newRace(logits, key, largest, sampling)
	if cut {
		r.total = w.SumAbove(r.weights, logits, floor)
	}
	for {
		winner := r.leader(floor, top, score(r.weights[top], key, top))
		floor = logits[winner]
		if floor == largest || sampling.TopP >= 1 || w.SumAbove(r.weights, logits, floor) < float64(sampling.TopP)*r.total {
			return winner
		}
	}
}

// race is the tokens of a row with their weights, the unnormalized probabilities.
type race struct {
	*worker
	key                   [2]int32
	logits, weights, odds []float32
	total                 float64
}

func (w *worker) newRace(logits []float32, key [2]int32, largest float32, sampling tensor.Sampling) race {
	r := race{worker: w, key: key, logits: logits, weights: w.buffer(0, len(logits)), odds: w.buffer(1, len(logits))}
	r.total, _ = w.Exp(r.weights, logits, largest, coldness(sampling))
	w.Odds(r.odds, r.weights, key)
	return r
}

func coldness(sampling tensor.Sampling) float32 { return min(1/sampling.Temperature, math.MaxFloat32) }

func score(weight float32, key [2]int32, token int) float64 {
	return float64(weight) / -math.Log(float64(tensor.Uniform(key, token)))
}

// leader returns the token above floor with the highest score, or winner if none exceeds best.
func (r *race) leader(floor float32, winner int, best float64) int {
	// As −ln u ≥ 1 − u, a token's odds bound its score, and few tokens need the logarithm.
	const margin = 1 - 1e-6
	for token := -1; ; {
		if token = r.NextAbove(r.odds, token+1, float32(best*margin)); token == len(r.odds) {
			return winner
		}
		if r.logits[token] > floor {
			if own := score(r.weights[token], r.key, token); own > best {
				winner, best = token, own
			}
		}
	}
}

func justBelow(x float32) float32 { return math.Nextafter32(x, negativeInfinity) }

// kthLargest keeps the k largest values in a heap, and scans for those that exceed its least.
func (w *worker) kthLargest(values []float32, k int) float32 {
	heap := w.buffer(1, k)
	copy(heap, values)
	for i := k/2 - 1; i >= 0; i-- {
		sink(heap, i)
	}
	for i := w.NextAbove(values, k, heap[0]); i < len(values); i = w.NextAbove(values, i+1, heap[0]) {
		heap[0] = values[i]
		sink(heap, 0)
	}
	return heap[0]
}

func sink(heap []float32, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1] < heap[child] {
			child++
		}
		if heap[i] <= heap[child] {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}
