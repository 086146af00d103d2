package cpu_test

import (
	"fmt"
	"log"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/cpu"
)

func Example() {
	backend := cpu.New(cpu.Options{Threads: 2})
	defer backend.Close()

	rows, err := backend.New(tensor.Float32, 2, 4)
	if err != nil {
		log.Fatal(err)
	}
	backend.Write(rows, []float32{1, 1, 1, 1, 3, -3, 3, -3})
	weight, state := rows.Slice(0, 1), rows.Slice(1, 2)
	backend.Norm(state, state, tensor.Norm{Weight: weight})

	normed := make([]float32, 4)
	backend.Read(normed, state)
	if err := backend.Sync(); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f\n", normed)
	// Output: [1.00 -1.00 1.00 -1.00]
}
