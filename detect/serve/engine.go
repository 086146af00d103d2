package serve

import (
	"context"
	"fmt"
	"time"

	"github.com/midlayer/midlayer/transformer"
)

// engine is the goroutine that uses the model. It never waits for a client.
type engine struct {
	ctx     context.Context // ends with errClosed
	cancel  context.CancelCauseFunc
	inbox   chan func() // run between steps
	done    chan struct{}
	failure error // of the device; set before done closes

	batcher *transformer.Batcher // nil if the detector cannot judge chats
	passes  passes
}

func startEngine(score scoreFunc, batcher *transformer.Batcher) *engine {
	e := &engine{inbox: make(chan func()), done: make(chan struct{}), batcher: batcher, passes: passes{score: score, tokens: minPassTokens}}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	go func() {
		defer close(e.done)
		if err := e.run(); err != nil {
			e.failure = fmt.Errorf("generating: %w", err)
		}
		if e.cancel(errClosed); batcher != nil {
			batcher.Close()
		}
	}()
	return e
}

func (e *engine) stop() {
	e.cancel(errClosed)
	<-e.done
}

// do hands the engine a short task, unless ctx ends first.
func (e *engine) do(ctx context.Context, task func()) error {
	select {
	case e.inbox <- task:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (e *engine) generating() bool { return e.batcher != nil && e.batcher.Busy() }

// run gives scoring and generating equal time while both have work. Taking turns would starve
// generation, whose steps are much shorter than a pass.
func (e *engine) run() error {
	var owed time.Duration // to generation
	for e.receive(); e.ctx.Err() == nil; e.receive() {
		start := time.Now()
		if e.generating() && (owed > 0 || len(e.passes.jobs) == 0) {
			if err := e.batcher.Step(); err != nil {
				return err
			}
			owed -= time.Since(start)
		} else {
			e.passes.next(e.ctx)
			owed = time.Since(start)
		}
	}
	return nil
}

// receive runs the tasks that have arrived, and waits for more while there is no work.
func (e *engine) receive() {
	for {
		if e.generating() || len(e.passes.jobs) > 0 {
			select {
			case task := <-e.inbox:
				task()
				continue
			default:
				return
			}
		}
		select {
		case task := <-e.inbox:
			task()
		case <-e.ctx.Done():
			return
		}
	}
}
