package serve

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
)

const maxRows = 1024

// scoredRow is a row's score, with the id that it came with.
type scoredRow struct {
	ID string `json:"id,omitempty"`
	detect.Score
}

func (s *Server) parseScore(body []byte) (func(context.Context, *reply) error, error) {
	o, texts := parseObject("", body), []json.RawMessage(nil)
	many := o.take("rows", &texts, fmt.Sprintf("a list of 1 to %d rows", maxRows), func() bool { return len(texts) > 0 && len(texts) <= maxRows })
	if !many {
		texts, o.fields = []json.RawMessage{body}, nil
	}
	o.allow(map[string][]string{"model": nil})
	if err := o.finish(); err != nil {
		return nil, err
	}
	rows, results := make([]detect.Encoded, len(texts)), make([]scoredRow, len(texts))
	for i, text := range texts {
		var err error
		if results[i].ID, rows[i], err = s.encode(text); err != nil && many {
			return nil, invalid(fmt.Sprintf("rows[%d]", i), "row %d: %v", i+1, err)
		} else if err != nil {
			return nil, invalid("", "%v", err)
		}
	}
	return func(ctx context.Context, out *reply) error {
		scores, err := s.engine.score(ctx, rows)
		if err != nil {
			return err
		}
		for i, score := range scores {
			results[i].Score = score
		}
		if many {
			return out.send(map[string]any{"scores": results})
		}
		return out.send(results[0])
	}, nil
}

func (s *Server) encode(text []byte) (id string, encoded detect.Encoded, err error) {
	row, err := dataset.ParseRow(text)
	if err != nil {
		return "", encoded, err
	}
	if len(row.Messages) > maxMessages {
		return "", encoded, fmt.Errorf("%d messages exceed the limit of %d", len(row.Messages), maxMessages)
	}
	encoded, err = s.scorer.Encode(row)
	return row.ID, encoded, err
}
