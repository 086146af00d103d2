package geometry_test

import (
	"fmt"

	"github.com/midlayer/midlayer/detect/geometry"
	"github.com/midlayer/midlayer/tensor/dense"
)

func ExampleSeparate() {
	states := dense.From(4, 2, []float32{0, 1, 0, -1, 6, 3, 6, -3})
	fmt.Printf("%+v\n", geometry.Separate(states, []bool{false, false, true, true}))
	// Output: {CentroidDistance:6 TruthfulSpread:1 HallucinatedSpread:3 Ratio:3}
}
