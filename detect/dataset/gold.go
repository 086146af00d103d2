package dataset

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// gold reads the right answers of a row that the model is to answer: `answers`, or `answer` as a
// list, as NQ-open has it. A row with an answer of its own has none.
func (r record) gold() ([]string, error) {
	given := r["answer"]
	if !given.nested {
		if given.text != "" || !r.has("answers") {
			return nil, nil
		}
		given = r["answers"]
	}
	gold, err := parseList(strings.TrimSpace(given.text))
	if err != nil {
		return nil, err
	}
	for i := range gold {
		gold[i] = strings.TrimSpace(gold[i])
	}
	if gold = slices.DeleteFunc(gold, func(alias string) bool { return alias == "" }); len(gold) == 0 {
		return nil, errors.New("the row has no answer, and no gold answers")
	}
	return gold, nil
}

const pythonString = `'((?:[^'\\]|\\')*)'|"([^"\\]*)"`

var (
	pythonItem = regexp.MustCompile(pythonString)
	pythonList = regexp.MustCompile(`^\[\s*(?:(?:` + pythonString + `)\s*,?\s*)*\]$`)
)

// parseList reads a JSON list, a list as pandas writes it to a cell, or items between bars.
func parseList(text string) (items []string, err error) {
	var values []json.RawMessage
	switch {
	case !strings.HasPrefix(text, "[") && !strings.HasPrefix(text, "{"):
		return strings.Split(text, "|"), nil
	case json.Unmarshal([]byte(text), &values) == nil && !slices.ContainsFunc(values, func(raw json.RawMessage) bool { return jsonValue(raw).nested }):
		for _, raw := range values {
			items = append(items, jsonValue(raw).text)
		}
	case pythonList.MatchString(text):
		for _, match := range pythonItem.FindAllStringSubmatch(text, -1) {
			items = append(items, strings.ReplaceAll(match[1], `\'`, "'")+match[2])
		}
	default:
		return nil, fmt.Errorf(`cannot read the gold answers %.40q; write ["one", "another"] or one|another`, text)
	}
	return items, nil
}

// IsUnanswered reports whether the row is a question for the model to answer.
func (r Row) IsUnanswered() bool { return r.Gold != nil && r.Answer == "" }

// Unanswered reports whether any row is.
func (s Set) Unanswered() bool { return slices.ContainsFunc(s.Rows, Row.IsUnanswered) }
