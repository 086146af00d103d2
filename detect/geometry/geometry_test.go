package geometry

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/mat"
)

func distance(a, b Point) float64 { return math.Hypot(a[0]-b[0], a[1]-b[1]) }

func TestPCARecoversAPlane(t *testing.T) {
	plane := []Point{{3, 0}, {-3, 0}, {0, 1}, {0, -1}, {0, 0}}
	var rows [][]float32
	for _, p := range plane {
		rows = append(rows, []float32{float32(100 + 0.6*p[0]), float32(0.8 * p[0]), float32(p[1]), 7})
	}
	points, explained, err := PCA(CentredGram(rows))
	if err != nil || math.Abs(explained[0]-0.9) > 1e-5 || math.Abs(explained[1]-0.1) > 1e-5 {
		t.Fatalf("explained %v: %v", explained, err)
	}
	for i, p := range points {
		if distance(Point{math.Abs(p[0]), math.Abs(p[1])}, Point{math.Abs(plane[i][0]), math.Abs(plane[i][1])}) > 1e-4 {
			t.Errorf("%v lies at %v", plane[i], p)
		}
	}
}

// Six clusters on their own axes overlap in any two dimensions that PCA can choose.
func TestTSNEKeepsNeighbours(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rows := make([][]float32, 180)
	for i := range rows {
		for range 20 {
			rows[i] = append(rows[i], float32(random.NormFloat64()))
		}
		rows[i][i%6] += 10
	}
	gram := CentredGram(rows)
	if sum := 2 * mat.Sum(affinities(gram, 30)); math.Abs(sum-1) > 1e-9 {
		t.Errorf("affinities sum to %v", sum)
	}
	start, _, _ := PCA(gram)
	points := TSNE(gram, start)
	for i, a := range points {
		own, other := math.Inf(1), math.Inf(1)
		for j, b := range points {
			if j%6 != i%6 {
				other = min(other, distance(a, b))
			} else if j != i {
				own = min(own, distance(a, b))
			}
		}
		if !(2*own < other) {
			t.Fatalf("row %d is %v from its cluster and %v from another", i, own, other)
		}
	}
}

func TestEqualRowsGiveFinitePictures(t *testing.T) {
	gram := CentredGram(slices.Repeat([][]float32{{0.1, 0.7}}, 20))
	start, _, err := PCA(gram)
	if points := TSNE(gram, start); err != nil || !slices.Equal(points, make([]Point, 20)) {
		t.Errorf("%v: %v", points, err)
	}
}
