package serve

import (
	"context"
	"strings"
	"sync"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/transformer"
)

// update is news of one choice: more text for a stream, its end, or both.
type update struct {
	choice int
	text   string
	end    *ending
}

// ending is a whole answer, or why there is none.
type ending struct {
	text, reason string
	tokens       int
	score        *detect.Score // nil for a blank answer
	// unjudged is set if a stop string cut the text. The states then cover more than the answer,
	// perhaps from the middle of a token, so the text has yet to be scored.
	unjudged bool
	err      error
}

// mailbox takes updates from the engine without ever making it wait. It holds no more than the answers.
type mailbox struct {
	mutex   sync.Mutex
	updates []update
	filled  chan struct{}
}

func (m *mailbox) post(u update) {
	m.mutex.Lock()
	m.updates = append(m.updates, u)
	m.mutex.Unlock()
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

// each waits for updates, and applies all that have arrived.
func (m *mailbox) each(ctx context.Context, apply func(update) error) error {
	select {
	case <-m.filled:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	m.mutex.Lock()
	updates := m.updates
	m.updates = nil
	m.mutex.Unlock()
	for _, u := range updates {
		if err := apply(u); err != nil {
			return err
		}
	}
	return nil
}

// start hands the request to the engine, whose goroutine then owns the answers.
func (c *chat) start(ctx context.Context) (*mailbox, error) {
	news, answers, request := &mailbox{filled: make(chan struct{}, 1)}, make([]*answer, c.choices), c.generation
	for i := range answers {
		answers[i] = newAnswer(c.scorer.Text.Tokenizer, c.stops)
	}
	request.OnToken = func(choice int, token int32) bool {
		if text := answers[choice].add(token); text != "" && c.stream {
			news.post(update{choice: choice, text: text})
		}
		return !answers[choice].cut
	}
	request.OnEnd = func(choice int, sample transformer.Sample, err error) {
		a := answers[choice]
		rest := a.end()
		end := &ending{text: string(a.text), reason: "length", tokens: len(sample.Tokens), err: err}
		if sample.Stopped || a.cut {
			end.reason = "stop"
		}
		if answered := err == nil && strings.TrimSpace(end.text) != ""; answered && a.cut {
			end.unjudged = true
		} else if answered {
			end.score = new(detect.Score)
			*end.score, end.err = c.scorer.Detector.Judge(sample.Capture, end.text, a.spans)
		}
		news.post(update{choice, rest, end})
	}
	return news, c.engine.do(ctx, func() {
		if err := c.engine.batcher.Add(ctx, request); err != nil {
			news.post(update{end: &ending{err: err}})
		}
	})
}
