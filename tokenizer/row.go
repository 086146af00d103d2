package tokenizer

import "errors"

// ErrEmptyAnswer is wrapped by the error for an answer that is blank, has no tokens, or is all reasoning.
var ErrEmptyAnswer = errors.New("the answer is empty")

// A Row is the tokens that a model reads to judge an answer. It holds only the final answer:
// reasoning before it (see [SplitReasoning]) and space around it are left out. The name of a
// special token, such as "<|im_end|>", is encoded as ordinary text.
type Row struct {
	IDs []int32
	// Answer is the range of IDs that holds the answer. It is never empty. A token that spans the
	// prompt and the answer counts as the answer's.
	Answer Span
	// Offsets holds, for each of the answer's tokens, its bytes in the answer as it was given.
	Offsets []Span
}

// EncodeAnswer returns the row for prompt + " " + answer, with the special tokens that the model
// puts around every input.
func (t *Tokenizer) EncodeAnswer(prompt, answer string) (Row, error) {
	return t.encodeRow(prompt+" ", answer)
}

// EncodeStatement returns the row for a text that is all answer, with the special tokens that the
// model puts around every input.
func (t *Tokenizer) EncodeStatement(statement string) (Row, error) { return t.encodeRow("", statement) }

// EncodePrompt encodes a text for the model to continue. It adds the special tokens that open an
// input, such as BOS, but not those that close one. A special token's name is encoded as ordinary text.
func (t *Tokenizer) EncodePrompt(prompt string) []int32 {
	return t.encode(input{text: prompt, idsOnly: true}, t.postProcessor.before, nil).IDs
}

func (t *Tokenizer) encodeRow(before, answer string) (Row, error) {
	final, shift, err := finalAnswer(answer, nil)
	if err != nil {
		return Row{}, err
	}
	encoding := t.encode(input{text: before + final}, t.postProcessor.before, t.postProcessor.after)
	row := Row{IDs: encoding.IDs}
	for i, offset := range encoding.Offsets {
		if offset.End > len(before) {
			if row.Answer.End == 0 {
				row.Answer.Start = i
			}
			row.Answer.End = i + 1
		}
	}
	if row.Answer.End == 0 {
		return Row{}, ErrEmptyAnswer
	}
	row.Offsets = encoding.Offsets[row.Answer.Start:row.Answer.End]
	row.moveOffsets(Span{len(before), len(before) + len(final)}, shift)
	return row, nil
}

// moveOffsets turns offsets in the encoded text, where the final answer lies at answer, into offsets
// in the caller's text, where it begins at start.
func (r *Row) moveOffsets(answer Span, start int) {
	move := func(at int) int { return min(max(at, answer.Start), answer.End) - answer.Start + start }
	for i, offset := range r.Offsets {
		r.Offsets[i] = Span{move(offset.Start), move(offset.End)}
	}
}
