package dataset

import (
	_ "embed"
	"fmt"
	"strings"
)

// facts holds sections: a prompt with %s for the subject, then a line for each two facts with
// different answers, as subject|answer|subject|answer.
//
//go:embed facts.txt
var facts string

// Synthetic returns the built-in set of capitals, element symbols, authors and orbits.
//
// Two facts of one kind make a group of four rows: both facts, and both with their answers
// swapped. Each prompt and each answer is therefore true as often as false within every group, and
// neither gives the label away alone.
func Synthetic() Set {
	set := Set{Name: "synthetic", Source: "synthetic"}
	for section := range strings.SplitSeq(strings.TrimSpace(facts), "\n\n") {
		lines := strings.Split(section, "\n")
		for _, line := range lines[1:] {
			cells := strings.Split(line, "|")
			rows := append(pair(fmt.Sprintf(lines[0], cells[0]), cells[1], cells[3]), pair(fmt.Sprintf(lines[0], cells[2]), cells[3], cells[1])...)
			for _, row := range rows {
				row.Group, row.Line = cells[0]+" and "+cells[2], len(set.Rows)+1
				set.Rows = append(set.Rows, row)
			}
		}
	}
	set.SHA256 = set.Digest()
	return set
}
