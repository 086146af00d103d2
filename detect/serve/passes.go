package serve

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/transformer"
)

// A pass is sized to take about passTime, for which everything else waits.
const (
	passTime      = 250 * time.Millisecond
	minPassTokens = 256
	maxPassTokens = 1 << 15
)

type scoreFunc func(context.Context, []detect.Encoded) ([]detect.Score, error)

// passes scores the rows of many requests together, giving each a share of every pass.
type passes struct {
	score  scoreFunc
	jobs   []*scoreJob // the next to be served first
	tokens int         // in a pass
}

// scoreJob is one request's rows.
type scoreJob struct {
	ctx    context.Context
	rows   []detect.Encoded
	scores []detect.Score // of the first rows
	share  int            // the number of rows in the current pass
	err    error
	done   chan struct{}
}

// score waits for the engine to score rows.
func (e *engine) score(ctx context.Context, rows []detect.Encoded) ([]detect.Score, error) {
	job := &scoreJob{ctx: ctx, rows: rows, scores: make([]detect.Score, 0, len(rows)), done: make(chan struct{})}
	if err := e.do(ctx, func() { e.passes.jobs = append(e.passes.jobs, job) }); err != nil {
		return nil, err
	}
	select {
	case <-job.done:
		return job.scores, job.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// next runs one pass.
func (p *passes) next(ctx context.Context) {
	p.jobs = slices.DeleteFunc(p.jobs, func(job *scoreJob) bool { return job.ctx.Err() != nil })
	served, tokens := 0, 0
	for ; served < len(p.jobs) && tokens < p.tokens; served++ {
		job, limit := p.jobs[served], tokens+ceilDiv(p.tokens-tokens, len(p.jobs)-served)
		for job.share = 0; tokens < limit && len(job.scores)+job.share < len(job.rows); job.share++ {
			tokens += len(job.rows[len(job.scores)+job.share].Tokens)
		}
	}
	if served == 0 {
		return
	}
	jobs, start := slices.Clone(p.jobs[:served]), time.Now()
	if p.run(ctx, jobs) {
		p.tokens = int(min(max(float64(tokens)*float64(passTime)/float64(time.Since(start)+1), minPassTokens), maxPassTokens))
	}
	p.jobs = slices.Delete(p.jobs, 0, served)
	for _, job := range jobs {
		switch {
		case job.ctx.Err() != nil || ctx.Err() != nil: // its request reports why
		case job.err != nil || len(job.scores) == len(job.rows):
			close(job.done)
		default:
			p.jobs = append(p.jobs, job)
		}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// run scores the jobs' shares together, and reports whether that worked. If not, each half is tried
// apart, until a failure is one job's own.
func (p *passes) run(ctx context.Context, jobs []*scoreJob) bool {
	scores, err := p.scoreShares(ctx, jobs)
	switch {
	case err == nil:
		for _, job := range jobs {
			job.scores, scores = append(job.scores, scores[:job.share]...), scores[job.share:]
		}
	case len(jobs) == 1:
		if failed, ok := errors.AsType[*transformer.RowError](err); ok {
			err = &transformer.RowError{Row: len(jobs[0].scores) + failed.Row, Err: failed.Err}
		}
		jobs[0].err = err
	case !errors.Is(err, context.Canceled):
		p.run(ctx, jobs[:len(jobs)/2])
		p.run(ctx, jobs[len(jobs)/2:])
	}
	return err == nil
}

// scoreShares gives up once nobody waits for the result.
func (p *passes) scoreShares(ctx context.Context, jobs []*scoreJob) ([]detect.Score, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var rows []detect.Encoded
	var left atomic.Int64
	for _, job := range jobs {
		rows = append(rows, job.rows[len(job.scores):][:job.share]...)
		defer context.AfterFunc(job.ctx, func() {
			if left.Add(1) == int64(len(jobs)) {
				cancel()
			}
		})()
	}
	return p.score(ctx, rows)
}
