package probe

import (
	"math"
	"slices"

	"github.com/midlayer/midlayer/tensor/dense"
)

// curvature approximates the Hessian of the logistic objective, to precondition its gradients. A
// penalty weighs less the more rows there are, so plain gradients need ever more steps.
type curvature struct {
	penalty float64
	root    dense.Matrix // a lower Cholesky factor; with no rows, the penalty stands for the Hessian
}

func repaysHessian(x dense.Matrix, rows []int) bool { return len(rows) > max(1000, x.Cols) }

// curvatureAt measures the Hessian at some weights, if the rows are enough to repay that.
func curvatureAt(weights []float32, x dense.Matrix, rows []int, penalty float64) curvature {
	const stretch = 960 // rows
	size := len(weights)
	if !repaysHessian(x, rows) {
		return curvature{penalty: penalty}
	}
	hessian, weighted := dense.New(size, size), dense.New(stretch, size)
	for some := range slices.Chunk(rows, stretch) {
		for i, score := range margins(weights, x, some) {
			p := residual(score, false)
			deviation := float32(math.Sqrt(max(p*(1-p), negligible)))
			dense.Scale(weighted.Row(i)[:x.Cols], x.Row(some[i]), deviation)
			weighted.Row(i)[x.Cols] = deviation
		}
		addLowerGram(hessian, weighted.Slice(0, len(some)))
	}
	factorise(hessian, float32(penalty))
	return curvature{penalty, hessian}
}

// addLowerGram adds xᵀ·x to the lower triangle of dst, and a little beyond it.
func addLowerGram(dst, x dense.Matrix) {
	const band = 480
	for from := 0; from < x.Cols; from += band {
		to := min(from+band, x.Cols)
		rows, left, right := dst.Slice(from, to), x, x
		rows.Cols, right.Cols, left.Cols, left.Data = to, to, to-from, x.Data[from:]
		dense.MatMulAdd(rows, left.T(), right)
	}
}

// factorise replaces the lower triangle of m by the Cholesky factor of m + penalty × I.
func factorise(m dense.Matrix, penalty float32) {
	const roundoff = 1e-4 // keeps the matrix positive where features repeat each other
	for i := range m.Rows {
		row := m.Row(i)
		for j := range i {
			row[j] = (row[j] - dense.Dot(row[:j], m.Row(j))) / m.Row(j)[j]
		}
		ridge := penalty + roundoff*row[i]
		row[i] = float32(math.Sqrt(float64(ridge + max(0, row[i]-dense.Dot(row[:i], row)))))
	}
}

// divide sets dst to the gradient divided by the curvature. It returns a bound on the distance to the
// optimum: a strict one from the penalty alone, and ten Newton steps from a measured Hessian.
func (c curvature) divide(dst, gradient []float32) (distance float64) {
	if c.root.Rows == 0 {
		copy(dst, gradient) // the line search finds the scale
		return norm(gradient) / c.penalty
	}
	for i := range dst {
		row := c.root.Row(i)
		dst[i] = (gradient[i] - dense.Dot(row[:i], dst)) / row[i]
	}
	for i := range slices.Backward(dst) {
		row := c.root.Row(i)
		dst[i] /= row[i]
		dense.AddScaled(dst[:i], row, -dst[i])
	}
	// Within a thousandth of a standard error of the optimum, the rest is float32's rounding.
	if dot(dst, gradient) < 1e-6 {
		return 0
	}
	return 10 * norm(dst)
}

func dot(a, b []float32) float64 { return float64(dense.Dot(a, b)) }

func norm(x []float32) float64 { return math.Sqrt(dot(x, x)) }
