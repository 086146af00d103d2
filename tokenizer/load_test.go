package tokenizer

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
)

func TestUnimplementedComponentsAreRefusedByName(t *testing.T) {
	for _, test := range []struct{ fixture, patch, name string }{
		{"sentencepiece", `{"model": {"type": "Unigram", "vocab": [["a", -1.5]]}}`, "Unigram"},
		{"sentencepiece", `{"model": {"type": "WordLevel", "vocab": {"a": 0}}}`, "WordLevel"},
		{"sentencepiece", `{"model": {"dropout": 0.1}}`, "dropout"},
		{"sentencepiece", `{"model": {"end_of_word_suffix": "</w>"}}`, "end_of_word_suffix"},
		{"sentencepiece", `{"model": {"continuing_subword_prefix": "##"}}`, "continuing_subword_prefix"},
		{"sentencepiece", `{"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}}`, "Precompiled"},
		{"sentencepiece", `{"pre_tokenizer": {"type": "UnicodeScripts"}}`, "UnicodeScripts"},
		{"sentencepiece", `{"pre_tokenizer": {"prepend_scheme": "sometimes"}}`, "sometimes"},
		{"sentencepiece", `{"post_processor": {"type": "Novel"}}`, "Novel"},
		{"sentencepiece", `{"decoder": {"type": "CTC"}}`, "CTC"},
		{"sentencepiece", `{"decoder": {"type": "Strip", "content": " ", "start": 0, "stop": 1}}`, "Strip"},
		{"bytelevel", `{"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}}`, "Digits"},
		{"bytelevel", splitPatch("a", "Sideways", false), "Sideways"},
		{"bytelevel", splitPatch("[a-z&&[^b]]", "Isolated", false), "&&"},
	} {
		_, err := Load(patched(t, test.fixture, test.patch))
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), test.name) {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}

func TestBrokenFilesNameTheFault(t *testing.T) {
	replaced := func(name, content string) string { return write(patched(t, "bytelevel", `{}`), name, content) }
	for want, dir := range map[string]string{
		"tokenizer.json: no such file":          t.TempDir(),
		"Git LFS pointer":                       replaced("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n"),
		"tokenizer.json: the JSON ends":         replaced("tokenizer.json", ""),
		`line 2: want '{', found "<html>"`:      replaced("tokenizer.json", "\n<html>"),
		"tokenizer.json: the file has no model": replaced("tokenizer.json", "{}"),
		"tokenizer_config.json: unexpected":     replaced("tokenizer_config.json", "{"),
		"want a token id":                       patched(t, "bytelevel", `{"model": {"vocab": {"a": -1}}}`),
		`"a" has id 4000000000`:                 patched(t, "bytelevel", `{"model": {"vocab": {"a": 4000000000}}}`),
		"shares id 0":                           patched(t, "bytelevel", `{"model": {"vocab": {"a": 0}}}`),
		"no vocabulary":                         patched(t, "bytelevel", `{"model": {"vocab": null}}`),
		`merge 1, of "q" and "z"`:               patched(t, "bytelevel", `{"model": {"merges": ["q z"]}}`),
		`unknown token "?!"`:                    patched(t, "wordpiece", `{"model": {"unk_token": "?!"}}`),
		"adds id 9999":                          patched(t, "wordpiece", `{"post_processor": {"cls": ["[CLS]", 9999]}}`),
		`does not define its token "<s>"`:       patched(t, "sentencepiece", `{"post_processor": {"special_tokens": null}}`),
		`pattern "("`:                           patched(t, "bytelevel", splitPatch("(", "Isolated", false)),
		"both the pre-tokenizer and the dec":    patched(t, "bytelevel", `{"decoder": null}`),
	} {
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	text := strings.TrimSpace(string(must(os.ReadFile("testdata/bytelevel/tokenizer.json"))))
	for size := range len(text) {
		if _, err := parseFile(text[:size]); err == nil {
			t.Fatalf("the first %d bytes were accepted", size)
		}
	}
}

func TestSpellingsOfOneFile(t *testing.T) {
	text := string(must(os.ReadFile("testdata/bytelevel/tokenizer.json")))
	var file struct{ Model struct{ Merges [][2]string } }
	check(json.Unmarshal([]byte(text), &file))
	lines := []string{"#version: 0.2"}
	for _, pair := range file.Model.Merges {
		lines = append(lines, pair[0]+" "+pair[1])
	}
	k := fixture("bytelevel")
	for name, dir := range map[string]string{
		"merges as strings": patched(t, "bytelevel", `{"model": {"merges": `+string(must(json.Marshal(lines)))+`}}`),
		"no model type":     write(t.TempDir(), "tokenizer.json", strings.Replace(text, `"type": "BPE",`, "", 1)),
		"escapes":           write(t.TempDir(), "tokenizer.json", strings.ReplaceAll(text, "Ġ", `\u0120`)),
		"saved on Windows":  write(t.TempDir(), "tokenizer.json", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")),
	} {
		other := must(Load(dir))
		for _, sample := range randomTexts(k, 200) {
			if got, want := other.Encode(sample), k.Encode(sample); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: %+q: got %v, want %v", name, sample, got, want)
			}
		}
	}
}

func TestConfigAddsTokens(t *testing.T) {
	size := int32(fixture("bytelevel").Size())
	k := must(Load(write(patched(t, "bytelevel", `{}`), "tokenizer_config.json", `{"eos_token": "<b>", "added_tokens_decoder": {
		"1000": {"content": "<b>", "special": true}, "999": {"content": "<a>"}, "5": {"content": "<|end|>", "special": true}}}`)))
	if got := k.EncodeBare("<a><b>").IDs; !reflect.DeepEqual(got, []int32{size, size + 1}) {
		t.Errorf("got %v, want the two ids from %d", got, size)
	}
	if eos, ok := k.EOS(); !ok || eos != size+1 {
		t.Errorf("EOS is %d, %t", eos, ok)
	}
	if id, ok := k.ID("Ġthe"); !ok || k.Decode([]int32{id}) != " the" {
		t.Errorf("Ġthe is %d, %t", id, ok)
	}
	if _, ok := fixture("wordpiece").EOS(); ok {
		t.Error("found an EOS that no file names")
	}
}
