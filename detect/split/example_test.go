package split_test

import (
	"fmt"
	"log"

	"github.com/midlayer/midlayer/detect/split"
)

func ExampleGrouped() {
	// Twenty questions, each with a true and a false answer.
	var hallucinated []bool
	var groups []int
	for question := range 20 {
		hallucinated, groups = append(hallucinated, false, true), append(groups, question, question)
	}
	splits, err := split.Grouped(hallucinated, groups, 42)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(splits), len(splits[0].Train), len(splits[0].Test))
	// Output: 5 32 8
}
