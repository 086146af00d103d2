// Package tokenizer turns text into a model's token ids and back. [Load] reads the tokenizer.json
// and the chat template in a model's folder. It implements byte-level BPE, SentencePiece-style BPE
// with byte fallback, and WordPiece, and refuses any other component by name.
//
// There are three groups of methods:
//
//   - [Tokenizer.Encode] and [Tokenizer.Decode] give the ids, offsets and text of Hugging Face's
//     tokenizers library. Offsets count bytes, and nothing is truncated or padded.
//   - [Tokenizer.EncodeChat] and [Tokenizer.EncodePrompt] make a prompt to generate from.
//     [Tokenizer.DecodeReply] then separates the reply's reasoning from its final answer.
//   - [Tokenizer.EncodeChatAnswer], [Tokenizer.EncodeAnswer] and [Tokenizer.EncodeStatement] make a
//     [Row]: the tokens of a finished text, and the range of them that is the answer.
//
// Only Encode and EncodeBare turn text such as "<|im_end|>" into a special token. The other methods
// take users' text, and keep it as text.
package tokenizer

import "sync"

// A Tokenizer is one model's vocabulary, rules and chat template. It is safe
// for concurrent use.
type Tokenizer struct {
	vocabulary    *vocabulary
	added         *addedTokens
	normalizer    normalizer
	stages        []stage // the pre-tokenizer
	model         model
	postProcessor postProcessor
	decoder       decoder
	chat          chatFormat
	eos           string
	encoders      *sync.Pool // of *encoder; copies of a Tokenizer share it
	recentWords   *wordCache // copies share it too
}

// A Span is the half-open range [Start, End).
type Span struct{ Start, End int }

// An Encoding is a text's tokens.
type Encoding struct {
	IDs []int32
	// Offsets holds the bytes of the text that each token came from. If a character is split
	// between tokens, each covers all of it. Tokens that are not from the text, such as BOS, have {0, 0}.
	Offsets []Span
}

// Encode tokenizes text and adds the special tokens that the model puts around
// every input, such as BOS, or [CLS] and [SEP].
func (t *Tokenizer) Encode(text string) Encoding {
	return t.trimOffsets(t.encode(trusted(text), t.postProcessor.before, t.postProcessor.after), text)
}

// EncodeBare tokenizes text and adds nothing.
func (t *Tokenizer) EncodeBare(text string) Encoding {
	return t.trimOffsets(t.encode(trusted(text), nil, nil), text)
}

// EncodeLiteral is [Tokenizer.EncodeBare] for users' text. It encodes the name of a special token,
// such as "<|im_end|>", as ordinary text.
func (t *Tokenizer) EncodeLiteral(text string) Encoding {
	return t.trimOffsets(t.encode(input{text: text}, nil, nil), text)
}

// Size returns one more than the largest id. A model's embedding may be padded beyond it.
func (t *Tokenizer) Size() int { return t.added.size }

// ID returns the id of a token, given as tokenizer.json writes it.
func (t *Tokenizer) ID(token string) (id int32, ok bool) {
	id, ok = t.added.ids[token]
	if ok {
		return id, true
	}
	id = t.vocabulary.find(token)
	return id, id != noToken
}

// EOS returns the id of the eos_token in tokenizer_config.json, if it names one.
func (t *Tokenizer) EOS() (id int32, ok bool) { return t.ID(t.eos) }
