package cpu

import (
	"math"

	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// slack exceeds the relative rounding error of a weight, or of a sum of weights, in two draws together.
const slack = 1e-4

// screen finds the token that draw would, from rough logits. To sharpen a panel is to compute its
// logits exactly. That takes its tokens out of the race, where only rough ones remain.
type screen struct {
	race
	job  *drawJob
	row  int
	blur float32

	// Of the sharp panels, which the worker lists.
	exact, exactWeights []float32
	top                 int // the first token with the largest logit
	largest             float32

	coldness float32
	spread   float64 // a rough weight is within this factor of the exact one
	initial  float64 // the first total of the race
}

// screen returns a row's token, or undecided.
func (w *worker) screen(j *drawJob, row int) int {
	logits, key, sampling := j.dst.row(row), j.key(row), j.samplings[row]
	room := j.mostSharp() * simd.Panel
	w.sharp = simd.Grow(&w.sharp, j.mostSharp())[:0]
	s := screen{
		race: race{worker: w, logits: logits}, job: j, row: row, blur: j.blurs[row],
		exact: w.buffer(2, room)[:0], exactWeights: w.buffer(3, room)[:0], largest: negativeInfinity,
	}
	contenders := j.contenders(sampling)
	if contenders > j.mostSharp() {
		return undecided
	}
	// Whatever lies two blurs below the kth largest rough logit is not among the k largest exact ones.
	if !s.sharpenAbove(logits, w.kthLargest(logits, max(contenders, 1))-2*s.blur) {
		return undecided
	}
	if sampling.Temperature == 0 {
		return s.top
	}
	if contenders > 0 {
		for i, panel := range w.sharp {
			copy(logits[panel*simd.Panel:], s.exact[i*simd.Panel:][:simd.Panel])
		}
		return w.draw(logits, key, sampling)
	}

	// Up to this limit, a rough weight that underflows is negligible whatever the exact one.
	const mostBlur = 32
	if s.coldness = coldness(sampling); s.blur*s.coldness > mostBlur {
		return undecided
	}
	s.race = w.newRace(logits, key, s.largest, sampling)
	s.spread, s.initial = math.Exp(float64(s.blur*s.coldness))*(1+slack), s.total
	return s.run(float64(sampling.TopP))
}

// run follows draw's loop.
func (s *screen) run(topP float64) int {
	for floor := negativeInfinity; ; {
		var winner int
		if winner, floor = s.winner(floor); winner == undecided || floor == s.largest || topP >= 1 {
			return winner
		}
		switch kept, sure := s.keeps(floor, topP); {
		case !sure:
			return undecided
		case kept:
			return winner
		}
	}
}

// winner returns the token above floor with the highest exact score, and its logit.
func (s *screen) winner(floor float32) (winner int, logit float32) {
	winner, logit = s.top, s.largest
	best := score(1, s.key, winner)
	for i := 0; ; {
		for s.weigh(); i < len(s.exact); i++ {
			if token := s.sharp[i/simd.Panel]*simd.Panel + i%simd.Panel; s.exact[i] > floor {
				// Of equal scores, draw keeps that of the top token, or else the first.
				if own := score(s.exactWeights[i], s.key, token); own > best || own == best && winner != s.top && token < winner {
					winner, logit, best = token, s.exact[i], own
				}
			}
		}
		rival := s.leader(floor-s.blur, -1, best/s.spread)
		if rival < 0 {
			return winner, logit
		}
		if !s.sharpen(rival) {
			return undecided, 0
		}
	}
}

// keeps reports whether the logits above floor hold less than topP of the weight. While that is in
// doubt, it sharpens ever lighter tokens.
func (s *screen) keeps(floor float32, topP float64) (kept, sure bool) {
	for heavy := float32(1. / 8); heavy > 1e-9; heavy /= 8 {
		s.weigh()
		total := s.Sum(s.exactWeights)
		excess, doubt := s.SumAbove(s.exactWeights, s.exact, floor)-topP*total, slack*(total+s.spread*s.initial)
		// with adds the rough tokens: those above a level grow by a factor, and the others shrink by it.
		with := func(level float32, factor float64) float64 {
			above := s.SumAbove(s.weights, s.logits, level)
			return excess + (1-topP)*above*factor - topP*(s.total-above)/factor
		}
		switch {
		case with(floor-s.blur, s.spread) < -doubt:
			return true, true
		case with(floor+s.blur, 1/s.spread) > doubt:
			return false, true
		case !s.sharpenAbove(s.weights, heavy):
			return false, false
		}
	}
	return false, false
}

// weigh gives the newly sharp tokens their weights.
func (s *screen) weigh() {
	done := len(s.exactWeights)
	s.exactWeights = s.exactWeights[:len(s.exact)]
	s.Exp(s.exactWeights[done:], s.exact[done:], s.largest, s.coldness)
}

// sharpenAbove sharpens every token whose value exceeds a threshold, or reports false.
func (s *screen) sharpenAbove(values []float32, threshold float32) bool {
	for token := s.NextAbove(values, 0, threshold); token < len(values); token = s.NextAbove(values, token, threshold) {
		if !s.sharpen(token) {
			return false
		}
	}
	return true
}

// sharpen computes the panel of a token, unless the row has had its share.
func (s *screen) sharpen(token int) bool {
	if len(s.sharp) == s.job.mostSharp() {
		return false
	}
	p, done := &s.job.panels[token/simd.Panel], len(s.exact)
	s.sharp, s.exact = append(s.sharp, token/simd.Panel), s.exact[:done+simd.Panel]
	exact := s.exact[done:]
	simd.Prefetch(s.Set, p.weights)
	s.job.multiply(s.worker, simd.Rows{Data: exact, Stride: simd.Panel}, p, s.row, 1)
	for i, logit := range exact {
		token := p.output + i
		if i >= p.outputs {
			exact[i] = negativeInfinity
			continue
		}
		if logit > s.largest { // all that could be are sharpened first, and in order
			s.top, s.largest = token, logit
		}
		if s.logits[token] = negativeInfinity; s.weights != nil {
			s.total -= float64(s.weights[token])
			s.weights[token], s.odds[token] = 0, 0
		}
	}
	return true
}
