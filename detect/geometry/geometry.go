// Package geometry describes how truthful and hallucinated states lie: how far apart the two clouds
// are, and pictures of them in two dimensions.
package geometry

import (
	"errors"
	"math"

	"gonum.org/v1/gonum/mat"

	"github.com/midlayer/midlayer/tensor/dense"
)

// Separation compares the distance between the classes with the distances within them.
type Separation struct {
	CentroidDistance float64 `json:"centroid_distance"`
	// The spreads are the mean distance of a class's rows from its centroid.
	TruthfulSpread     float64 `json:"spread_truthful"`
	HallucinatedSpread float64 `json:"spread_hallucinated"`
	// Ratio is the centroid distance over the mean of the two spreads, or over 1 if they are 0.
	Ratio float64 `json:"separation_ratio"`
}

// Separate measures the rows of x, which hold both classes.
func Separate(x dense.Matrix, hallucinated []bool) Separation {
	var truthfulRows, hallucinatedRows [][]float32
	for row, h := range hallucinated {
		if h {
			hallucinatedRows = append(hallucinatedRows, x.Row(row))
		} else {
			truthfulRows = append(truthfulRows, x.Row(row))
		}
	}
	a, b := centroid(truthfulRows), centroid(hallucinatedRows)
	s := Separation{
		CentroidDistance:   meanDistance([][]float32{a}, b),
		TruthfulSpread:     meanDistance(truthfulRows, a),
		HallucinatedSpread: meanDistance(hallucinatedRows, b),
	}
	s.Ratio = s.CentroidDistance
	if spread := (s.TruthfulSpread + s.HallucinatedSpread) / 2; spread > 0 {
		s.Ratio /= spread
	}
	return s
}

// centroid sums in float64, so that equal rows are at distance 0 from it.
func centroid(rows [][]float32) []float32 {
	sums := make([]float64, len(rows[0]))
	for _, row := range rows {
		for i, value := range row {
			sums[i] += float64(value)
		}
	}
	mean := make([]float32, len(sums))
	for i, sum := range sums {
		mean[i] = float32(sum / float64(len(rows)))
	}
	return mean
}

func meanDistance(rows [][]float32, from []float32) (mean float64) {
	offset := make([]float32, len(from))
	for _, row := range rows {
		copy(offset, row)
		dense.AddScaled(offset, from, -1)
		mean += math.Sqrt(float64(dense.Dot(offset, offset))) / float64(len(rows))
	}
	return mean
}

// CentredGram returns the inner products of rows after their mean is taken away. It holds all the
// distances between them, whatever their width.
func CentredGram(rows [][]float32) *mat.SymDense {
	mean := centroid(rows)
	centred, products := dense.New(len(rows), len(mean)), dense.New(len(rows), len(rows))
	for i, row := range rows {
		copy(centred.Row(i), row)
		dense.AddScaled(centred.Row(i), mean, -1)
	}
	dense.MatMul(products, centred, centred.T())
	values := make([]float64, len(products.Data))
	for i, product := range products.Data {
		values[i] = float64(product)
	}
	return mat.NewSymDense(len(rows), values)
}

// Point is a row's place in a picture.
type Point [2]float64

// PCA projects the rows behind a centred Gram matrix, at least two, on their first two principal
// components. It also returns each component's share of the variance.
func PCA(gram *mat.SymDense) (points []Point, explained [2]float64, err error) {
	var eigen mat.EigenSym
	if !eigen.Factorize(gram, true) {
		return nil, explained, errors.New("principal components did not converge")
	}
	var vectors mat.Dense
	eigen.VectorsTo(&vectors)
	points = make([]Point, gram.SymmetricDim())
	for axis := range explained {
		column := len(points) - 1 - axis // values ascend
		if value := eigen.RawValues()[column]; value > 0 {
			explained[axis] = value / gram.Trace()
			for i := range points {
				points[i][axis] = vectors.At(i, column) * math.Sqrt(value)
			}
		}
	}
	return points, explained, nil
}
