package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A conversation is messages made safe to pass through a template. Its markers
// are Unicode noncharacters that no message holds.
type conversation struct {
	messages      []Message
	literalMarker string // the byte before it is text, not part of a special token
	answerMarker  string // stands in for the answer
}

// EncodeChat encodes messages through the chat template, ready for the
// assistant to answer. Text in a message that spells a special token stays text.
func (t *Tokenizer) EncodeChat(messages []Message) ([]int32, error) {
	c, err := t.protect(messages)
	if err != nil {
		return nil, err
	}
	marked, err := t.chat.render(c.messages, true)
	if err != nil {
		return nil, err
	}
	text, literal := c.unmark(marked)
	return t.encode(text, literal, nil, nil).IDs, nil
}

// EncodeChatAnswer encodes messages and then answer as the assistant's turn.
// Text in either that spells a special token stays text.
func (t *Tokenizer) EncodeChatAnswer(messages []Message, answer string) (Row, error) {
	if strings.TrimSpace(answer) == "" {
		return Row{}, ErrEmptyAnswer
	}
	if len(messages) == 0 {
		return Row{}, errNoMessages
	}
	c, err := t.protect(append(slices.Clip(messages), Message{"assistant", answer}))
	if err != nil {
		return Row{}, err
	}
	before, written, after, err := t.chat.renderAnswer(c.messages, c.answerMarker)
	if err != nil {
		return Row{}, err
	}
	text, literal := c.unmark(before + written + after)
	span := Span{c.unmarkedLength(before), len(text) - c.unmarkedLength(after)}
	row, err := newRow(t.encode(text, literal, nil, nil), text, span)
	// A template may trim the answer, or drop its reasoning, and may put a space before it.
	kept := strings.TrimSpace(text[span.Start:span.End])
	shift := max(strings.LastIndex(answer, kept), 0) - strings.Index(text[span.Start:span.End], kept)
	within := func(at int) int { return min(max(at+shift, 0), len(answer)) }
	for i, offset := range row.Offsets {
		row.Offsets[i] = Span{within(offset.Start), within(offset.End)}
	}
	return row, err
}

// renderAnswer renders messages, and cuts the text around the last one's
// content. Templates trim and rearrange that, so it is found as the difference
// from a rendering with a marker in its place.
func (c *chatTemplate) renderAnswer(messages []Message, marker string) (before, answer, after string, err error) {
	text, err := c.render(messages, false)
	if err != nil {
		return "", "", "", err
	}
	history := slices.Clip(messages[:len(messages)-1])
	frame, err := c.render(append(history, Message{"assistant", marker}), false)
	if err != nil {
		return "", "", "", err
	}
	opening, closing, found := strings.Cut(frame, marker)
	if !found || !strings.HasSuffix(text, closing) {
		return "", "", "", errors.New("the chat template does not write the assistant's answer as it is")
	}
	start, end := 0, len(text)-len(closing)
	for start < min(len(opening), end) && text[start] == opening[start] {
		start++
	}
	before = text[:start]

	// Mistral's template writes the system message only when the user speaks
	// last. The answer then follows the prompt that it was an answer to.
	if history[0].Role == "system" {
		prompt, err := c.render(history, true)
		if err != nil {
			return "", "", "", err
		}
		if system := strings.TrimSpace(history[0].Content); system != "" && strings.Count(opening, system) < strings.Count(prompt, system) {
			before = strings.TrimRightFunc(prompt, space.has) + opening[len(strings.TrimRightFunc(opening, space.has)):]
		}
	}
	return before, text[start:end], closing, nil
}

// Templates build special tokens from roles, so a role is held to a plain name.
var plainRole = regexp.MustCompile(`^[\w-]+$`)

// protect puts a marker inside whatever in messages could be read as a special token.
func (t *Tokenizer) protect(messages []Message) (*conversation, error) {
	var markers []string
	for r := '\ufdd0'; r <= '\ufdef' && len(markers) < 2; r++ {
		if !slices.ContainsFunc(messages, func(m Message) bool { return strings.ContainsRune(m.Content, r) }) {
			markers = append(markers, string(r))
		}
	}
	if len(markers) < 2 {
		return nil, errors.New("the messages use up the noncharacters U+FDD0 to U+FDEF, which are not for text")
	}
	c := &conversation{slices.Clone(messages), markers[0], markers[1]}
	for i := range c.messages {
		m := &c.messages[i]
		if !plainRole.MatchString(m.Role) {
			return nil, fmt.Errorf("message %d has the role %q; want a name such as system, user or assistant", i+1, m.Role)
		}
		if !utf8.ValidString(m.Content) {
			return nil, fmt.Errorf("message %d is not valid UTF-8", i+1)
		}
		marks := markSpecials(nil, &t.added.specials, piece{text: m.Content})
		if t.added.normalized.finals != nil {
			marks = markSpecials(marks, &t.added.normalized, t.normalizer.apply(new(rewriter), piece{text: m.Content}))
		}
		slices.Sort(marks)
		var marked strings.Builder
		done := 0
		for _, mark := range slices.Compact(marks) {
			marked.WriteString(m.Content[done:mark] + c.literalMarker)
			done = mark
		}
		m.Content = marked.String() + m.Content[done:]
	}
	return c, nil
}

// markSpecials appends, for each special token in p, overlapping ones too, the
// position in the input after its first character that a template would not trim.
func markSpecials(marks []int, tokens *trie, p piece) []int {
	for token, match := tokens.next(p.text, 0); token != nil; token, match = tokens.next(p.text, match.Start+1) {
		if token.Special {
			visible := strings.TrimLeftFunc(p.text[match.Start:match.End], func(r rune) bool { return r == '▁' || space.has(r) })
			at := match.End - max(len(visible), 1)
			marks = append(marks, p.origin(at, at+1).End)
		}
	}
	return marks
}

// unmark returns text without its markers, and the bytes that they marked.
func (c *conversation) unmark(marked string) (text string, literal []int) {
	parts := strings.Split(marked, c.literalMarker)
	length := 0
	for _, part := range parts[:len(parts)-1] {
		length += len(part)
		literal = append(literal, length-1)
	}
	return strings.Join(parts, ""), literal
}

func (c *conversation) unmarkedLength(marked string) int {
	return len(marked) - len(c.literalMarker)*strings.Count(marked, c.literalMarker)
}
