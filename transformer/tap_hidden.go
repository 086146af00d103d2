package transformer

import (
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/transformer/internal/scratch"
)

// selection is groups of nodes, as the backend's Pool takes them.
type selection struct {
	groups, members             []int32
	groupsTensor, membersTensor tensor.Tensor
}

// selectEach makes a group of each node.
func selectEach(nodes []int32) selection {
	groups := make([]int32, 0, 2*len(nodes))
	for i := range nodes {
		groups = append(groups, int32(i), 1)
	}
	return selection{groups: groups, members: nodes}
}

func (s *selection) len() int { return len(s.groups) / 2 }

func (s *selection) upload(arena *scratch.Arena, name string) {
	s.groupsTensor = arena.Ints(name+" groups", 2, s.groups)
	s.membersTensor = arena.Ints(name+" members", 1, s.members)
}

// pool reduces the groups from to to-1 into the first rows of dst, and returns those.
func (s *selection) pool(backend tensor.Backend, dst, src tensor.Tensor, from, to int, reduction tensor.Reduction) tensor.Tensor {
	dst = dst.Slice(0, to-from)
	backend.Pool(dst, src, s.groupsTensor.Slice(from, to), s.membersTensor, reduction)
	return dst
}

// hiddenTap serves one HiddenHook in one batch.
type hiddenTap struct {
	HiddenHook
	selection
	views [][][]float32 // each row's entry in its capture
}

func (p *pass) newHiddenTap(hook HiddenHook, captures []Capture) *hiddenTap {
	tap := &hiddenTap{HiddenHook: hook}
	for _, b := range p.branches {
		first := len(tap.members)
		tap.members = b.appendNodes(tap.members, b.focusStart(hook.Pool != Last), len(b.Tokens))
		tap.groups = append(tap.groups, int32(first), int32(len(tap.members)-first))
	}
	if hook.Pool == EveryToken {
		tap.selection = selectEach(tap.members)
	}
	room := make([][]float32, len(p.branches)*len(hook.Layers))
	for _, b := range p.branches {
		own := take(&room, len(hook.Layers))
		tap.views, captures[b.index].Hidden = append(tap.views, own), append(captures[b.index].Hidden, own)
	}
	return tap
}

// captureHidden pools the residual stream for the hooks on a layer and reads it into place.
func (p *pass) captureHidden(layer int) {
	for _, tap := range p.hidden {
		for i, wanted := range tap.Layers {
			if wanted == layer {
				p.readHidden(tap, i)
			}
		}
	}
}

// readHidden allocates as late as it can: clearing memory then overlaps with the device's work.
func (p *pass) readHidden(tap *hiddenTap, entry int) {
	width, reduction := p.Config.Hidden, tensor.Mean
	if tap.Pool == Max {
		reduction = tensor.Max
	}
	states := make([]float32, tap.len()*width)
	for from, to := range pieces(0, tap.len(), p.size) {
		p.backend.Read(states[from*width:to*width], tap.pool(p.backend, p.pooled, p.residual, from, to, reduction))
	}
	for row, b := range p.branches {
		tokens := len(b.Tokens) - b.focusStart(tap.Pool == EveryToken)
		tap.views[row][entry] = take(&states, tokens*width)
	}
}

// take cuts count elements off the front of rest, so that appending to them cannot reach it.
func take[T any](rest *[]T, count int) []T {
	front := (*rest)[:count:count]
	*rest = (*rest)[count:]
	return front
}
