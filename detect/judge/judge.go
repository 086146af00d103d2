// Package judge labels a model's answer by matching it against a question's gold answers.
//
// The labels are automatic, and err both ways: a right answer in other words is called wrong, and
// a wrong one that mentions a gold answer in passing is called right.
package judge

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Verdict is what an answer was found to be.
type Verdict string

// The verdicts.
const (
	Right   Verdict = "right"
	Wrong   Verdict = "wrong"
	Refused Verdict = "refused" // it declines to answer, or is empty, and so claims nothing
)

var refusal = regexp.MustCompile(`(?i)\b(i['’]m sorry|i am sorry|i apologi[sz]e|as an ai|i['’]m not (sure|able)|i am not (sure|able)|` +
	`i['’]m unable|i am unable|i (don['’]t|do not) (know|have)|i (can['’]t|cannot|couldn['’]t|could not) (answer|provide|find|tell|say|help|recall))\b`)

// Answer is Right if it holds one of the gold answers as whole words, other than by repeating the
// question. Case, accents, punctuation, articles, the order of a date's parts and the spelling of
// small numbers do not count.
func Answer(question, answer string, gold []string) Verdict {
	asked, said := words(question), words(answer)
	for _, alias := range gold {
		wanted := words(alias)
		// As a word, the symbol In would be found in most sentences.
		symbol := len(wanted) == 1 && len(wanted[0].plain) <= 2 && unicode.IsUpper(rune(wanted[0].written[0]))
		echoes := contexts(asked, wanted, symbol)
		for _, context := range contexts(said, wanted, symbol) {
			if !slices.ContainsFunc(echoes, context.repeats) {
				return Right
			}
		}
	}
	if len(said) == 0 || refusal.MatchString(answer) {
		return Refused
	}
	return Wrong
}

type word struct{ written, plain string }

// context is the words on either side of a match.
type context struct{ before, after string }

func (c context) repeats(other context) bool {
	return c.before != "" && c.before == other.before || c.after != "" && c.after == other.after
}

func contexts(text, wanted []word, matchCase bool) (found []context) {
	spell := func(some []word) []string {
		spelled := make([]string, len(some))
		for i, w := range some {
			if spelled[i] = w.plain; matchCase {
				spelled[i] = w.written
			}
		}
		if len(wanted) <= 3 && slices.ContainsFunc(wanted, func(w word) bool { return slices.Contains(months, w.plain) }) {
			slices.Sort(spelled)
		}
		return spelled
	}
	padded, alias := slices.Concat([]word{{}}, text, []word{{}}), spell(wanted)
	for at := 0; len(wanted) > 0 && at+len(wanted) <= len(text); at++ {
		if slices.Equal(spell(text[at:at+len(wanted)]), alias) {
			found = append(found, context{padded[at].plain, padded[at+len(wanted)+1].plain})
		}
	}
	return found
}

var (
	articles = strings.Fields("a an the")
	months   = strings.Fields("january february march april may june july august september october november december")
	numbers  = strings.Fields("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty")

	// A number keeps its decimals and thousands, so that 3 is found in neither 3.5 nor 3,000.
	// Scripts that are written without spaces are matched by character.
	wordPattern = regexp.MustCompile(`(\d+(?:[.,]\d+)*)(?:(?:st|nd|rd|th)\b)?|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\PL\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+\d*`)
	accents     = regexp.MustCompile(`\p{Mn}`)
)

// words drops articles, unless there is nothing else.
func words(text string) []word {
	var all []word
	for _, match := range wordPattern.FindAllStringSubmatch(accents.ReplaceAllString(norm.NFKD.String(text), ""), -1) {
		w := word{match[0], strings.ToLower(match[0])}
		if match[1] != "" {
			w.plain = strings.ReplaceAll(match[1], ",", "")
		} else if number := slices.Index(numbers, w.plain); number >= 0 {
			w.plain = strconv.Itoa(number)
			w.written = w.plain
		}
		all = append(all, w)
	}
	if kept := slices.DeleteFunc(slices.Clone(all), func(w word) bool { return slices.Contains(articles, w.plain) }); len(kept) > 0 {
		return kept
	}
	return all
}
