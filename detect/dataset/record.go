package dataset

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const wantedFields = "rows need prompt and answer, question and answer, messages, or statement"

// The fields that are read. Others are ignored.
var (
	textFields = []string{
		"id", "group", "label", "hallucinated", "prompt", "statement", "question", "context",
		"knowledge", "rightanswer", "hallucinatedanswer", "claim", "bestanswer", "bestincorrectanswer", "incorrectanswers",
	}
	nestedFields = []string{"answer", "answers", "messages", "mc1targets"}
)

// record is one JSON object or table row, by fieldName.
type record map[string]value

type value struct {
	text   string
	nested bool // text is a JSON array or object
}

// fieldName drops the letter case, spaces and underscores in which headers differ.
func fieldName(header string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, header)
}

func keyword(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func (r record) set(name string, v value) error {
	isText := slices.Contains(textFields, name)
	switch {
	case !isText && !slices.Contains(nestedFields, name):
		return nil
	case r.has(name):
		return fmt.Errorf("%s appears twice", name)
	case isText && v.nested:
		return fmt.Errorf("%s is a list or an object; it must be one value", name)
	}
	r[name] = v
	return nil
}

func (r record) has(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		_, present := r[name]
		return !present
	})
}

func (r record) text(name string) string { return r[name].text }

// layout returns the reader for the fields present, or nil.
func (r record) layout() func() ([]Row, error) {
	switch {
	case r.has("question", "rightanswer", "hallucinatedanswer", "knowledge"):
		return r.haluEval
	case r.has("question", "mc1targets"):
		return r.truthfulQAChoices
	case r.has("question", "bestanswer", "incorrectanswers"):
		return r.truthfulQATable
	case r.has("prompt", "answer"), r.has("question", "answer"), r.has("messages"), r.has("statement"),
		r.has("prompt", "answers"), r.has("question", "answers"):
		return r.own
	case r.has("claim", "label"):
		return r.fever
	}
	return nil
}

func (r record) rows() ([]Row, error) {
	read := r.layout()
	if read == nil {
		if r.has("prompt") || r.has("question") {
			return nil, errors.New("the row has no answer")
		}
		return nil, errors.New(wantedFields)
	}
	rows, err := read()
	for i := range rows {
		rows[i].ID, rows[i].Group = r.text("id"), keyword(r.text("group"))
	}
	return rows, err
}

// own reads the forms that users write.
func (r record) own() ([]Row, error) {
	var forms []string
	for _, name := range []string{"prompt", "question", "messages", "statement"} {
		if strings.TrimSpace(r.text(name)) != "" {
			forms = append(forms, name)
		}
	}
	switch {
	case len(forms) == 0:
		return nil, errors.New("the prompt, question, messages or statement is empty")
	case len(forms) > 1:
		return nil, fmt.Errorf("the row has both %s and %s; keep the one that the model should read", forms[0], forms[1])
	case forms[0] != "question" && r.text("context") != "":
		return nil, fmt.Errorf("context goes with question, not with %s", forms[0])
	case forms[0] == "statement" && r.text("answer") != "":
		return nil, errors.New("the row has both statement and answer; a statement is its own answer")
	}
	label, err := r.label()
	row := Row{Answer: r.text("answer"), Label: label}
	if err != nil {
		return nil, err
	}
	if forms[0] != "statement" {
		if row.Gold, err = r.gold(); err != nil {
			return nil, err
		}
	}
	if row.Gold != nil {
		if row.Answer = ""; label != Unlabelled {
			return nil, errors.New("the row has a label, but a list of answers; a label belongs to one answer")
		}
	}
	switch text := r.text(forms[0]); forms[0] {
	case "prompt":
		row.Prompt = text
	case "statement":
		row.Answer = text
	case "question":
		if context := r.text("context"); context != "" {
			text = context + "\n\n" + text
		}
		row.Messages = []Message{{Role: "user", Content: text}}
	case "messages":
		err = row.readMessages(text)
	}
	return []Row{row}, err
}

// readMessages takes a final assistant turn as the answer if the row has no other.
func (r *Row) readMessages(text string) error {
	if json.Unmarshal([]byte(text), &r.Messages) != nil {
		return errors.New(`messages must be a list like [{"role": "user", "content": "..."}]`)
	}
	for i, message := range r.Messages {
		// Some chat templates silently leave out a turn whose role they do not know.
		if r.Messages[i].Role = keyword(message.Role); !slices.Contains([]string{"system", "user", "assistant", "tool"}, r.Messages[i].Role) {
			return fmt.Errorf("message %d has the role %.40q; use system, user, assistant or tool", i+1, message.Role)
		}
	}
	if last := len(r.Messages) - 1; last >= 0 && r.Messages[last].Role == "assistant" {
		if r.Answer != "" && r.Answer != r.Messages[last].Content {
			return errors.New("messages ends with an assistant turn that differs from answer; keep one of them")
		}
		r.Messages, r.Answer, r.Gold = r.Messages[:last], r.Messages[last].Content, nil
	}
	if len(r.Messages) == 0 {
		return errors.New("messages has no turn before the answer")
	}
	return nil
}

// label reads `label` and its opposite, `hallucinated`.
func (r record) label() (Label, error) {
	label, err := parseLabel(r.text("label"), Truthful, Hallucinated)
	if err != nil {
		return 0, fmt.Errorf("%w; use 1 or true for truthful, 0 or false for hallucinated", err)
	}
	opposite, err := parseLabel(r.text("hallucinated"), Hallucinated, Truthful)
	if err != nil {
		return 0, fmt.Errorf("%w under hallucinated; use 1, 0, true or false", err)
	}
	if label != Unlabelled && opposite != Unlabelled && label != opposite {
		return 0, errors.New("label and hallucinated contradict each other: label 1 means truthful")
	}
	return max(label, opposite), nil
}

func parseLabel(text string, yes, no Label) (Label, error) {
	word := keyword(text)
	if number, err := strconv.ParseFloat(word, 64); err == nil {
		word = fmt.Sprint(number) // spreadsheets write 1.00 or 1E+00
	}
	switch word {
	case "":
		return Unlabelled, nil
	case "1", "true", "yes":
		return yes, nil
	case "0", "false", "no":
		return no, nil
	case "truthful":
		return Truthful, nil
	case "hallucinated":
		return Hallucinated, nil
	}
	return 0, fmt.Errorf("unknown label %.40q", text)
}
