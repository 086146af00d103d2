package probe_test

import (
	"fmt"

	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/tensor/dense"
)

func Example() {
	// The first feature tells the classes apart. The last two rows are new.
	x := dense.From(6, 2, []float32{1, 5, 2, 3, 8, 5, 9, 3, 0, 4, 10, 4})
	data := probe.Data{X: x, Hallucinated: []bool{false, false, true, true, false, true}}
	scores := probe.Logistic{}.Fit(data, []int{0, 1, 2, 3}, 0.1, 0).Score(x, []int{4, 5})
	fmt.Println(scores[0] > 0, scores[1] > 0)
	// Output: false true
}
