package transformer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// maxSamples bounds the samples of one call, over all its prompts.
const maxSamples = 1 << 24

// Generation says how to continue prompts.
type Generation struct {
	MaxTokens int // in each sample; at least 1
	Samples   int // of each prompt; 0 means 1
	// Sampling's zero value is greedy, and a TopP of 0 means 1. Nothing is inherited from the checkpoint.
	Sampling tensor.Sampling
	// Seed, with a prompt's tokens and a sample's number, fixes that sample's draws.
	Seed uint64

	Stop       []int32 // tokens that end a sample, besides Config.StopTokens
	IgnoreStop bool    // every sample runs to MaxTokens; for timing

	// Hooks look at each sample as the focus of a row that begins with its prompt; an empty sample's
	// focus is the prompt's last token. Hidden states pooled by Last are caught while generating. Any
	// other hook costs a second pass. Hooks.Progress is told how many samples are drawn.
	Hooks Hooks
	// OnToken, if set, receives each token as it is drawn. Its error ends the call.
	OnToken func(prompt, sample int, token int32) error
}

// Sample is one continuation of a prompt.
type Sample struct {
	Tokens  []int32 // without the stop token
	Stopped bool    // by a stop token, not by MaxTokens
	Capture
}

// Generate returns the samples of each prompt. Any failure returns none; one that belongs to a
// prompt is a [*RowError].
func (m *Model) Generate(ctx context.Context, prompts [][]int32, settings Generation) ([][]Sample, error) {
	settings.Samples = cmp.Or(settings.Samples, 1)
	settings.Sampling.TopP = cmp.Or(settings.Sampling.TopP, 1)
	if err := settings.check(&m.Config, prompts); err != nil || len(prompts) == 0 {
		return nil, err
	}
	if err := m.loadHead(ctx); err != nil {
		return nil, err
	}
	hooks := settings.Hooks
	live := !hooks.needHead() && len(hooks.Attention.Blocks) == 0 &&
		!slices.ContainsFunc(hooks.Hidden, func(hook HiddenHook) bool { return hook.Pool != Last })
	if !live {
		settings.Hooks.Hidden = nil
	}
	samples, err := m.draw(ctx, prompts, &settings)
	if err == nil && !live {
		hooks.Progress = nil
		err = m.replay(ctx, prompts, samples, hooks)
	}
	if err != nil {
		return nil, err
	}
	return samples, nil
}

func (g *Generation) check(config *Config, prompts [][]int32) error {
	switch s := g.Sampling; {
	case g.MaxTokens < 1:
		return fmt.Errorf("the number of new tokens must be at least 1, not %d", g.MaxTokens)
	case g.Samples < 1 || g.Samples > maxSamples/max(len(prompts), 1):
		return fmt.Errorf("%d samples of %d prompts: one call draws from 1 to %d in all", g.Samples, len(prompts), maxSamples)
	case !(s.Temperature >= 0 && s.Temperature <= math.MaxFloat32):
		return fmt.Errorf("the temperature must be 0 or more, not %g", s.Temperature)
	case !(s.TopP > 0 && s.TopP <= 1):
		return fmt.Errorf("top-p must be above 0 and at most 1, not %g", s.TopP)
	case s.TopK < 0:
		return fmt.Errorf("top-k must be 0 or more, not %d", s.TopK)
	}
	for i, prompt := range prompts {
		if err := config.checkTokens(prompt, g.MaxTokens); err != nil {
			return &RowError{i, err}
		}
	}
	return g.Hooks.check(config)
}

// replay reads finished samples again, for hooks that need more than their last step.
func (m *Model) replay(ctx context.Context, prompts [][]int32, samples [][]Sample, hooks Hooks) error {
	var rows []Row
	for i, prompt := range prompts {
		for _, sample := range samples[i] {
			tokens := slices.Concat(prompt, sample.Tokens)
			rows = append(rows, Row{Tokens: tokens, Start: min(len(prompt), len(tokens)-1)})
		}
	}
	each := len(samples[0])
	captures, err := m.Forward(ctx, rows, hooks)
	if rowErr, ok := errors.AsType[*RowError](err); ok {
		rowErr.Row /= each
	}
	for i, capture := range captures {
		samples[i/each][i%each].Capture = capture
	}
	return err
}
