package probe

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/tensor/dense"
)

func TestCalibrateFindsTheCurve(t *testing.T) {
	for _, want := range []Calibration{{1, 0}, {0.01, -3}, {40, 2}} {
		random := rand.New(rand.NewPCG(1, 1))
		scores, labels := make([]float64, 20000), make([]bool, 20000)
		for i := range scores {
			scores[i] = 2 * random.NormFloat64() / want.Slope
			labels[i] = random.Float64() < want.Risk(scores[i])
		}
		if got := Calibrate(scores, labels); math.Abs(got.Slope/want.Slope-1) > 0.05 || math.Abs(got.Intercept-want.Intercept) > 0.1 {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestCalibrateClaimsNoMoreThanTheRowsShow(t *testing.T) {
	labels := []bool{false, false, true, true}
	if c := Calibrate([]float64{-5, -5, 5, 5}, labels); math.Abs(c.Risk(5)-0.75) > 1e-4 {
		t.Errorf("two of two: %v", c.Risk(5))
	}
	for _, scores := range [][]float64{{1, 1, 1, 1}, {5, 5, -5, -5}} {
		if c := Calibrate(scores, labels); math.Abs(c.Risk(5)-0.5) > 1e-4 || !(c.Slope > 0) {
			t.Errorf("%v: %+v", scores, c)
		}
	}
}

func TestMassMeanPointsFromMeanToMean(t *testing.T) {
	// Both features have the same deviation, and the class means differ by 3 and by −1.
	data := Data{dense.From(4, 2, []float32{-2, 2, -1, -1, 1, 1, 2, -2}), []bool{false, false, true, true}}
	p := MassMean{}.Fit(data, split.All(4), 0, 0)
	if w := p.Direction(2, 0); math.Abs(float64(w[0]/w[1]+3)) > 1e-5 || w[0] <= 0 {
		t.Errorf("got %v", w)
	}
}
