package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestScannersEqualTheirPatterns(t *testing.T) {
	loadUnicode()
	for expression, scan := range scanners {
		find, random := must(findRegexp(expression)), rand.New(rand.NewPCG(9, 10))
		for range 10_000 {
			// regexp2 knows only the characters that this Go release does.
			text := strings.Map(func(r rune) rune {
				if letter.has(r) != unicode.IsLetter(r) || number.has(r) != unicode.IsNumber(r) {
					return -1
				}
				return r
			}, randomText(random, nil))
			if got, want := scan(nil, text), find(nil, text); !slices.Equal(got, want) {
				t.Fatalf("%s on %+q: got %v, want %v", expression, text, got, want)
			}
		}
	}
}

// mergeByDefinition is BPE as it is defined: it merges the pair of lowest rank until none is left.
func mergeByDefinition(ranks map[[2]int32]int, merged, ids []int32) []int32 {
	for {
		at, best := -1, len(merged)
		for i := range len(ids) - 1 {
			if rank, ok := ranks[[2]int32{ids[i], ids[i+1]}]; ok && rank < best {
				at, best = i, rank
			}
		}
		if at < 0 {
			return ids
		}
		ids = slices.Replace(ids, at, at+2, merged[best])
	}
}

func TestMergingFollowsRanksInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	var m merger
	for range 300 {
		// Shuffled ranks let a merge create a pair of lower rank than its own.
		var merges [][3]int32
		for id := int32(3); id < 40; id++ {
			merges = append(merges, [3]int32{random.Int32N(min(id, 9)), random.Int32N(min(id, 9)), id})
		}
		random.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
		table, ranks := newMergeTable(len(merges)), map[[2]int32]int{}
		for rank, merge := range merges {
			table.add(merge[0], merge[1], merge[2])
			ranks[[2]int32{merge[0], merge[1]}] = rank
		}
		var ids, got []int32
		var symbols []symbol
		for range 1 + random.IntN(4*shortWord) {
			ids = append(ids, random.Int32N(3))
			symbols = append(symbols, symbol{id: ids[len(ids)-1], size: 1})
		}
		for _, s := range m.merge(&table, symbols) {
			got = append(got, s.id)
		}
		if want := mergeByDefinition(ranks, table.merged, ids); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

var fixtures = []string{"bytelevel", "sentencepiece", "wordpiece"}

func fixture(name string) *Tokenizer { return must(Load("testdata/" + name)) }

// Quadratic work on these would outlast the test's time limit.
func TestMegabyteWords(t *testing.T) {
	for _, v := range variants() {
		if !slices.Contains([]string{"Llama 3 pattern", "NFC", "byte-level added tokens", "byte fallback", "WordPiece"}, v.name) {
			continue
		}
		k := must(Load(patched(t, v.fixture, v.patch)))
		for _, unit := range []string{"a", " ", "\u0316\u0301"} {
			text := "x" + strings.Repeat(unit, 1<<20/len(unit))
			want := text
			if v.name == "WordPiece" { // too long a word is unknown; spaces and accents are dropped
				want = map[string]string{"a": "[UNK]", " ": "x", "\u0316\u0301": "x"}[unit]
			}
			got := k.DecodeWithSpecials(k.EncodeBare(text).IDs)
			if len(got) != len(want) || v.name != "NFC" && got != want {
				t.Errorf("%s: a run of %+q came back as %d bytes, want %d", v.name, unit, len(got), len(want))
			}
		}
	}
}

func TestInvalidUTF8KeepsOffsetsInRange(t *testing.T) {
	for _, v := range variants() {
		k, random := must(Load(patched(t, v.fixture, v.patch))), rand.New(rand.NewPCG(13, 14))
		for _, text := range randomTexts(k, 200) {
			broken := []byte(text + "a")
			for range 3 {
				broken[random.IntN(len(broken))] = byte(0x80 + random.IntN(0x80))
			}
			for _, offset := range k.Encode(string(broken)).Offsets {
				if offset.Start < 0 || offset.End < offset.Start || offset.End > len(broken) {
					t.Fatalf("%s: %+q has the offset %v", v.name, broken, offset)
				}
			}
		}
	}
}

func TestStreamGivesWholeCharactersAtOnce(t *testing.T) {
	for _, name := range fixtures[:2] {
		k, random := fixture(name), rand.New(rand.NewPCG(15, 16))
		for range 2000 {
			text := "x" + strings.ReplaceAll(randomText(random, nil), metaspace, " ")
			encoding, stream, got := k.EncodeBare(text), k.NewStream(), ""
			for i, id := range encoding.IDs {
				next := stream.Next(id)
				got += next
				endsCharacter := i+1 == len(encoding.IDs) || encoding.Offsets[i+1].Start >= encoding.Offsets[i].End
				if !utf8.ValidString(next) || endsCharacter && got != text[:encoding.Offsets[i].End] {
					t.Fatalf("%s: %+q after token %d of %+q", name, got, i, text)
				}
			}
			if rest := stream.Flush(); rest != "" || got != text {
				t.Fatalf("%s: got %+q and %+q, want %+q", name, got, rest, text)
			}
		}
	}
}

func TestDecodeKeepsWhatPrecedesABrokenCharacter(t *testing.T) {
	for name, want := range map[string]string{"bytelevel": "a\n\ufffd", "sentencepiece": "a\n\ufffd\ufffd\ufffd"} {
		k := fixture(name)
		ids := k.EncodeBare("a\n😀").IDs
		if got := k.Decode(append(ids[:len(ids)-1], -1, int32(k.Size()))); got != want {
			t.Errorf("%s: got %+q, want %+q", name, got, want)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	for _, name := range fixtures {
		alone, shared := loadEcho(patched(t, name, `{}`)), loadEcho(patched(t, name, `{}`))
		texts := randomTexts(alone, 200)
		var want []string
		for _, text := range texts {
			want = append(want, observe(alone, text).String())
		}
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for i, text := range texts {
					if got := observe(shared, text).String(); got != want[i] {
						t.Errorf("%s: %+q: got %s, want %s", name, text, got, want[i])
					}
				}
			})
		}
		group.Wait()
	}
}

// The texts have more distinct words than the cache has slots, and words that differ only in a last zero byte
// or past the longest cached length.
func TestTheWordCacheChangesNothing(t *testing.T) {
	k, random := must(Load(sharedFolder(t, "SmolLM2-135M-Instruct"))), rand.New(rand.NewPCG(3, 4))
	cached, plain := &encoder{Tokenizer: k, cache: new(wordCache)}, &encoder{Tokenizer: k}
	parts := []string{"a", "the", " ", "é", "\x00", "\x04", "7", "internationally", "ing"}
	for range 4 << cacheSlotBits {
		var word string
		for range 1 + random.IntN(7) {
			word += parts[random.IntN(len(parts))]
		}
		cached.ids, cached.offsets, plain.ids, plain.offsets = nil, nil, nil, nil
		cached.encodeWord("--"+word+parts[random.IntN(len(parts))], Span{2, 2 + len(word)})
		k.model.encode(plain, word, 2)
		if !slices.Equal(cached.ids, plain.ids) || !slices.Equal(cached.offsets, plain.offsets) {
			t.Fatalf("%q gives %v at %v, want %v at %v", word, cached.ids, cached.offsets, plain.ids, plain.offsets)
		}
	}
}
