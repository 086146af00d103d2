package serve

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/transformer"
)

func TestScoresAreTheScorers(t *testing.T) {
	s := start(t, Options{})
	rows := sums().Rows
	var bodies []string
	for i, row := range rows {
		bodies = append(bodies, quote(map[string]any{"id": i, "messages": row.Messages, "answer": row.Answer}))
	}
	many := decode[struct{ Scores []scoredRow }](s.call(scorePath, `{"rows": [`+strings.Join(bodies, ",")+`]}`).body).Scores
	one := decode[scoredRow](s.call(scorePath, bodies[1]).body)
	s.Close()
	for i, score := range must(s.scorer.Score(t.Context(), rows...)) {
		if want := (scoredRow{fmt.Sprint(i), score}); !reflect.DeepEqual(many[i], want) || i == 1 && !reflect.DeepEqual(one, want) {
			t.Errorf("row %d scores %+v, want %+v", i, many[i], want)
		}
	}
}

func TestScoreRefusals(t *testing.T) {
	s, good := start(t, Options{}), rowBody("Hi", "Ho")
	for body, message := range map[string]string{
		`{"question": "Hi"`: "not JSON",
		good + good:         "not JSON",
		`[` + good + `]`:    "must be a JSON object",
		`null`:              "must be a JSON object",
		"{\"question\": \"caf\xe9\", \"answer\": \"a\"}":               "not UTF-8",
		`{"question": "Hi"}`:                                           "no answer",
		`{"question": "Hi", "answers": ["Ho"]}`:                        "no answer",
		rowBody("Hi", " "):                                             "empty",
		rowBody(strings.Repeat("z ", 5000), "Ho"):                      "exceed the model's limit of 4096",
		`{"rows": []}`:                                                 "1 to 1024 rows",
		`{"rows": ` + good + `}`:                                       "1 to 1024 rows",
		`{"rows": [` + strings.Repeat(good+",", maxRows) + good + `]}`: "1 to 1024 rows",
		`{"rows": [` + good + `, 5]}`:                                  "row 2: ",
		`{"rows": [` + good + `], "context": "shared"}`:                `"context"`,
		quote(map[string]any{"answer": "a", "messages": slices.Repeat([]dataset.Message{{Role: "user", Content: "a"}}, maxMessages+1)}): "exceed the limit of 1024",
	} {
		wantFailure(t, s.call(scorePath, body), 400, message)
	}
}

// job returns rows of 50 tokens whose first is the risk that fakeScores gives, or a fault if negative.
func job(ctx context.Context, risks ...int32) *scoreJob {
	j := &scoreJob{ctx: ctx, done: make(chan struct{})}
	for _, risk := range risks {
		j.rows = append(j.rows, detect.Encoded{Row: transformer.Row{Tokens: slices.Repeat([]int32{risk}, 50)}})
	}
	return j
}

func fakeScores(_ context.Context, rows []detect.Encoded) (scores []detect.Score, err error) {
	for i, row := range rows {
		if row.Tokens[0] < 0 {
			return nil, &transformer.RowError{Row: i, Err: transformer.ErrNotFinite}
		}
		scores = append(scores, detect.Score{Risk: float64(row.Tokens[0])})
	}
	return scores, nil
}

func TestPassesAreSharedAndABadRowFailsItsOwnRequest(t *testing.T) {
	gone, leave := context.WithCancel(t.Context())
	leave()
	long, short, bad, left := job(t.Context(), 1, 2, 3, 4, 5, 6, 7, 8, 9), job(t.Context(), 10), job(t.Context(), 11, 12, 13, -1), job(gone, 14)
	p := passes{score: fakeScores, jobs: []*scoreJob{long, left, short, bad}, tokens: minPassTokens}
	if p.next(t.Context()); len(short.scores) != 1 || len(long.scores) != 2 {
		t.Errorf("the first pass scored %v and %v", long.scores, short.scores)
	}
	for len(p.jobs) > 0 {
		p.next(t.Context())
	}
	for _, j := range []*scoreJob{long, short} {
		if <-j.done; j.err != nil || !reflect.DeepEqual(j.scores, must(fakeScores(t.Context(), j.rows))) {
			t.Errorf("a good request got %v and %v", j.scores, j.err)
		}
	}
	if <-bad.done; fmt.Sprint(bad.err) != "row 4: the model's output is not finite" || len(left.scores) > 0 {
		t.Errorf("the bad request got %v, and the one that left %v", bad.err, left.scores)
	}
}

func TestAPassEndsWhenItsLastClientLeaves(t *testing.T) {
	first, leaveFirst := context.WithCancel(t.Context())
	second, leaveSecond := context.WithCancel(t.Context())
	calls := 0
	p := passes{jobs: []*scoreJob{job(first, 1), job(second, 2)}, tokens: minPassTokens}
	p.score = func(ctx context.Context, _ []detect.Encoded) ([]detect.Score, error) {
		calls++
		leaveFirst()
		leaveSecond()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if p.next(t.Context()); calls != 1 || len(p.jobs) > 0 {
		t.Errorf("%d passes left %d jobs", calls, len(p.jobs))
	}
}
