package tokenizer

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"
)

const (
	cacheSlotBits   = 15 // 1 MB
	cachedWordBytes = 15
	cachedTokens    = 3
)

// A wordCache remembers the tokens of recent short words. It is direct-mapped: a word replaces whichever word
// had its slot. A hit costs one cache line, where merging a word reads dozens from much larger tables.
type wordCache struct {
	slots [1 << cacheSlotBits]cachedWord
	inUse sync.Mutex // A call that finds the cache in use does without it.
}

// A wordKey is a word's bytes, then zeros, and last its length.
type wordKey struct{ low, high uint64 }

type cachedWord struct {
	key   wordKey
	ids   [cachedTokens]int32
	ends  [cachedTokens]uint8 // where each token ends in the word, and the next one starts
	count uint8
}

// keyOf returns the key of the first size bytes of text. It masks two loads, because a branch on the size would
// often be mispredicted.
func keyOf(text string, size int) wordKey {
	if len(text) < 16 {
		var padded [16]byte
		copy(padded[:], text)
		return maskedKey(padded[:], size)
	}
	return maskedKey([]byte(text[:16]), size)
}

func maskedKey(text []byte, size int) wordKey {
	low := binary.LittleEndian.Uint64(text) & (1<<uint(8*size) - 1)
	high := binary.LittleEndian.Uint64(text[8:]) & (1<<uint(8*max(size-8, 0)) - 1)
	return wordKey{low, high | uint64(size)<<56}
}

// encodeWord appends the tokens of one word of text, with their offsets in text.
func (e *encoder) encodeWord(text string, word Span) {
	if e.cache == nil || word.End-word.Start > cachedWordBytes {
		e.model.encode(e, text[word.Start:word.End], word.Start)
		return
	}
	key, first := keyOf(text[word.Start:], word.End-word.Start), len(e.ids)
	high, low := bits.Mul64(key.low^0xa0761d6478bd642f, key.high^0xe7037ed1a0b428db)
	slot := &e.cache.slots[(high^low)>>(64-cacheSlotBits)]
	if slot.key != key {
		e.model.encode(e, text[word.Start:word.End], word.Start)
		slot.store(key, e.ids[first:], e.offsets[first:], word.Start)
		return
	}
	// Writing every entry of the slot and then dropping the unused ones also avoids a branch.
	ids, offsets := slices.Grow(e.ids, cachedTokens), slices.Grow(e.offsets, cachedTokens)
	*(*[cachedTokens]int32)(ids[first : first+cachedTokens]) = slot.ids
	a, b, c := word.Start+int(slot.ends[0]), word.Start+int(slot.ends[1]), word.Start+int(slot.ends[2])
	*(*[cachedTokens]Span)(offsets[first : first+cachedTokens]) = [...]Span{{word.Start, a}, {a, b}, {b, c}}
	e.ids, e.offsets = ids[:first+int(slot.count)], offsets[:first+int(slot.count)]
}

// store fills the slot, unless the word has too many tokens or they leave a gap.
func (slot *cachedWord) store(key wordKey, ids []int32, offsets []Span, start int) {
	if len(ids) > cachedTokens {
		return
	}
	word, end := cachedWord{key: key, count: uint8(len(ids))}, start
	for i, offset := range offsets {
		if offset.Start != end {
			return
		}
		end = offset.End
		word.ids[i], word.ends[i] = ids[i], uint8(end-start)
	}
	*slot = word
}
