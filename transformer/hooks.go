package transformer

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Row is one text for [Model.Forward].
type Row struct {
	Tokens []int32
	// Start is the first token of the answer span, Tokens[Start:], which is the part that hooks look
	// at. The span must not be empty.
	Start int
	// MassFrom is the first token that [AttentionHook.Mass] counts. Set it to leave out the first
	// tokens, which attract attention whatever they say (the attention sink).
	MassFrom int
	// SkipAttention turns the attention hook off for this row.
	SkipAttention bool
}

// Hooks say what to capture from each row. Only the layers that they need are run.
type Hooks struct {
	Hidden    []HiddenHook
	Attention AttentionHook
	// LogProbs asks for each answer token's log-probability, and for the entropy of its prediction.
	LogProbs bool
	// Logits asks for the logits of the token that would follow the row.
	Logits bool
	// Progress, if set, is told from time to time how many rows are finished.
	Progress func(done int)
}

// HiddenHook asks for the answer span's hidden states at some layers, from 0 to Config.Layers.
type HiddenHook struct {
	Layers []int
	Pool   Pool
}

// Pool says how the hidden states of an answer's tokens are combined.
type Pool uint8

// The ways to pool.
const (
	Last       Pool = iota // the last token's state
	Mean                   // the mean over the answer's tokens
	Max                    // the maximum of each element
	EveryToken             // no pooling: one state for each token
)

// AttentionHook asks about attention weights in some layers, from 0 to Config.Layers − 1. The query
// is the row's last token or, with EveryToken, each token of the answer span.
type AttentionHook struct {
	Layers     []int
	EveryToken bool

	Entropy bool // of each head's weights, in nats
	Mass    bool // the sum of each head's weights on Tokens[MassFrom:Start]
	Weights bool // the weights themselves
}

// Capture is what the hooks saw in one row. It belongs to the caller. The captures of one call
// share backing arrays, so copy a small part that you mean to keep for long.
type Capture struct {
	// Hidden[h][i] is the state at Hooks.Hidden[h].Layers[i]. Its shape is [Config.Hidden], or for
	// EveryToken [answer tokens, Config.Hidden].
	Hidden [][][]float32
	// Attention[i] is for Hooks.Attention.Layers[i].
	Attention []Attention
	// LogProbs holds ln p of each answer token given those before it, and TokenEntropy the entropy of
	// p in nats. If the answer starts at token 0, that token has no entry, since nothing predicts it.
	LogProbs, TokenEntropy []float32
	// Logits is [Config.Vocabulary].
	Logits []float32
}

// Attention describes one layer's attention, for the last token or for every answer token.
type Attention struct {
	Entropy, Mass []float32 // [tokens, query heads]
	Weights       []float32 // [tokens, query heads, len(Row.Tokens)]; 0 at masked positions
}

// ErrNotFinite is the cause of a [RowError] when the model's arithmetic overflowed or gave NaN.
var ErrNotFinite = errors.New("the model's output is not finite")

// RowError is the failure of one row or prompt.
type RowError struct {
	Row int // its index; the message counts from 1
	Err error
}

func (e *RowError) Error() string { return fmt.Sprintf("row %d: %v", e.Row+1, e.Err) }
func (e *RowError) Unwrap() error { return e.Err }

// check rejects hooks that do not fit the model.
func (h *Hooks) check(config *Config) error {
	for _, hook := range h.Hidden {
		if hook.Pool > EveryToken {
			return fmt.Errorf("unknown pooling %d", hook.Pool)
		}
		for _, layer := range hook.Layers {
			if layer < 0 || layer > config.Layers {
				return fmt.Errorf("there is no layer %d: the model has layers 0 to %d", layer, config.Layers)
			}
		}
	}
	a := h.Attention
	for _, layer := range a.Layers {
		if layer < 0 || layer >= config.Layers {
			return fmt.Errorf("there is no attention layer %d: the model has attention layers 0 to %d", layer, config.Layers-1)
		}
	}
	if hasOutput := a.Entropy || a.Mass || a.Weights; hasOutput != (len(a.Layers) > 0) {
		return errors.New("an attention hook needs both layers and one of Entropy, Mass and Weights")
	}
	return nil
}

func (h *Hooks) needHead() bool { return h.LogProbs || h.Logits }

// live reports whether everything that the hooks ask for can be captured during generation.
func (h *Hooks) live() bool { return !h.Logits && len(h.Attention.Layers) == 0 }

// tokensRead returns the tokens of a row that must go through the model. A token's log-probability comes from
// the position before it, so if nothing else is asked for, the last token is left out.
func (h *Hooks) tokensRead(row Row) []int32 {
	if h.live() && len(h.Hidden) == 0 {
		return row.Tokens[:max(len(row.Tokens)-1, 1)]
	}
	return row.Tokens
}

// stateCount is the number of hidden states that the hooks ask of each token.
func (h *Hooks) stateCount() (count int) {
	for _, hook := range h.Hidden {
		count += len(hook.Layers)
	}
	return count
}

// stepsFor returns how many forward steps it takes to sample so many tokens. Each token takes one.
// If hidden states are wanted, one more step feeds the last token to the model to get its state.
func (h *Hooks) stepsFor(tokens int) int { return tokens + min(h.stateCount(), 1) }

// depth returns the number of layers that must run completely, and the number that must be started.
// The two differ if the deepest hook is on attention, whose weights need only queries and keys.
func (h *Hooks) depth(config *Config) (complete, started int) {
	if h.needHead() {
		return config.Layers, config.Layers
	}
	for _, hook := range h.Hidden {
		for _, layer := range hook.Layers {
			complete = max(complete, layer)
		}
	}
	for _, layer := range h.Attention.Layers {
		complete, started = max(complete, layer), max(started, layer+1)
	}
	return complete, max(complete, started)
}

// checkTokens rejects a text that the model cannot read, or cannot extend by more tokens.
func (c *Config) checkTokens(tokens []int32, more int) error {
	switch {
	case len(tokens) == 0:
		return errors.New("there are no tokens")
	case len(tokens) > c.Positions:
		return fmt.Errorf("%d tokens exceed the model's limit of %d", len(tokens), c.Positions)
	case more > c.Positions-len(tokens):
		return fmt.Errorf("%d tokens and %d new ones exceed the model's limit of %d", len(tokens), more, c.Positions)
	case more > 0 && more > c.rope.shortPositions-len(tokens):
		// At that length LongRoPE changes the frequencies of all positions, which voids the KV cache.
		return fmt.Errorf("%d tokens and %d new ones exceed the %d up to which a LongRoPE model can generate", len(tokens), more, c.rope.shortPositions)
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= c.Vocabulary {
			return fmt.Errorf("token %d is outside the model's vocabulary of %d", token, c.Vocabulary)
		}
	}
	return nil
}

// addNaNChecks appends a Mean hook for each Max hook. A maximum can skip over a NaN, so it would
// hide an overflow from [Capture.finite]. A mean cannot.
func (h *Hooks) addNaNChecks() {
	for _, hook := range h.Hidden {
		if hook.Pool == Max && len(hook.Layers) > 0 {
			h.Hidden = append(slices.Clip(h.Hidden), HiddenHook{[]int{slices.Max(hook.Layers)}, Mean})
		}
	}
}

// finite reports whether a capture is free of NaN and infinities. Layers only add to the residual
// stream, so such a value never goes away, and it is enough to check each hook's deepest layer.
func (c *Capture) finite(hooks *Hooks) bool {
	for h, hook := range hooks.Hidden {
		if len(hook.Layers) > 0 && !finite(c.Hidden[h][slices.Index(hook.Layers, slices.Max(hook.Layers))]) {
			return false
		}
	}
	for _, a := range c.Attention {
		if !finite(a.Entropy) || !finite(a.Mass) || !finite(a.Weights) {
			return false
		}
	}
	return finite(c.LogProbs) && finite(c.TokenEntropy) && finite(c.Logits)
}

func finite(values []float32) bool {
	const exponent = 0x7f800000
	for _, value := range values {
		if math.Float32bits(value)&exponent == exponent {
			return false
		}
	}
	return true
}
