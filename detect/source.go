package detect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer"
)

// Source says where a model is and how to load it.
type Source struct {
	Name      string // in results
	Folder    string // or "random:SHAPE"
	Commit    string // on the Hub, if it came from there
	Tokenizer string // its folder
	Quantize  bool   // to NF4
}

// Random reports whether the weights are invented.
func (s Source) Random() bool { return transformer.IsRandom(s.Folder) }

// Load puts the model on a device. progress may be nil.
func (s Source) Load(ctx context.Context, backend tensor.Backend, progress Progress) (*transformer.Model, error) {
	options := transformer.Options{Quantize: s.Quantize}
	if progress != nil {
		task := "loading " + s.Name
		progress(task, 0, 0, "")
		options.Progress = func(done, total int64) { progress(task, done/1e6, total/1e6, "million weights") }
	}
	return transformer.Load(ctx, backend, s.Folder, options)
}

// loadHashed loads the model while it hashes its files.
func (s Source) loadHashed(ctx context.Context, backend tensor.Backend, progress Progress) (*transformer.Model, Input, error) {
	var hashing sync.WaitGroup
	var input Input
	var hashErr error
	hashing.Go(func() { input, hashErr = s.identify(ctx, ModelInput) })
	loaded, err := s.Load(ctx, backend, progress)
	if hashing.Wait(); err != nil {
		return nil, input, err
	}
	if hashErr != nil {
		loaded.Close()
		return nil, input, hashErr
	}
	input.Quant = quantName(loaded.Config)
	return loaded, input, nil
}

// Text turns rows into one model's tokens. Opening it reads no weights.
type Text struct {
	Config    transformer.Config
	Tokenizer *tokenizer.Tokenizer
}

// Text reads the model's configuration and tokenizer.
func (s Source) Text() (Text, error) {
	config, err := transformer.ReadConfig(s.Folder)
	if err != nil {
		return Text{}, err
	}
	tokens, err := tokenizer.Load(s.Tokenizer)
	return Text{config, tokens}, err
}

// Encoded is a row as the model reads it, up to the end of its answer.
type Encoded struct {
	transformer.Row
	Answer  string
	Offsets []tokenizer.Span // of the answer's tokens, in bytes of Answer
}

// Encode tokenizes a row. One that is too long for the model is an error.
func (t Text) Encode(row dataset.Row) (e Encoded, err error) {
	var encoded tokenizer.Row
	switch {
	case row.IsUnanswered():
		err = errors.New("the row has gold answers, but no answer to read")
	case row.Form() == dataset.Statement:
		encoded, err = t.Tokenizer.EncodeStatement(row.Answer)
	case row.Form() == dataset.Chat:
		encoded, err = t.Tokenizer.EncodeChatAnswer(row.Messages, row.Answer)
	default:
		encoded, err = t.Tokenizer.EncodeAnswer(row.Prompt, row.Answer)
	}
	if err != nil {
		return e, err
	}
	e.Start, e.Answer, e.Offsets = encoded.Answer.Start, row.Answer, encoded.Offsets
	e.Tokens, err = t.fit(encoded.IDs[:encoded.Answer.End], 0)
	return e, err
}

// Rows encodes a set.
func (t Text) Rows(set dataset.Set) ([]transformer.Row, error) {
	rows := make([]transformer.Row, len(set.Rows))
	for i, row := range set.Rows {
		encoded, err := t.Encode(row)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", set.Where(i), err)
		}
		rows[i] = encoded.Row
	}
	return rows, nil
}

// Prompt encodes what comes before a row's answer, and checks that room is left for new tokens.
func (t Text) Prompt(row dataset.Row, room int) ([]int32, error) {
	if len(row.Messages) == 0 {
		return t.fit(t.Tokenizer.EncodePrompt(row.Prompt), room)
	}
	ids, err := t.Tokenizer.EncodeChat(row.Messages)
	if err != nil {
		return nil, err
	}
	return t.fit(ids, room)
}

func (t Text) fit(ids []int32, room int) ([]int32, error) {
	if limit := t.Config.Positions; len(ids) > limit-room {
		if room > 0 {
			return nil, fmt.Errorf("%d tokens and %d new ones exceed the model's limit of %d", len(ids), room, limit)
		}
		return nil, fmt.Errorf("%d tokens exceed the model's limit of %d", len(ids), limit)
	}
	if t.Config.Random {
		fold(ids, t.Config.Vocabulary)
	}
	return ids, nil
}

// fold lets a random model read any tokenizer's ids.
func fold(ids []int32, vocabulary int) {
	for i := range ids {
		ids[i] %= int32(vocabulary)
	}
}

// Generation returns settings with the model's stop tokens. A random model never stops early, so
// its timings do not depend on luck.
func (t Text) Generation(settings transformer.Generation) transformer.Generation {
	if id, ok := t.Tokenizer.EOS(); ok && !t.Config.Random {
		settings.Stop = append(slices.Clone(settings.Stop), id)
	}
	settings.IgnoreStop = t.Config.Random
	return settings
}

// locate rewrites the failure of the i-th of some rows to name that row's place in its file.
func locate(err error, set dataset.Set, row func(i int) int) error {
	if failure, ok := errors.AsType[*transformer.RowError](err); ok {
		return fmt.Errorf("%s: %w", set.Where(row(failure.Row)), failure.Err)
	}
	return err
}
