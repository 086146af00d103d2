// Package metric measures how well scores separate two classes, and how uncertain that measure is.
//
// A higher score means "positive". Scores are finite, and both classes are present: with one class
// the areas are NaN. Tied scores are treated as scikit-learn treats them.
package metric

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// step is one distinct score on the way down from the highest.
type step struct {
	rows                 []int // that have this score
	positives, negatives float64
	// Rows at or above this score.
	truePositives, falsePositives float64
}

func descend(scores []float64, positive []bool) iter.Seq[step] {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return func(yield func(step) bool) {
		var s step
		for start := 0; start < len(order); start += len(s.rows) {
			s.positives, s.negatives = 0, 0
			end := start
			for ; end < len(order) && cmp.Compare(scores[order[end]], scores[order[start]]) == 0; end++ {
				if positive[order[end]] {
					s.positives++
				} else {
					s.negatives++
				}
			}
			s.rows = order[start:end]
			s.truePositives += s.positives
			s.falsePositives += s.negatives
			if !yield(s) {
				return
			}
		}
	}
}

func count(positive []bool) (positives, negatives float64) {
	for _, p := range positive {
		if p {
			positives++
		}
	}
	return positives, float64(len(positive)) - positives
}

// AUROC is the chance that a positive row outscores a negative one, a tie counting half.
func AUROC(scores []float64, positive []bool) float64 {
	wins := 0.0
	for s := range descend(scores, positive) {
		wins += s.negatives * (s.truePositives - s.positives/2)
	}
	positives, negatives := count(positive)
	return wins / (positives * negatives)
}

// AUPRC is the average precision: the mean, over positive rows, of the precision at their score.
func AUPRC(scores []float64, positive []bool) float64 {
	sum := 0.0
	for s := range descend(scores, positive) {
		sum += s.positives * s.truePositives / (s.truePositives + s.falsePositives)
	}
	positives, _ := count(positive)
	return sum / positives
}

// Youden returns the highest threshold at which the true-positive rate most exceeds the
// false-positive rate, rows at or above it being flagged. If it never does, no row is flagged.
func Youden(scores []float64, positive []bool) float64 {
	positives, negatives := count(positive)
	threshold, best := math.Nextafter(slices.Max(scores), math.Inf(1)), 0.0
	for s := range descend(scores, positive) {
		if gap := s.truePositives/positives - s.falsePositives/negatives; gap > best {
			threshold, best = scores[s.rows[0]], gap
		}
	}
	return threshold
}

// Classify flags the rows at or above a threshold. It returns the accuracy, and the F1 score of
// the negative class: the paper's F1 is that of truthful answers.
func Classify(scores []float64, positive []bool, threshold float64) (accuracy, f1 float64) {
	var wrong, trueNegatives float64
	for i, score := range scores {
		if (score >= threshold) != positive[i] {
			wrong++
		} else if !positive[i] {
			trueNegatives++
		}
	}
	if trueNegatives > 0 {
		f1 = 2 * trueNegatives / (2*trueNegatives + wrong)
	}
	return 1 - wrong/float64(len(scores)), f1
}
