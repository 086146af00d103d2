package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"
)

// ErrNoChatTemplate is returned when messages are given to a model that has no template for them.
var ErrNoChatTemplate = errors.New("the model has no chat template")

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatTemplate struct {
	path, source string
	tokens       map[string]string // bos_token and the like
	// A template is compiled on first use, so that a faulty one spares plain text.
	compiled func() (*jinja.Template, error)
}

func newChatTemplate(path, source string, tokens map[string]string) chatTemplate {
	return chatTemplate{path, source, tokens, sync.OnceValues(func() (*jinja.Template, error) {
		return jinja.Compile(resolveWhitespace(source))
	})}
}

// HasChatTemplate reports whether the model can read messages.
func (t *Tokenizer) HasChatTemplate() bool { return t.chat.source != "" }

// RenderChat returns messages as the chat template writes them, followed, if
// generationPrompt is set, by the opening of the assistant's turn. The result is
// for reading: unlike EncodeChat, it cannot tell users' text from special tokens.
func (t *Tokenizer) RenderChat(messages []Message, generationPrompt bool) (string, error) {
	return t.chat.render(messages, generationPrompt)
}

func (c *chatTemplate) render(messages []Message, generationPrompt bool) (text string, err error) {
	if c.source == "" {
		return "", ErrNoChatTemplate
	}
	if len(messages) == 0 {
		return "", errors.New("there are no messages")
	}
	defer func() {
		if fault := recover(); fault != nil { // package jinja panics on some operands of the wrong type
			err = fmt.Errorf("%v", fault)
		}
		if err != nil {
			err = fmt.Errorf("chat template in %s: %w", c.path, err)
		}
	}()
	template, err := c.compiled()
	if err != nil {
		return "", err
	}
	list := make([]jinja.Value, len(messages))
	for i, message := range messages {
		list[i] = jinja.NewDict()
		list[i].AsDict().Set("role", jinja.NewString(message.Role))
		list[i].AsDict().Set("content", jinja.NewString(message.Content))
	}
	values := map[string]jinja.Value{
		"messages":              jinja.NewList(list),
		"add_generation_prompt": jinja.NewBool(generationPrompt),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
		"strftime_now":          strftimeNow,
	}
	for name, token := range c.tokens {
		if token != "" {
			values[name] = jinja.NewString(token)
		}
	}
	return template.RenderValues(values)
}

// fixedDate is a template's "now": 26 July 2024, which Llama 3's templates use
// when they have no clock. The real date would change results from day to day.
var fixedDate = map[string]string{
	"%Y": "2024", "%y": "24", "%m": "07", "%-m": "7", "%B": "July", "%b": "Jul", "%d": "26", "%-d": "26", "%e": "26",
	"%A": "Friday", "%a": "Fri", "%H": "00", "%I": "12", "%M": "00", "%S": "00", "%p": "AM",
	"%F": "2024-07-26", "%T": "00:00:00", "%%": "%",
}

var dateField = regexp.MustCompile(`%-?.`)

var strftimeNow = jinja.NewCallable("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (_ jinja.Value, err error) {
	if len(args) != 1 || !args[0].IsString() {
		return jinja.None(), errors.New("strftime_now takes one string")
	}
	date := dateField.ReplaceAllStringFunc(args[0].AsString(), func(field string) string {
		if fixedDate[field] == "" {
			err = unsupported("date field", field)
		}
		return fixedDate[field]
	})
	return jinja.NewString(date), err
})

// tag matches a Jinja comment, expression or statement, whose strings may hold delimiters.
var tag = func() *regexp.Regexp {
	const body = `(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^"'])*?`
	return regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + body + `\}\}|\{%` + body + `%\}`)
}()

// resolveWhitespace applies Jinja's whitespace rules, with trim_blocks and
// lstrip_blocks as transformers sets them, and returns a template made of tags
// alone. Package jinja would trim text that lies several tags away.
func resolveWhitespace(source string) string {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var out strings.Builder
	literal := func(text string) {
		if strings.Contains(text, "{{") || strings.Contains(text, "{%") || strings.Contains(text, "{#") {
			out.WriteString(text) // an unclosed tag, for the parser to report
		} else if text != "" {
			out.WriteString(`{{ "` + quote.Replace(text) + `" }}`)
		}
	}
	done := 0
	for _, at := range tag.FindAllStringIndex(source, -1) {
		text, kind := source[done:at[0]], source[at[0]+1]
		opening, body, closing := source[at[0]:at[0]+2], source[at[0]+2:at[1]-2], source[at[1]-2:at[1]]
		if strings.HasPrefix(body, "-") {
			text = strings.TrimRightFunc(text, space.has)
		} else if kind != '{' && !strings.HasPrefix(body, "+") {
			if line := strings.LastIndexByte(source[:at[0]], '\n') + 1; line >= done && strings.TrimSpace(source[line:at[0]]) == "" {
				text = source[done:line]
			}
		}
		literal(text)
		if done = at[1]; strings.HasSuffix(body, "-") {
			done = skip(source, done, space, space)
		} else if kind != '{' && !strings.HasSuffix(body, "+") && strings.HasPrefix(source[done:], "\n") {
			done++
		}
		// The generation tags only mark the assistant's text for training.
		body = strings.TrimSpace(strings.Trim(body, "-+"))
		if kind == '{' || kind == '%' && body != "generation" && body != "endgeneration" {
			out.WriteString(opening + " " + body + " " + closing)
		}
	}
	literal(source[done:])
	return out.String()
}
