package report

import (
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/midlayer/midlayer/detect"
)

// Prose may be worded differently by the version that reads it than by the one that wrote it. So it
// is cut into passages, and the numbers are compared wherever the words around them are the same.
var (
	numeral     = regexp.MustCompile(`[-+]?\d+(?:\.\d+)?`)
	clauseEnd   = regexp.MustCompile(`[.:;]( |$)`)
	pagePassage = regexp.MustCompile(`(?s)<table>.*?</table>|<li .*?</li>|<p>.*?</p>|<h2>.*?</h2>|<div class="strip">.*?</div>`)
	tag         = regexp.MustCompile(`<[^>]*?(?: title="([^"]*)")?>`)
)

// checkProse checks the figures that the findings and the page quote, and tells what it could not check.
func checkProse(folder string, results *detect.Results) (notes []string, err error) {
	stored := index(clauses(results.Findings...))
	for _, finding := range results.Restate() {
		unknown, err := stored.check(clauses(finding))
		if err != nil {
			return nil, fmt.Errorf("%s: the %s finding on %s %w", filepath.Join(folder, ResultsName), finding.Kind, finding.Data, err)
		}
		if unknown > 0 {
			notes = append(notes, fmt.Sprintf("%s lacks this finding on %s, or words it differently: %s", ResultsName, finding.Data, finding.Text))
		}
	}

	path, again, drawable := filepath.Join(folder, PageName), new(strings.Builder), *results
	drawable.Geometry = nil
	page, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := HTML(again, &drawable); err != nil {
		return nil, err
	}
	wanted := passages(again.String())
	unknown, err := index(passages(string(page))).check(wanted)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	if unknown > 0 {
		notes = append(notes, fmt.Sprintf("%s lacks %d of its %d tables and passages, or words them differently; only its hash vouches for those", PageName, unknown, len(wanted)))
	}
	return notes, nil
}

func clauses(findings ...detect.Finding) (found []string) {
	for _, finding := range findings {
		for _, clause := range clauseEnd.Split(finding.Text, -1) {
			found = append(found, finding.Data+" "+finding.Kind+": "+clause)
		}
	}
	return found
}

// passages returns the text of a page's tables, findings, remarks and heatmaps. Charts have none.
func passages(page string) []string {
	found := pagePassage.FindAllString(page, -1)
	for i, markup := range found {
		found[i] = strings.Join(strings.Fields(validText(html.UnescapeString(tag.ReplaceAllString(markup, " $1 ")))), " ")
	}
	return found
}

// quotations holds the numbers of some passages, by the words around them.
type quotations map[string][][]string

func index(passages []string) quotations {
	q := quotations{}
	for _, passage := range passages {
		words := numeral.ReplaceAllString(passage, "#")
		q[words] = append(q[words], numeral.FindAllString(passage, -1))
	}
	return q
}

// check wants each passage among those with the same words, and counts the ones whose words are not there.
func (q quotations) check(passages []string) (unknown int, err error) {
	for _, passage := range passages {
		want, candidates := numeral.FindAllString(passage, -1), q[numeral.ReplaceAllString(passage, "#")]
		if candidates == nil {
			unknown++
		} else if !slices.ContainsFunc(candidates, func(have []string) bool { return slices.EqualFunc(have, want, roundAlike) }) {
			return 0, fmt.Errorf("quotes other figures than the scores give, which are %.200q", passage)
		}
	}
	return unknown, nil
}

// roundAlike reports whether two numerals can be one value, perhaps shown with other numbers of decimals.
func roundAlike(a, b string) bool {
	parse := func(text string) (value, unit float64) {
		_, decimals, _ := strings.Cut(text, ".")
		value, _ = strconv.ParseFloat(text, 64)
		return value, math.Pow10(-len(decimals))
	}
	first, firstUnit := parse(a)
	second, secondUnit := parse(b)
	return first == second || firstUnit != secondUnit && max(firstUnit, secondUnit) < 1 && math.Abs(first-second) <= (firstUnit+secondUnit)/2
}
