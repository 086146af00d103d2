package transformer

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/midlayer/midlayer/tensor"
)

// job is a request that a Batcher has accepted.
type job struct {
	Request
	ctx       context.Context
	key       uint64
	positions int // that a sample may fill in the cache
}

// stream is the samples of a request that have drawn the same tokens so far. They share a row of
// each step, and part when their draws differ.
type stream struct {
	*job
	samples []int
	tokens  []int32 // the prompt, then what was drawn
	closing bool    // nothing more is drawn; the last token is fed only for its state

	path     []tensor.Span // holds the slots of the first reserved positions
	reserved int
	filled   int  // positions in the cache, counting the current step's
	borrowed bool // some of them were computed for another stream
	alone    bool // it may not borrow

	pooled [][]float32 // for each of the batcher's taps, the states so far
	scores Capture     // LogProbs and TokenEntropy so far
}

// drawn is the number of tokens after the prompt.
func (t *stream) drawn() int { return len(t.tokens) - len(t.Prompt) }

// drawKey returns the random key of a sample's next token.
func (t *stream) drawKey(sample int) uint64 {
	return mix(mix(t.key+uint64(sample)) + uint64(t.drawn()))
}

// fork returns a stream with the same past for some of the samples. It holds no slots.
func (t *stream) fork(samples []int) *stream {
	other := *t
	other.samples, other.path, other.reserved, other.filled = samples, nil, 0, 0
	other.tokens, other.scores = slices.Clip(t.tokens), t.copyScores()
	other.pooled = make([][]float32, len(t.pooled))
	for i, states := range t.pooled {
		other.pooled[i] = slices.Clone(states)
	}
	return &other
}

func (t *stream) copyScores() Capture {
	return Capture{LogProbs: slices.Clone(t.scores.LogProbs), TokenEntropy: slices.Clone(t.scores.TokenEntropy)}
}

// fail ends all of the stream's samples.
func (t *stream) fail(err error) {
	for _, sample := range t.samples {
		t.OnEnd(sample, Sample{}, err)
	}
}

// promptKey depends on a prompt's tokens, not its place, so batching and resuming move no draw.
func promptKey(seed uint64, tokens []int32) uint64 {
	text := binary.LittleEndian.AppendUint64(make([]byte, 0, 8+4*len(tokens)), seed)
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, uint32(token))
	}
	hash := fnv.New64a()
	hash.Write(text)
	return mix(hash.Sum64())
}

// mix is a bijection with the constants of SplitMix64's finalizer.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
