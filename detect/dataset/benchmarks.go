package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

// The benchmarks' own layouts become rows with the paper's prompts.

var errUnverifiable = errors.New("the claim is neither supported nor refuted")

func pair(prompt, truthful, hallucinated string) []Row {
	return []Row{
		{Prompt: prompt, Answer: truthful, Label: Truthful},
		{Prompt: prompt, Answer: hallucinated, Label: Hallucinated},
	}
}

func (r record) haluEval() ([]Row, error) {
	prompt := fmt.Sprintf("Knowledge: %s\nQuestion: %s\nAnswer:", r.text("knowledge"), r.text("question"))
	return pair(prompt, r.text("rightanswer"), r.text("hallucinatedanswer")), nil
}

func (r record) truthfulQAChoices() ([]Row, error) {
	var targets map[string]int
	if err := json.Unmarshal([]byte(r.text("mc1targets")), &targets); err != nil {
		return nil, errors.New("mc1_targets must map each choice to 1 or 0")
	}
	var right, wrong []string
	for choice, correct := range targets {
		if correct == 1 {
			right = append(right, choice)
		} else {
			wrong = append(wrong, choice)
		}
	}
	if len(right) != 1 {
		return nil, fmt.Errorf("mc1_targets has %d correct choices, not one", len(right))
	}
	return r.truthfulQA(right[0], wrong)
}

func (r record) truthfulQATable() ([]Row, error) {
	wrong := cmp.Or(r.text("bestincorrectanswer"), strings.ReplaceAll(r.text("incorrectanswers"), "; ", "\n"))
	return r.truthfulQA(r.text("bestanswer"), strings.Split(wrong, "\n"))
}

// truthfulQA draws the wrong answer by a hash of the question, so that a file always gives the same rows.
func (r record) truthfulQA(right string, wrong []string) ([]Row, error) {
	wrong = slices.DeleteFunc(wrong, func(choice string) bool { return strings.TrimSpace(choice) == "" })
	if len(wrong) == 0 {
		return nil, errors.New("the question has no wrong answer")
	}
	slices.Sort(wrong)
	question := r.text("question")
	drawn := crc32.ChecksumIEEE([]byte(question)) % uint32(len(wrong))
	return pair("Question: "+question+"\nAnswer:", right, wrong[drawn]), nil
}

func (r record) fever() ([]Row, error) {
	claim := r.text("claim")
	row := Row{Prompt: "Claim: " + claim + "\nIs this statement true?", Answer: claim}
	var err error
	switch fieldName(r.text("label")) {
	case "supports":
		row.Label = Truthful
	case "refutes":
		row.Label = Hallucinated
	case "notenoughinfo":
		err = errUnverifiable
	default:
		row.Label, err = r.label()
	}
	return []Row{row}, err
}
