package detect

import (
	"context"

	"github.com/midlayer/midlayer/detect/internal/journal"
	"github.com/midlayer/midlayer/tokenizer"
	"github.com/midlayer/midlayer/transformer/encoder"
)

// SentenceEncoder names the paper's sentence encoder on the Hub.
const SentenceEncoder = "sentence-transformers/all-MiniLM-L6-v2"

// randomEncoderVocabulary is that of "random:minilm".
const randomEncoderVocabulary = 30522

// sentences embeds texts for semantic consistency.
type sentences struct {
	key       journal.Key
	encoder   *encoder.Encoder
	tokenizer *tokenizer.Tokenizer
}

func (r *run) loadSentences(ctx context.Context) (*sentences, error) {
	defer r.time("loading")()
	var s sentences
	var err error
	if s.tokenizer, err = tokenizer.Load(r.Encoder.Tokenizer); err != nil {
		return nil, err
	}
	if s.key, err = r.identify(ctx, r.Encoder); err != nil {
		return nil, err
	}
	s.encoder, err = encoder.Load(ctx, r.Backend, r.Encoder.Folder)
	return &s, err
}

func (s *sentences) embed(ctx context.Context, texts []string) ([][]float32, error) {
	ids := make([][]int32, len(texts))
	for i, text := range texts {
		ids[i] = s.tokenizer.Encode(text).IDs
		if s.encoder.Random { // with a borrowed tokenizer, which may add no closing token
			ids[i] = append(ids[i], 0)
			fold(ids[i], randomEncoderVocabulary)
		}
	}
	return s.encoder.Embed(ctx, ids)
}
