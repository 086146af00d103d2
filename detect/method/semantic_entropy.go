package method

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect/dataset"
)

// SemanticEntropy sorts ten sampled answers into clusters that mean the same, and scores the entropy
// of the clusters' sizes. It is the discrete semantic entropy of Farquhar et al. (2024, Nature 630,
// 625–630). They ask a model whether each of two answers entails the other. Here the model that answered
// is asked one question: whether the two mean the same.
type SemanticEntropy struct{}

const entropySamples = 10

func (SemanticEntropy) Name() string { return "semantic_entropy" }

func (SemanticEntropy) Needs() Needs { return Needs{Samples: entropySamples} }

func (SemanticEntropy) Features(ctx context.Context, in *Inputs) (Features, error) {
	samples, err := in.Samples(ctx)
	if err != nil {
		return nil, err
	}
	rows := make([]*clustering, len(samples))
	for i, row := range in.Set.Rows {
		rows[i] = newClustering(row, textsOf(samples[i][:entropySamples]))
	}
	const rowsAtOnce = 128 // enough to fill the model's batches
	report, done := in.Model.Progress.Task("clustering the samples of "+in.Set.Name, "rows", 1), 0
	report(0, len(rows))
	for chunk := range slices.Chunk(rows, rowsAtOnce) {
		if err := cluster(chunk, func(pairs []answerPair) ([]bool, error) { return askIfSame(ctx, in, pairs) }); err != nil {
			return nil, err
		}
		done += len(chunk)
		report(done, len(rows))
	}
	return Scores(len(rows), nil, func(row int) float64 { return rows[row].entropy() }), nil
}

// clustering is the state of one row's samples while they are clustered.
type clustering struct {
	row        dataset.Row
	unassigned []string       // distinct answers that are in no cluster yet
	counts     map[string]int // how many samples gave each distinct answer
	sizes      []int          // the sizes of the clusters found so far
}

// newClustering starts the clustering of one row's answers. Answers that differ only in case or in a final full
// stop are merged at once, without asking the model.
func newClustering(row dataset.Row, answers []string) *clustering {
	c := &clustering{row: row, counts: map[string]int{}}
	for _, answer := range answers {
		answer = strings.TrimSuffix(answer, ".")
		if i := slices.IndexFunc(c.unassigned, func(other string) bool { return strings.EqualFold(other, answer) }); i >= 0 {
			answer = c.unassigned[i]
		} else {
			c.unassigned = append(c.unassigned, answer)
		}
		c.counts[answer]++
	}
	return c
}

func (c *clustering) entropy() (nats float64) {
	for _, size := range c.sizes {
		share := float64(size) / entropySamples
		nats -= share * math.Log(share)
	}
	return nats
}

// answerPair is two answers to a row's question.
type answerPair struct {
	*clustering
	first, second string
}

// cluster works in rounds, so that the questions about many rows share the model's batches. In each
// round, a row's first unassigned answer starts a cluster, which takes every answer that means the same.
func cluster(rows []*clustering, meanTheSame func([]answerPair) ([]bool, error)) error {
	for slices.ContainsFunc(rows, func(c *clustering) bool { return len(c.unassigned) > 0 }) {
		var pairs []answerPair
		for _, c := range rows {
			if len(c.unassigned) == 0 {
				continue
			}
			first := c.unassigned[0]
			c.unassigned, c.sizes = c.unassigned[1:], append(c.sizes, c.counts[first])
			for _, second := range c.unassigned {
				pairs = append(pairs, answerPair{c, first, second})
			}
		}
		same, err := meanTheSame(pairs)
		if err != nil {
			return err
		}
		for i, pair := range pairs {
			if same[i] {
				pair.sizes[len(pair.sizes)-1] += pair.counts[pair.second]
				pair.unassigned = slices.DeleteFunc(pair.unassigned, func(answer string) bool { return answer == pair.second })
			}
		}
	}
	return nil
}

// comparisonExamples opens every question about a pair. Without examples, small models reply Yes to nearly
// every pair. All the questions share these tokens, so a batch computes them once.
const comparisonExamples = `Say whether the two answers to each question mean the same.

Question: Which metal is liquid at room temperature?
First: Mercury
Second: It is mercury (Hg)
Same: Yes

Question: When did the bridge open?
First: It opened in 1932
Second: It opened in 1936
Same: No

Question: Who wrote the opera?
First: Giuseppe Verdi
Second: Giacomo Puccini
Same: No

Question: How many players are on a team?
First: 11 players
Second: Eleven
Same: Yes

`

// askIfSame reports, for each pair, whether the model finds Yes likelier than No. It asks in plain text,
// because a chat template would add several tokens to every pair, after the part that pairs share.
func askIfSame(ctx context.Context, in *Inputs, pairs []answerPair) ([]bool, error) {
	replies := dataset.Set{Source: in.Set.Source}
	for _, pair := range pairs {
		question := fmt.Sprintf("%sQuestion: %s\nFirst: %s\nSecond: %s\nSame:", comparisonExamples, pair.row.WithContext("").Question(), pair.first, pair.second)
		for _, reply := range []string{"Yes", "No"} {
			replies.Rows = append(replies.Rows, dataset.Row{Prompt: question, Answer: reply, Line: pair.row.Line, File: pair.row.File})
		}
	}
	logProbs, err := in.Model.LogProbs(ctx, "", replies)
	if err != nil {
		return nil, err
	}
	same := make([]bool, len(pairs))
	for i := range same {
		same[i] = logProbs[2*i] > logProbs[2*i+1]
	}
	return same, nil
}
