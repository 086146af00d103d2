package detect

import (
	"context"

	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer/encoder"
)

// SentenceEncoder names the paper's sentence encoder on the Hub.
const SentenceEncoder = "sentence-transformers/all-MiniLM-L6-v2"

// randomEncoderVocabulary is that of "random:minilm".
const randomEncoderVocabulary = 30522

// sentences embeds texts for semantic consistency.
type sentences struct {
	identity
	loaded    *encoder.Encoder
	tokenizer *tokenizer.Tokenizer
}

func (r *run) loadSentences(ctx context.Context) (*sentences, error) {
	defer r.time("loading")()
	var s sentences
	var err error
	if s.tokenizer, err = tokenizer.Load(r.Encoder.Tokenizer); err != nil {
		return nil, err
	}
	if s.input, err = r.Encoder.identify(ctx, EncoderInput); err != nil {
		return nil, err
	}
	s.key = s.input.key(r.device)
	s.loaded, err = encoder.Load(ctx, r.Backend, r.Encoder.Folder)
	return &s, err
}

func (s *sentences) embed(ctx context.Context, texts []string) ([][]float32, error) {
	ids := make([][]int32, len(texts))
	for i, text := range texts {
		ids[i] = s.tokenizer.Encode(text).IDs
		if s.loaded.Random { // with a borrowed tokenizer, which may add no closing token
			ids[i] = append(ids[i], 0)
			fold(ids[i], randomEncoderVocabulary)
		}
	}
	return s.loaded.Embed(ctx, ids)
}
