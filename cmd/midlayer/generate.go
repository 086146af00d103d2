package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/lm"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer"
)

var generateCommand = command{
	name:    "generate",
	summary: "continue a prompt, streaming the text",
	example: `-chat -prompt "What is the capital of Peru?" -temperature 0`,
	define: func(flags *flag.FlagSet) action {
		shared := addModelFlags(flags)
		*shared.precision = string(tensor.Int8)
		setDefaultText(flags, "precision", *shared.precision)
		name := flags.String("model", defaultModel, modelUsage)
		prompt := flags.String("prompt", "", "the `text` to continue")
		chat := flags.Bool("chat", false, "send the prompt as a user's turn through the chat template")
		decoding := addDecodingFlags(flags)
		topK := count(flags, "top-k", "sample from the `K` likeliest tokens (default all)")
		topP := flags.Float64("top-p", 0.95, "sample from the likeliest tokens that hold this `share` of the probability")
		temperature := flags.Float64("temperature", 0.7, "0 is greedy")
		seed := flags.Uint64("seed", defaultSeed, "fixes the sampling")
		return func(ctx context.Context, console *console) error {
			switch {
			case *prompt == "":
				return usagef("generate needs -prompt")
			case !(*temperature >= 0 && *temperature <= math.MaxFloat32):
				return usagef("-temperature must be 0 or more")
			case !(*topP > 0 && *topP <= 1):
				return usagef("-top-p must be above 0 and at most 1")
			}
			row := dataset.Row{Prompt: *prompt}
			if *chat || decoding().Think {
				row = dataset.Row{Messages: []dataset.Message{{Role: "user", Content: *prompt}}}
			}
			settings := transformer.Generation{
				MaxTokens: decoding().Limit(), Seed: *seed,
				Sampling: tensor.Sampling{Temperature: float32(*temperature), TopK: *topK, TopP: float32(*topP)},
			}
			var ids []int32
			var stream *tokenizer.Stream
			return shared.withModel(ctx, console, *name, func(tokens *lm.Tokenizer) (err error) {
				tokens.Tokenizer = tokens.WithThinking(decoding().Think)
				settings, stream = tokens.WithStopTokens(settings), tokens.NewStream()
				ids, err = tokens.Prompt(row, settings.MaxTokens)
				return err
			}, func(model *lm.Model) error {
				settings.OnToken = func(_, _ int, token int32) error {
					_, err := fmt.Fprint(console.out, stream.Next(token))
					return err
				}
				_, err := model.Generate(ctx, [][]int32{ids}, settings)
				_, printErr := fmt.Fprintln(console.out, stream.Flush())
				return cmp.Or(err, printErr)
			})
		}
	},
}
