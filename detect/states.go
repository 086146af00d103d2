package detect

import (
	"context"
	"slices"

	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/detect/split"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor/dense"
)

// states is what a model holds at the last answer token of each row.
type states struct {
	key     journal.Key    // of the model and the rows
	hidden  []dense.Matrix // by layer: [rows, width]
	entropy []dense.Matrix // by block: [rows, 1], the mean over heads
}

func (r *run) readStates(ctx context.Context, p *pairing) (*states, error) {
	config, rows := p.model.text.Config, p.rows
	s := &states{}
	for layer := range config.Blocks + 1 {
		s.hidden = append(s.hidden, dense.New(len(rows), config.Hidden))
		if layer > 0 {
			s.entropy = append(s.entropy, dense.New(len(rows), 1))
		}
	}
	keys, tokens := make([]journal.Key, len(rows)), 0
	for i, row := range rows {
		keys[i] = journal.KeyOf(row.Tokens)
		tokens += len(row.Tokens)
	}
	s.key = journal.KeyOf(p.model.key, keys)

	hooks, heads := Extraction{}.hooks(config), make([]float32, config.Heads.Query)
	return s, r.resolve(job{
		task: "reading " + p.name, unit: "rows", journal: journal.Open(r.Work, "states", p.model.key), keys: keys,
		// Neighbours in this order share the longest prefixes.
		order: func(a, b int) int { return slices.Compare(rows[a].Tokens, rows[b].Tokens) },
		chunk: min(batchesPerSave*r.Backend.Info().BatchTokens*len(rows)/tokens, captureBytes/(4*len(s.hidden)*config.Hidden)),
		compute: func(items []int, progress func(int)) ([][]byte, error) {
			hooks.Progress = progress
			captures, err := p.model.loaded.Forward(ctx, split.Pick(rows, items), hooks)
			values := make([][]byte, len(captures))
			for i, capture := range captures {
				values[i] = encodeCapture(capture)
			}
			return values, locate(err, p.data.Set, func(i int) int { return items[i] })
		},
		use: func(row int, value []byte) error {
			floats := safetensors.Tensor{DType: safetensors.F32, Data: value}
			for layer, hidden := range s.hidden {
				floats.Decode(hidden.Row(row), layer*config.Hidden)
			}
			for block, entropy := range s.entropy {
				floats.Decode(heads, len(s.hidden)*config.Hidden+block*len(heads))
				entropy.Data[row] = dense.Sum(heads) / float32(len(heads))
			}
			return nil
		},
	})
}

// batchesPerSave trades the work that a crash loses against the last, part-filled batch of each call.
const batchesPerSave = 16
