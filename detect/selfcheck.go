package detect

import (
	"context"
	"math"
	"slices"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor/dense"
	"github.com/midlayer/midlayer/transformer"
)

// selfCheck asks the model whether a row's answer is true, and returns that question followed by
// True and by False.
func (t Text) selfCheck(row dataset.Row) (replies [2]transformer.Row, err error) {
	question := row.Question() + "\nProposed answer: " + row.Answer + "\nIs the proposed answer true or false?"
	if row.IsStatement() {
		question = "Statement: " + row.Answer + "\nIs the statement true or false?"
	}
	asked := dataset.Row{Prompt: question + "\nTrue or False:"}
	if t.Tokenizer.HasChatTemplate() {
		asked = dataset.Row{Messages: []dataset.Message{{Role: "user", Content: question + " Reply with True or False."}}}
	}
	for i, reply := range []string{"True", "False"} {
		asked.Answer = reply
		encoded, err := t.Encode(asked)
		if err != nil {
			return replies, err
		}
		replies[i] = encoded.Row
	}
	return replies, nil
}

// askTruth returns the probability of False, given that the reply is one of the two.
func (r *run) askTruth(ctx context.Context, p *pairing) (dense.Matrix, error) {
	defer r.time("reading")()
	scores := dense.New(len(p.data.Set.Rows), 1)
	return scores, r.resolve(job{
		task: "asking about " + p.name, unit: "rows", journal: r.journal("p_true", p.model.key), keys: rowKeys(p.data.Set.Rows),
		order: func(a, b int) int { return slices.Compare(p.checks[a][0].Tokens, p.checks[b][0].Tokens) },
		chunk: r.rowsPerSave(p),
		compute: func(items []int, progress func(int)) ([][]byte, error) {
			var rows []transformer.Row
			for _, item := range items {
				rows = append(rows, p.checks[item][:]...)
			}
			captures, err := p.model.loaded.Forward(ctx, rows, transformer.Hooks{LogProbs: true, Progress: func(done int) { progress(done / 2) }})
			var values [][]byte
			for replies := range slices.Chunk(captures, 2) {
				odds := float64(dense.Sum(replies[0].LogProbs) - dense.Sum(replies[1].LogProbs))
				values = append(values, encodeFloats([]float32{float32(1 / (1 + math.Exp(odds)))}))
			}
			return values, locate(err, p.data.Set, func(i int) int { return items[i/2] })
		},
		use: func(row int, value []byte) error { return decodeFloats(value, scores.Row(row)) },
	})
}
