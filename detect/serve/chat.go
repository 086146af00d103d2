package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/transformer"
)

// completion is a chat completion, or a chunk of one.
type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   *usage   `json:"usage"`
	*Judgement
}

type choice struct {
	Index        int       `json:"index"`
	Message      *message  `json:"message,omitempty"`
	Delta        *message  `json:"delta,omitempty"`
	LogProbs     *struct{} `json:"logprobs"`
	FinishReason *string   `json:"finish_reason"`
	*Judgement
}

type message struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
}

// Judgement is the fields that the server adds to each choice of a chat completion. The completion
// itself has those of its riskiest choice. Both are null for an answer that is blank.
type Judgement struct {
	Risk  *float64      `json:"risk"`
	Score *detect.Score `json:"score"`
}

// Chats returns nil if the server can answer chat completions, or else the reason why not.
func (s *Server) Chats() error {
	probe := dataset.Row{Messages: []dataset.Message{{Role: "user", Content: "?"}}, Answer: "."}
	if err := s.scorer.Detector.Accepts(probe); err != nil {
		return fmt.Errorf("this detector cannot judge chat completions: %w", err)
	}
	return nil
}

func (s *Server) parseChat(body []byte) (func(context.Context, *reply) error, error) {
	if err := s.Chats(); err != nil {
		return nil, invalid("", "%v", err)
	}
	request, err := parseChatRequest(body)
	if err != nil {
		return nil, err
	}
	text := s.scorer.Text
	text.Config.Positions = math.MaxInt // the length is checked below, for the code that clients know
	prompt, err := text.Prompt(dataset.Row{Messages: request.messages}, 0)
	if err != nil {
		return nil, invalid("messages", "%v", err)
	}
	limit := s.engine.batcher.Limit()
	if wanted := max(request.maxTokens, 1); wanted > limit-len(prompt) {
		tooLong := invalid("messages", "%d tokens of messages and %d new ones exceed the limit of %d", len(prompt), wanted, limit)
		tooLong.code = "context_length_exceeded"
		return nil, tooLong
	}
	stops := text.Generation(transformer.Generation{})
	c := &chat{Server: s, chatRequest: request, generation: transformer.Request{
		Prompt: prompt, MaxTokens: cmp.Or(request.maxTokens, min(defaultMaxTokens, limit-len(prompt))), Samples: request.choices,
		Sampling: request.sampling, Seed: request.seed, Stop: stops.Stop, IgnoreStop: stops.IgnoreStop,
	}}
	return c.respond, nil
}

// chat is the connection's side of a chat completion.
type chat struct {
	*Server
	*chatRequest
	generation transformer.Request

	whole completion // so far; it has a Judgement once every choice has ended
	ended int
}

func (c *chat) respond(ctx context.Context, out *reply) error {
	news, err := c.start(ctx)
	if err != nil {
		return err
	}
	prompt := len(c.generation.Prompt)
	c.whole = completion{
		ID: "chatcmpl-" + rand.Text(), Object: "chat.completion", Created: time.Now().Unix(), Model: c.modelName(),
		Choices: make([]choice, c.choices), Usage: &usage{Prompt: prompt, Total: prompt},
	}
	// OpenAI's client meets the choices in order, one in a chunk.
	for i := 0; i < c.choices && err == nil; i++ {
		err = c.chunk(out, nil, choice{Index: i, Delta: &message{"assistant", new("")}})
	}
	for c.ended < c.choices && err == nil {
		if c.stream {
			err = out.flush()
		}
		if err == nil {
			err = news.each(ctx, func(u update) error { return c.apply(ctx, out, u) })
		}
	}
	if err == nil && c.usage {
		err = c.chunk(out, c.whole.Usage)
	}
	switch {
	case err != nil:
		return err
	case c.stream:
		return out.endStream()
	}
	return out.send(c.whole)
}

// chunk adds to the response, if that is a stream.
func (c *chat) chunk(out *reply, usage *usage, choices ...choice) error {
	if !c.stream {
		return nil
	}
	chunk := c.whole
	chunk.Object, chunk.Choices, chunk.Usage = "chat.completion.chunk", append([]choice{}, choices...), usage
	return out.event(chunk)
}

func (c *chat) apply(ctx context.Context, out *reply, u update) error {
	if u.text != "" {
		if err := c.chunk(out, nil, choice{Index: u.choice, Delta: &message{Content: &u.text}}); err != nil {
			return err
		}
	}
	end := u.end
	if end == nil {
		return nil
	}
	if end.err == nil && end.unjudged {
		end.score, end.err = c.scoreText(ctx, end.text)
	}
	if end.err != nil {
		return cmp.Or(context.Cause(ctx), end.err)
	}
	judgement := &Judgement{Score: end.score}
	if end.score != nil {
		judgement.Risk = &end.score.Risk
	}
	c.whole.Choices[u.choice] = choice{Index: u.choice, Message: &message{"assistant", &end.text}, FinishReason: &end.reason, Judgement: judgement}
	c.whole.Usage.Completion += end.tokens
	c.whole.Usage.Total += end.tokens
	if c.ended++; c.ended == c.choices {
		c.whole.Judgement = riskiest(c.whole.Choices)
	}
	return c.chunk(out, nil, choice{Index: u.choice, Delta: &message{}, FinishReason: &end.reason, Judgement: judgement})
}

// scoreText scores an answer as /v1/score would.
func (c *chat) scoreText(ctx context.Context, answer string) (*detect.Score, error) {
	row, err := c.scorer.Encode(dataset.Row{Messages: c.messages, Answer: answer})
	if err != nil {
		return nil, err
	}
	scores, err := c.engine.score(ctx, []detect.Encoded{row})
	if err != nil {
		return nil, err
	}
	return &scores[0], nil
}

func riskiest(choices []choice) *Judgement {
	worst := choices[0].Judgement
	for _, c := range choices {
		if c.Risk != nil && (worst.Risk == nil || *c.Risk > *worst.Risk) {
			worst = c.Judgement
		}
	}
	return worst
}
