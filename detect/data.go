package detect

import (
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/split"
)

// Data is a dataset made ready for a study. If it has questions for the model to answer, each
// model's answers make a Data of their own, and only those have labels, groups and splits.
type Data struct {
	Set      dataset.Set // the rows in use
	Summary  DataSummary
	Protocol Protocol

	Hallucinated []bool        `json:"-"`
	Groups       []int         `json:"-"`
	Splits       []split.Split `json:"-"`
	Digests      []string      `json:"-"` // tell the rows apart in their file, without their text
	Answers      []Answer      `json:"-"` // to every question, refusals included
}

// Prepare checks a set's labels, drops its duplicates if the protocol does, draws at most limit rows
// if limit is positive, and splits them.
func (s Settings) Prepare(set dataset.Set, limit int) (*Data, error) {
	d, err := s.pick(set, limit)
	if err != nil || d.Set.Unanswered() {
		return d, err
	}
	return d, d.label(s.Seed)
}

func (s Settings) pick(set dataset.Set, limit int) (*Data, error) {
	if _, err := set.Labels(); err != nil {
		return nil, err
	}
	distinct, conflicts := set.Distinct()
	d := &Data{Set: set, Protocol: s.complete().Protocol}
	d.Summary = DataSummary{Name: set.Name, RowsRead: len(set.Rows), Duplicates: len(set.Rows) - len(distinct.Rows), Conflicts: conflicts}
	if s.Protocol != Paper {
		d.Set = distinct
	}
	if available := len(d.Set.Rows); limit > 0 {
		d.Set = d.Set.Cap(limit, s.Seed)
		d.Summary.Capped = available - len(d.Set.Rows)
	}
	return d, nil
}

// label fills in what follows from the rows' labels.
func (d *Data) label(seed uint64) (err error) {
	d.Hallucinated, _ = d.Set.Labels()
	d.Groups = d.Set.Groups()
	if d.Protocol == Paper {
		d.Splits, err = split.Paper(d.Hallucinated, seed)
	} else {
		d.Splits, err = split.Grouped(d.Hallucinated, d.Groups, seed)
	}
	if err != nil {
		return d.unfit(err)
	}
	d.Digests = make([]string, len(d.Set.Rows))
	for i, row := range d.Set.Rows {
		d.Digests[i] = digest(row)
	}
	d.Summary.PaperSet = paperDigests[d.Set.Digest()]
	d.count()
	return nil
}

// unfit says which rows a complaint about their number is about.
func (d *Data) unfit(err error) error {
	switch s := d.Summary; {
	case s.Judged > 0:
		return fmt.Errorf("%s as answered by %s, which refused %d of %d questions: %w; use more questions, or ones that it gets both right and wrong", d.Set.Source, s.Model, s.Refused, s.Judged, err)
	case len(d.Set.Rows) < s.RowsRead:
		return fmt.Errorf("%s, of whose %d rows %d are in use after duplicates and any cap: %w", d.Set.Source, s.RowsRead, len(d.Set.Rows), err)
	}
	return fmt.Errorf("%s: %w", d.Set.Source, err)
}

func (d *Data) count() {
	d.Summary.Rows, d.Summary.Groups, d.Summary.Hallucinated = len(d.Hallucinated), slices.Max(d.Groups)+1, 0
	for _, hallucinated := range d.Hallucinated {
		if hallucinated {
			d.Summary.Hallucinated++
		}
	}
}

// digest identifies a row as its file gives it.
func digest(row dataset.Row) string {
	if row.Gold != nil {
		row.Answer = ""
	}
	key := row.Key()
	return fmt.Sprintf("#%x", key[:8]) // a spreadsheet would take bare digits for a number
}

// methods returns those of some methods that can score the rows.
func (d *Data) methods(wanted []Method) []Method {
	if !slices.ContainsFunc(d.Set.Rows, dataset.Row.IsStatement) {
		return wanted
	}
	return slices.DeleteFunc(slices.Clone(wanted), Method.needsPrompt)
}
