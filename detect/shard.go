package detect

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/transformer"
)

// Shard is one of Count equal shares of a study's model work. Index counts from 0.
type Shard struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, s.Count) }

// Valid reports whether the index lies within the count.
func (s Shard) Valid() bool { return s.Index >= 0 && s.Index < s.Count }

// of returns the shard's rows. Those with one prompt stay together, since they share its work.
func (s Shard) of(data *Data) *Data {
	share, keys := *data, leadKeys(data.Set.Rows)
	share.Set = data.Set.Filter(func(i int) bool {
		if row := data.Set.Rows[i]; row.IsStatement() {
			keys[i] = row.Key()
		}
		return binary.LittleEndian.Uint64(keys[i][:])%uint64(s.Count) == uint64(s.Index)
	})
	return &share
}

// Part describes a finished shard. With its work folder, it is all that [Merge] needs: no model, and
// no input file.
type Part struct {
	Shard Shard `json:"shard"`
	// WorkVersion is that of the work folder, which only a midlayer with the same one can read.
	WorkVersion int         `json:"work_version"`
	Settings    Settings    `json:"settings"`
	Models      []PartModel `json:"models"`
	Encoder     *Input      `json:"encoder,omitempty"`
	Data        []*Data     `json:"data"`

	Device  tensor.Info        `json:"device"`
	Seconds map[string]float64 `json:"seconds"`

	Work string `json:"-"` // where the work folder is now
}

// PartModel is a model as a shard ran it.
type PartModel struct {
	Input
	Config transformer.Config `json:"config"`
}

// RunShard does a share of what the models have to do, and keeps it in Work.
func (s *Study) RunShard(ctx context.Context, shard Shard) (*Part, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if !shard.Valid() || s.Work == "" {
		return nil, errors.New("a shard needs an index below its count, and a work folder")
	}
	r := s.start()
	for _, m := range r.models {
		for _, p := range m.pairings {
			p.data = shard.of(p.data)
		}
	}
	err := r.eachModel(ctx, func(ctx context.Context, m *model) error {
		for _, p := range m.pairings {
			if err := r.measure(ctx, p); err != nil {
				return err
			}
			p.features = nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r.part(shard), nil
}

// PlanShard describes the part that RunShard would make. It hashes the models, and loads none.
func (s *Study) PlanShard(ctx context.Context, shard Shard) (*Part, error) {
	r := s.start()
	r.device = s.Backend.Info()
	for _, m := range r.models {
		config, err := transformer.ReadConfig(m.Folder)
		if err != nil {
			return nil, err
		}
		if m.input, err = m.identify(ctx, ModelInput); err != nil {
			return nil, err
		}
		config.Quantized = config.Quantized || m.Quantize
		m.input.Quant, m.text.Config = quantName(config), config
	}
	if slices.ContainsFunc(s.Data, func(data *Data) bool { return ConsistencySemantic.is(data.methods(r.Methods)...) }) {
		input, err := s.Encoder.identify(ctx, EncoderInput)
		if err != nil {
			return nil, err
		}
		r.encoder = &sentences{identity: identity{input: input}}
	}
	return r.part(shard), nil
}

func (r *run) part(shard Shard) *Part {
	part := &Part{Shard: shard, WorkVersion: workVersion, Settings: r.Settings, Data: r.Data, Device: r.device, Seconds: r.seconds, Work: r.Work}
	for _, m := range r.models {
		part.Models = append(part.Models, PartModel{m.input, m.text.Config})
	}
	if r.encoder != nil {
		part.Encoder = &r.encoder.input
	}
	return part
}
