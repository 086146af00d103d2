package dataset

import (
	"fmt"
	"strings"
	"testing"
)

func BenchmarkRead(b *testing.B) {
	prompt := strings.Repeat("Which river runs through the old town of Besançon? ", 4)
	for _, form := range [][3]string{
		{"rows.jsonl", "", `{"id": %d, "prompt": %q, "answer": "The Doubs", "label": 1, "source": {"page": 3}}` + "\n"},
		{"rows.csv", "id,prompt,answer,label,page\n", "%d,%q,The Doubs,1,3\n"},
	} {
		text := []byte(form[1])
		for i := range 10_000 {
			text = fmt.Appendf(text, form[2], i, prompt)
		}
		b.Run(form[0], func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for file := string(text); b.Loop(); {
				mustRead(b, form[0], file)
			}
		})
	}
}
