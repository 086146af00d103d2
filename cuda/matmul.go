package cuda

import (
	"fmt"

	"github.com/midlayer/midlayer/ptx"
	"github.com/midlayer/midlayer/tensor"
)

// MatMulPlan is a kernel and a way to share out its work.
type MatMulPlan struct {
	Kernel ptx.MatMul
	// Parts is the most blocks that a patch of the last wave is split among, on average.
	// 1 leaves every patch whole.
	Parts int
}

func (p MatMulPlan) String() string { return fmt.Sprintf("%s/parts=%d", p.Kernel, p.Parts) }

// Pin makes every matmul whose weights suit the plan's kernel use that plan, for sweeps and tests.
// nil brings the usual choice back.
func (b *Backend) Pin(plan *MatMulPlan) { b.pinned = plan }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (p MatMulPlan) schedule(tokens int, layout ptx.WeightLayout, multiprocessors int) (ptx.Schedule, ptx.Geometry) {
	patches, blocks := p.Kernel.Patches(tokens, layout), multiprocessors*p.Kernel.Resident
	quota := 0
	if groups, lastWave := ptx.Groups(layout.Cols), patches%blocks; p.Parts > 1 && lastWave > 0 {
		quota = max(ceilDiv(lastWave*groups, blocks), ceilDiv(groups, p.Parts))
	}
	return p.Kernel.Schedule(tokens, layout, blocks, quota)
}

// planFor returns the fastest plan whose kernel passes its check.
func (b *Backend) planFor(l *linear, tokens int) MatMulPlan {
	if b.pinned != nil && b.pinned.Kernel.Dense == l.layout.Dense {
		return *b.pinned
	}
	for l.plannedTokens != tokens && b.err == nil {
		l.plan = fastestPlan(b.matMuls[l.layout.Dense], tokens, l.layout, b.device)
		if b.trustMatMul(l.plan.Kernel) {
			l.plannedTokens = tokens
		}
	}
	return l.plan
}

// MatMul implements tensor.Backend.
func (b *Backend) MatMul(dst, src tensor.Tensor, layer tensor.Linear, mode tensor.WriteMode) {
	if dst.Rows == 0 {
		return
	}
	l := layer.(*linear)
	plan := b.planFor(l, dst.Rows)
	if b.err != nil {
		return
	}
	args := l.args
	args.Dst, args.DstPanelBytes = addressOf(dst), panelBytesOf(dst)
	args.Src, args.SrcPanelBytes = addressOf(src), panelBytesOf(src)
	args.Partials, args.Arrivals = b.partials.at(0), b.arrivals.at(0)
	args.Tokens = ptx.Int(dst.Rows)
	switch {
	case l.activation == tensor.GatedSiLU:
		args.Epilogue = ptx.ApplyGate
	case l.activation == tensor.GELU:
		args.Epilogue = ptx.ApplyGELU
	case mode == tensor.Add:
		args.Epilogue = ptx.AddFloats
	}
	var geometry ptx.Geometry
	args.Schedule, geometry = plan.schedule(dst.Rows, l.layout, b.device.Multiprocessors)
	launch(b, plan.Kernel, geometry, args)
}
