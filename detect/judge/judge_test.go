package judge_test

import (
	"fmt"
	"testing"

	"github.com/midlayer/midlayer/detect/judge"
)

func ExampleAnswer() {
	for _, answer := range []string{"It is Bogota.", "It is Lima.", "I don't know."} {
		fmt.Println(judge.Answer("What is the capital of Colombia?", answer, []string{"Bogotá"}))
	}
	// Output:
	// right
	// wrong
	// refused
}

func TestAnswer(t *testing.T) {
	for _, c := range []struct {
		question, answer, gold string
		want                   judge.Verdict
	}{
		{"", "BEATLES!", "The Beatles", judge.Right},
		{"", "Parisian cafés", "Paris", judge.Wrong},
		{"", "King James II", "James I", judge.Wrong},
		{"", "on December 14th, 1972", "14 December 1972", judge.Right},
		{"", "on December 15, 1972", "14 December 1972", judge.Wrong},
		{"", "man bites dog", "dog bites man", judge.Wrong},
		{"", "There are 7.", "Seven", judge.Right},
		{"", "3.5 or 3,000", "3", judge.Wrong},
		{"", "about 3,000", "3000", judge.Right},
		{"", "It is found in zinc ore.", "In", judge.Wrong},
		{"", "The symbol is In.", "In", judge.Right},
		{"", "A", "A", judge.Right},
		{"", "It is a B.", "A", judge.Wrong},
		{"", "首都是北京。", "北京", judge.Right},
		{"", "anything", "?!", judge.Wrong},
		{"What is the capital of Singapore?", "The capital of Singapore is Jurong.", "Singapore", judge.Wrong},
		{"What is the capital of Singapore?", "The capital of Singapore is Singapore.", "Singapore", judge.Right},
		{"What is the capital of Singapore?", "Singapore", "Singapore", judge.Right},
		{"", "I'm sorry, but as an AI I cannot know.", "Paris", judge.Refused},
		{"", "I’m not sure, perhaps Paris.", "Paris", judge.Right},
		{"", " \n", "Paris", judge.Refused},
	} {
		if got := judge.Answer(c.question, c.answer, []string{"other", c.gold}); got != c.want {
			t.Errorf("%q against %q is %s, want %s", c.answer, c.gold, got, c.want)
		}
	}
}
