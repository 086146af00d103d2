package nf4_test

import (
	"fmt"
	"log"

	"github.com/midlayer/midlayer/nf4"
	"github.com/midlayer/midlayer/safetensors"
)

func Example() {
	weights := safetensors.FromFloat32s([]float32{0.5, -0.25, 0, 0.1, -0.5, 0.3}, 2, 3)
	m, err := nf4.Quantize(weights)
	if err != nil {
		log.Fatal(err)
	}
	row := make([]float32, m.Cols)
	m.Decode(row, 1*m.Cols)
	fmt.Printf("codes %x, second row %.3f\n", m.Codes, row)
	// Output: codes f2790d, second row [0.080 -0.500 0.281]
}
