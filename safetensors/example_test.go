package safetensors_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/midlayer/midlayer/safetensors"
)

// This streams a matrix out row by row, then reads it back.
func Example() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "states.safetensors")

	w, err := safetensors.Create(path, []safetensors.Entry{{Name: "hidden", DType: safetensors.F32, Shape: []int{2, 3}}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()
	for _, row := range [][]float32{{1, 2, 3}, {4, 5, 6}} {
		if err := w.Append("hidden", safetensors.FromFloat32s(row).Data); err != nil {
			log.Fatal(err)
		}
	}
	if err := w.Commit(); err != nil {
		log.Fatal(err)
	}

	file, err := safetensors.Open(path)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	hidden, _ := file.Tensor("hidden")
	row := make([]float32, 3)
	hidden.Decode(row, 3)
	fmt.Println(hidden.DType, hidden.Shape, row)
	// Output: F32 [2 3] [4 5 6]
}
