package cpu

import (
	"errors"
	"fmt"

	"github.com/midlayer/midlayer/nf4"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/internal/simd"
)

// linear is a layer's weights, packed into panels of simd.Panel outputs. No panel spans two parts.
type linear struct {
	*allocation
	inputs, outputs int
	activation      tensor.Activation
	quantized       bool
	panels          []panel // under SwiGLU, panels of gate and of up alternate
	segments        []segment

	// These serve MatMulSample. A layer is screenable if it is one dense matrix with no bias or activation.
	screenable bool
	measured   bool
	maxNorm    float64 // the largest Euclidean norm of a row of weights, once measured
}

// panel holds the weights of up to simd.Panel outputs. They are transposed, so that each lane of a
// vector belongs to one output.
type panel struct {
	output, outputs int
	bias            []float32 // simd.Panel values, or nil
	weights         []byte

	dtype safetensors.DType // of dense weights

	scaleCodes []byte
	segments   []segment
	format     *simd.Format
}

// segment is consecutive quantization blocks of a panel. Under double quantization, the scales of a
// group of blocks share a factor. A segment ends wherever the factor of any of the panel's rows changes.
type segment struct {
	blocks  int
	factors [simd.Panel]float32
}

// NewLinear implements [tensor.Memory].
func (b *Backend) NewLinear(spec tensor.LinearSpec) (tensor.Linear, error) {
	if err := checkLinear(spec); err != nil {
		return nil, err
	}
	l := &linear{outputs: spec.Outputs(), activation: spec.Activation, quantized: spec.Quantized()}
	_, l.inputs = spec.Shape()
	l.screenable = !l.quantized && l.activation == tensor.Identity && len(spec.Parts) == 1 && spec.Parts[0].Bias == nil
	size, panels := 0, 0
	for _, part := range spec.Parts {
		rows, _ := part.Shape()
		size += ceilDiv(rows, simd.Panel) * l.panelBytes(part)
		panels += ceilDiv(rows, simd.Panel)
	}
	scaleBytes := 0
	if l.quantized {
		scaleBytes = l.inputs / simd.Block * simd.Panel
	}
	memory, err := b.memory.allocate(size + panels*scaleBytes)
	if err != nil {
		return nil, err
	}
	l.allocation = memory

	l.panels = make([]panel, panels)
	weights, scaleCodes := l.bytes[:size], l.bytes[size:]
	index, step, output := 0, 1, 0
	for i, part := range spec.Parts {
		if spec.Activation == tensor.GatedSiLU {
			index, step, output = i, 2, 0
		}
		rows, _ := part.Shape()
		var format *simd.Format
		if l.quantized {
			format = b.formatOf(part.NF4)
		}
		for row := 0; row < rows; row, index = row+simd.Panel, index+step {
			p := &l.panels[index]
			*p = panel{output: output + row, outputs: min(simd.Panel, rows-row), format: format}
			p.weights, weights = weights[:l.panelBytes(part)], weights[l.panelBytes(part):]
			p.scaleCodes, scaleCodes = scaleCodes[:scaleBytes], scaleCodes[scaleBytes:]
			p.fill(part, row)
		}
		output += rows
	}
	// Put all segments in one array, so that a matmul reads them sequentially like the weights.
	for _, p := range l.panels {
		l.segments = append(l.segments, p.segments...)
	}
	rest := l.segments
	for i := range l.panels {
		p := &l.panels[i]
		p.segments, rest = rest[:len(p.segments)], rest[len(p.segments):]
	}
	return l, nil
}

func checkLinear(spec tensor.LinearSpec) error {
	if len(spec.Parts) == 0 {
		return errors.New("cpu: a linear layer has no weights")
	}
	for i, part := range spec.Parts {
		var err error
		if part.NF4 != nil {
			err = part.NF4.Check()
		} else {
			_, err = checkMatrix(part.Dense)
		}
		if err != nil {
			return err
		}
		rows, cols := part.Shape()
		firstRows, firstCols := spec.Parts[0].Shape()
		switch {
		case rows < 1 || cols < 1 || cols != firstCols:
			return fmt.Errorf("cpu: part %d of a linear layer with %d inputs is %d×%d", i, firstCols, rows, cols)
		case part.Bias != nil && len(part.Bias) != rows:
			return fmt.Errorf("cpu: part %d of a linear layer has %d outputs and %d biases", i, rows, len(part.Bias))
		case spec.Activation == tensor.GatedSiLU && (len(spec.Parts) != 2 || rows != firstRows):
			return errors.New("cpu: a gated layer needs two parts of equal size")
		}
	}
	return nil
}

func (l *linear) panelBytes(part tensor.Part) int {
	switch {
	case l.quantized:
		return l.inputs / simd.Block * simd.BlockBytes
	case denseType(part) == safetensors.F32:
		return l.inputs * simd.Panel * 4
	}
	return l.inputs * simd.Panel * 2
}

// denseType is the element type that holds a part's weights without rounding.
func denseType(part tensor.Part) safetensors.DType {
	if part.NF4 != nil {
		return safetensors.F32
	}
	return part.Dense.DType
}

// fill packs a panel from the rows of a part, starting at the given row.
func (p *panel) fill(part tensor.Part, row int) {
	_, cols := part.Shape()
	if part.Bias != nil {
		p.bias = make([]float32, simd.Panel)
		copy(p.bias, part.Bias[row:])
	}
	p.dtype = denseType(part)
	switch {
	case p.format != nil:
		interleave(simd.Cast[[4]byte](p.weights), simd.Cast[[4]byte](part.NF4.Codes)[row*cols/8:], p.outputs)
		p.fillScales(part.NF4, row)
	case part.NF4 != nil:
		decoded := make([]float32, p.outputs*cols)
		part.NF4.Decode(decoded, row*cols)
		interleave(simd.Cast[float32](p.weights), decoded, p.outputs)
	case p.dtype == safetensors.F32:
		interleave(simd.Cast[[4]byte](p.weights), simd.Cast[[4]byte](part.Dense.Data)[row*cols:], p.outputs)
	default:
		interleave(simd.Cast[[2]byte](p.weights), simd.Cast[[2]byte](part.Dense.Data)[row*cols:], p.outputs)
	}
}

// interleave transposes rows of src into the first columns of dst, which is [width, simd.Panel].
func interleave[T any](dst, src []T, rows int) {
	const kBlock = 128 // this many rows of dst stay in the L1 cache while all columns are filled
	width := len(dst) / simd.Panel
	for from := 0; from < width; from += kBlock {
		count := min(kBlock, width-from)
		row := 0
		for ; row+4 <= rows; row += 4 {
			at := src[row*width+from:]
			a, b, c, d := at[:count], at[width:][:count], at[2*width:][:count], at[3*width:][:count]
			for k := range a {
				four := (*[4]T)(dst[(from+k)*simd.Panel+row:])
				four[0], four[1], four[2], four[3] = a[k], b[k], c[k], d[k]
			}
		}
		for ; row < rows; row++ {
			for k, value := range src[row*width+from:][:count] {
				dst[(from+k)*simd.Panel+row] = value
			}
		}
	}
}

// formatOf describes a matrix to the kernels, which expect double quantization. Plain float32 scales are
// expressed in that form: each scale is the factor of a group of one block, and scale code 0 means 1.
func (b *Backend) formatOf(m *nf4.Matrix) *simd.Format {
	if m.Nested == nil {
		return b.kernels.NewFormat(&m.Codebook, &[256]float32{1}, 0, b.precision)
	}
	return b.kernels.NewFormat(&m.Codebook, &m.Nested.Map, m.Nested.Offset, b.precision)
}

func (p *panel) fillScales(m *nf4.Matrix, row int) {
	blocks, repeats := m.Cols/simd.Block, m.BlockSize/simd.Block
	factors, group := m.Scales, repeats // group is the number of kernel blocks that share a factor
	if m.Nested != nil {
		factors, group = m.Nested.Scales, repeats*m.Nested.BlockSize
		for j := range p.outputs {
			source, used := (row+j)*blocks/repeats, (row+j)*blocks%repeats
			for block := range blocks {
				p.scaleCodes[block*simd.Panel+j] = m.Nested.Codes[source]
				used++
				if used == repeats {
					source, used = source+1, 0
				}
			}
		}
	}
	for block := 0; block < blocks; {
		next := segment{blocks: blocks - block}
		for j := range p.outputs {
			at := (row+j)*blocks + block
			next.factors[j] = factors[at/group]
			next.blocks = min(next.blocks, group-at%group)
		}
		p.segments = append(p.segments, next)
		block += next.blocks
	}
}
