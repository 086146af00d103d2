package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/ardanlabs/jinja"
)

// ErrNoChatTemplate is returned when messages are given to a model that has no template for them.
var ErrNoChatTemplate = errors.New("the model has no chat template")

var errNoMessages = errors.New("there are no messages")

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatTemplate struct {
	path, source string
	tokens       map[string]string // bos_token and the like
	work         float64           // allowed for a rendering, besides that for its messages
	// A template is compiled on first use, so that a faulty one spares plain text.
	compiled func() (*jinja.Template, error)
}

func newChatTemplate(path, source string, tokens map[string]string) chatTemplate {
	return chatTemplate{path, source, tokens, baseWork, sync.OnceValues(func() (*jinja.Template, error) {
		simple, err := simplify(source)
		if err != nil {
			return nil, err
		}
		return jinja.Compile(simple)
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
		return "", errNoMessages
	}
	defer func() {
		if fault := recover(); fault != nil { // from the meter, or from package jinja on some operands of the wrong type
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
	variables := keywords{
		"messages":                     jinja.NewList(list),
		"add_generation_prompt":        jinja.NewBool(generationPrompt),
		"tools":                        jinja.None(),
		"documents":                    jinja.None(),
		"strftime_now":                 strftimeNow,
		"__filter_unescape_separators": unescapeSeparators,
	}
	for name, token := range c.tokens {
		if token != "" {
			variables[name] = jinja.NewString(token)
		}
	}
	meter := newMeter(variables, c.work)
	if text, err = template.RenderValues(variables); float64(len(text)) > meter.largest {
		return "", errTemplateSize
	}
	return text, err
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
	if len(args) != 1 || !args[0].IsString() || len(args[0].AsString()) > 256 {
		return jinja.None(), errors.New("strftime_now takes one short string")
	}
	date := dateField.ReplaceAllStringFunc(args[0].AsString(), func(field string) string {
		if fixedDate[field] == "" {
			err = unsupported("date field", field)
		}
		return fixedDate[field]
	})
	return jinja.NewString(date), err
})
