package tensor_test

import (
	"fmt"

	"github.com/midlayer/midlayer/tensor"
)

// Two answers to one five-token prompt: the prompt is computed once, and both see its slots.
func Example() {
	prompt := tensor.Span{Slot: 0, Len: 5}
	batch := []tensor.Run{
		{Path: []tensor.Span{prompt}, Tokens: 5},
		{Path: []tensor.Span{prompt, {Slot: 5, Len: 3}}, Tokens: 3},
		{Path: []tensor.Span{prompt, {Slot: 8, Len: 2}}, Tokens: 2},
	}
	for _, run := range batch {
		fmt.Println("positions", run.Len()-run.Tokens, "to", run.Len()-1)
	}
	// Output:
	// positions 0 to 4
	// positions 5 to 7
	// positions 5 to 6
}
