package tokenizer

import (
	"errors"
	"slices"
	"strings"
)

// ErrEmptyAnswer is returned for an answer that is blank or has no tokens.
var ErrEmptyAnswer = errors.New("the answer is empty")

// A Row is what a model reads to judge an answer.
type Row struct {
	IDs []int32
	// Answer is the range of IDs that holds the answer, and is never empty. A
	// token that spans the prompt and the answer belongs to it. What follows it,
	// such as the end of the turn, cannot affect a causal model's states there.
	Answer Span
	// Offsets holds, for each of the answer's tokens, its bytes in the answer as it was given.
	Offsets []Span
}

// EncodeAnswer encodes prompt + " " + answer with the model's special tokens.
func (t *Tokenizer) EncodeAnswer(prompt, answer string) (Row, error) {
	text := prompt + " " + answer
	return newRow(t.encodeFramed(text, t.framing.after), text, Span{len(prompt) + 1, len(text)})
}

// EncodeStatement encodes a text that is all answer, with the model's special tokens.
func (t *Tokenizer) EncodeStatement(statement string) (Row, error) {
	return newRow(t.encodeFramed(statement, t.framing.after), statement, Span{0, len(statement)})
}

// EncodePrompt encodes a text for the model to continue: with the special
// tokens that open an input and without those that close one.
func (t *Tokenizer) EncodePrompt(prompt string) []int32 { return t.encodeFramed(prompt, nil).IDs }

// encodeFramed adds no BOS to a text that starts with one, as a rendered chat does.
func (t *Tokenizer) encodeFramed(text string, after []int32) Encoding {
	before := t.framing.before
	encoding := t.encode(text, nil, before, after)
	if n := len(before); len(encoding.IDs) >= 2*n && slices.Equal(encoding.IDs[n:2*n], before) {
		return Encoding{encoding.IDs[n:], encoding.Offsets[n:]}
	}
	return encoding
}

// newRow finds the tokens that overlap the answer's bytes.
func newRow(encoding Encoding, text string, answer Span) (Row, error) {
	row := Row{IDs: encoding.IDs}
	for i, offset := range encoding.Offsets {
		if offset.End > answer.Start && offset.Start < answer.End {
			if row.Answer.End == 0 {
				row.Answer.Start = i
			}
			row.Answer.End = i + 1
		}
	}
	if row.Answer.End == 0 || strings.TrimSpace(text[answer.Start:answer.End]) == "" {
		return Row{}, ErrEmptyAnswer
	}
	within := func(at int) int { return min(max(at, answer.Start), answer.End) - answer.Start }
	row.Offsets = encoding.Offsets[row.Answer.Start:row.Answer.End]
	for i, offset := range row.Offsets {
		row.Offsets[i] = Span{within(offset.Start), within(offset.End)}
	}
	return row, nil
}
