package tokenizer

import (
	"strings"
	"testing"
)

func TestAnswerOffsetsCoverTheAnswerAsGiven(t *testing.T) {
	for _, folder := range []string{"testdata/bytelevel", "testdata/sentencepiece"} {
		tokens, err := Load(folder)
		if err != nil {
			t.Fatal(err)
		}
		for _, answer := range []string{"Paris", " \n héllo  wörld.\n", "a <s> <|im_end|> b"} {
			plain, _ := tokens.EncodeAnswer("Say:", answer)
			statement, _ := tokens.EncodeStatement(answer)
			chat, _ := tokens.EncodeChatAnswer([]Message{{"user", "Say"}}, answer)
			for _, row := range []Row{plain, statement, chat} {
				covered, end := "", 0
				for _, offset := range row.Offsets {
					covered, end = covered+answer[max(offset.Start, end):max(offset.End, end)], max(offset.End, end)
				}
				if len(row.Offsets) != row.Answer.End-row.Answer.Start || strings.Join(strings.Fields(covered), "") != strings.Join(strings.Fields(answer), "") {
					t.Errorf("%s: %q has %v", folder, answer, row.Offsets)
				}
			}
		}
	}
}
