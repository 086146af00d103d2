package detect

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// Merge finishes a study from all of its parts, with the figures of an unsplit run. work keeps the
// probes' fits, as in a [Study].
func Merge(ctx context.Context, parts []*Part, work string, progress Progress) (*Results, error) {
	if err := checkParts(parts); err != nil {
		return nil, err
	}
	// Where two shards did the same work on cards that round differently, the order given must not matter.
	parts = slices.SortedFunc(slices.Values(parts), func(a, b *Part) int { return a.Shard.Index - b.Shard.Index })
	first := parts[0]
	study := Study{Settings: first.Settings, Data: first.Data, Work: work, Progress: progress}
	for _, m := range first.Models {
		study.Models = append(study.Models, Source{Name: m.Name})
	}
	if err := study.check(); err != nil {
		return nil, err
	}
	for _, data := range study.Data {
		if !data.Set.Unanswered() {
			if err := data.label(study.Seed); err != nil {
				return nil, err
			}
		}
	}
	r := study.start()
	r.device = first.Device
	for i, m := range first.Models {
		r.models[i].identity, r.models[i].text.Config = identity{m.Input, m.key(r.device)}, m.Config
	}
	if first.Encoder != nil {
		r.encoder = &sentences{identity: identity{*first.Encoder, first.Encoder.key(r.device)}}
	}
	for _, part := range parts {
		r.parts = append(r.parts, part.Work)
		for stage, seconds := range part.Seconds {
			r.seconds["shards: "+stage] += seconds
		}
	}
	return r.study(ctx)
}

func checkParts(parts []*Part) error {
	if len(parts) == 0 {
		return errors.New("there are no parts to merge")
	}
	given := map[int]*Part{}
	for _, part := range parts {
		if part.WorkVersion != workVersion {
			return fmt.Errorf("%s was made by a midlayer that keeps its work differently; merge it with that one", part.Work)
		}
		if difference := parts[0].Difference(part); difference != "" {
			return fmt.Errorf("%s and %s are parts of different runs: they differ in %s", parts[0].Work, part.Work, difference)
		}
		if other := given[part.Shard.Index]; other != nil {
			return fmt.Errorf("part %s is given twice: %s and %s", part.Shard, other.Work, part.Work)
		}
		given[part.Shard.Index] = part
	}
	for index := range parts[0].Shard.Count {
		if count := parts[0].Shard.Count; given[index] == nil {
			return fmt.Errorf("part %s is missing: %d of %d are given", Shard{index, count}, len(parts), count)
		}
	}
	return nil
}

// Difference names what keeps two parts from being of one run, or is empty.
func (p *Part) Difference(other *Part) string {
	sameRows := func(a, b *Data) bool { return a.Summary == b.Summary && a.Set.Digest() == b.Set.Digest() }
	switch a, b := p.Device, other.Device; {
	case p.WorkVersion != other.WorkVersion:
		return "the version of midlayer"
	case p.Shard.Count != other.Shard.Count:
		return "the number of shards"
	case !reflect.DeepEqual(p.Settings, other.Settings):
		return "the protocol, methods or seed"
	case !slices.EqualFunc(p.Data, other.Data, sameRows):
		return "the rows"
	case !slices.EqualFunc(p.Models, other.Models, func(a, b PartModel) bool { return a.Name == b.Name }):
		return "the models"
	case (p.Encoder == nil) != (other.Encoder == nil) || p.Encoder != nil && p.Encoder.difference(*other.Encoder) != "":
		return "the sentence encoder"
	case arithmeticOf(a) != arithmeticOf(b):
		return fmt.Sprintf("the kind of device (%s and %s)", a.Name, b.Name)
	}
	for i, m := range p.Models {
		if difference := m.difference(other.Models[i].Input); difference != "" {
			return fmt.Sprintf("the %s of %s", difference, m.Name)
		}
	}
	return ""
}
