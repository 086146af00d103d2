package transformer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/midlayer/midlayer/transformer/internal/weights"
)

// maxPositions keeps positions exact in float32.
const maxPositions = 1 << 24

// rope is a rotary position embedding.
type rope struct {
	frequencies []float32 // radians a position, for each pair of a head's elements
	magnitude   float64   // of cosines and sines
	positions   int       // the context that the scaling was made for
}

// angles returns the table that [tensor.Rotary] takes.
func (r rope) angles(positions int) []float32 {
	pairs := len(r.frequencies)
	table := make([]float32, positions*2*pairs)
	for position := range positions {
		row := table[position*2*pairs:]
		for i, frequency := range r.frequencies {
			// Models are trained with this product rounded to float32.
			sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
			row[i], row[pairs+i] = float32(cos*r.magnitude), float32(sin*r.magnitude)
		}
	}
	return table
}

// ropeKeys are the top-level keys of config.json that concern positions.
type ropeKeys struct {
	Parameters map[string]any `json:"rope_parameters"`
	Scaling    map[string]any `json:"rope_scaling"`
	Theta      *float64       `json:"rope_theta"`
	Partial    *float64       `json:"partial_rotary_factor"`
	Original   float64        `json:"original_max_position_embeddings"`
}

// ropeSettings is the content of rope_parameters or rope_scaling.
type ropeSettings struct {
	Type     string   `json:"rope_type"`
	OldType  string   `json:"type"`
	Theta    *float64 `json:"rope_theta"`
	Partial  float64  `json:"partial_rotary_factor"`
	Factor   float64  `json:"factor"`
	Original float64  `json:"original_max_position_embeddings"`

	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`

	Magnitude float64 `json:"attention_factor"`
	BetaFast  float64 `json:"beta_fast"`
	BetaSlow  float64 `json:"beta_slow"`
	Scale     float64 `json:"mscale"`
	ScaleAll  float64 `json:"mscale_all_dim"`
	Truncate  bool    `json:"truncate"`
}

// settings merges the old and the new spelling, with transformers' order of precedence.
func (k ropeKeys) settings(positions int) (ropeSettings, error) {
	s := ropeSettings{Theta: k.Theta, Partial: *cmp.Or(k.Partial, new(1.0)), Truncate: true}
	given := k.Parameters
	if len(k.Scaling) > 0 {
		given = k.Scaling
	}
	for key := range given {
		if strings.HasSuffix(key, "_attention") || key == "mrope_section" {
			return s, fmt.Errorf("rope setting %q is not supported", key)
		}
	}
	text, err := json.Marshal(given)
	if err == nil {
		err = weights.DecodeJSON(text, &s)
	}
	s.Type = cmp.Or(s.Type, s.OldType, "default")
	s.Original = cmp.Or(k.Original, s.Original, float64(positions))
	return s, err
}

func (k ropeKeys) parse(dim, positions int) (rope, error) {
	s, err := k.settings(positions)
	switch {
	case err != nil:
		return rope{}, err
	case s.Partial != 1:
		return rope{}, fmt.Errorf("partial_rotary_factor %g is not supported", s.Partial)
	case s.Theta == nil:
		return rope{}, errors.New("rope_theta is null")
	case *s.Theta <= 1 || *s.Theta > 1e30:
		return rope{}, fmt.Errorf("rope_theta %g is out of range", *s.Theta)
	case s.Original < 1:
		return rope{}, fmt.Errorf("original_max_position_embeddings %g is out of range", s.Original)
	}

	// Every scaling divides a share of each frequency by the factor. They differ in the share.
	slowed := func(int, float64) float64 { return 1 }
	magnitude, context := 1.0, float64(positions)
	switch s.Type {
	case "default":
		s.Factor = 1
	case "linear":
		context *= s.Factor
	case "llama3":
		if s.LowFactor <= 0 || s.HighFactor <= s.LowFactor {
			return rope{}, errors.New("llama3 rope scaling needs 0 < low_freq_factor < high_freq_factor")
		}
		slowed = func(_ int, frequency float64) float64 {
			return 1 - ramp(s.Original*frequency/(2*math.Pi), s.LowFactor, s.HighFactor)
		}
	case "yarn":
		if min(s.BetaFast, s.BetaSlow, s.Magnitude, s.Scale, s.ScaleAll) < 0 {
			return rope{}, errors.New("yarn rope scaling has a negative setting")
		}
		s.Factor = cmp.Or(s.Factor, context/s.Original)
		low, high := s.yarnRange(dim)
		slowed = func(pair int, _ float64) float64 { return ramp(float64(pair), low, high) }
		magnitude, context = s.yarnMagnitude(), s.Original*s.Factor
	default:
		return rope{}, fmt.Errorf("rope type %q is not supported; default, linear, llama3 and yarn are", s.Type)
	}
	if s.Factor <= 0 {
		return rope{}, fmt.Errorf("%s rope scaling needs a positive factor", s.Type)
	}

	r := rope{make([]float32, dim/2), magnitude, max(positions, int(min(context, maxPositions)))}
	for pair := range r.frequencies {
		// Rounding where PyTorch does keeps the angles of late positions equal to its own.
		frequency := float64(1 / float32(math.Pow(*s.Theta, float64(float32(2*pair)/float32(dim)))))
		share := slowed(pair, frequency)
		r.frequencies[pair] = float32(frequency*(1-share) + frequency/s.Factor*share)
	}
	return r, nil
}

// ramp rises from 0 at low to 1 at high.
func ramp(x, low, high float64) float64 { return min(max((x-low)/(high-low), 0), 1) }

// yarnRange returns the pairs that turn BetaFast and BetaSlow times over the original context.
func (s ropeSettings) yarnRange(dim int) (low, high float64) {
	pair := func(turns float64) float64 {
		return float64(dim) * math.Log(s.Original/(turns*2*math.Pi)) / (2 * math.Log(*s.Theta))
	}
	low, high = pair(cmp.Or(s.BetaFast, 32)), pair(cmp.Or(s.BetaSlow, 1))
	if s.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(dim-1))
	if low == high {
		high += 0.001
	}
	return low, high
}

func (s ropeSettings) yarnMagnitude() float64 {
	gain := func(scale float64) float64 { return 1 + 0.1*scale*math.Log(max(s.Factor, 1)) }
	if s.Scale != 0 && s.ScaleAll != 0 {
		return cmp.Or(s.Magnitude, gain(s.Scale)/gain(s.ScaleAll))
	}
	return cmp.Or(s.Magnitude, gain(1))
}
