package cuda

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/midlayer/midlayer/ptx"
	"github.com/midlayer/midlayer/tensor"
)

// linear is a layer in the layout of the matmul kernels, in one allocation.
type linear struct {
	owned
	layout     ptx.WeightLayout
	activation tensor.Activation
	args       ptx.MatMulArgs // those that do not depend on the call
}

// sourceRow is the origin of a stored row. Padding has none.
type sourceRow struct {
	part, row int
	present   bool
}

// storedRows lists the rows in the kernels' order: the parts one after another or, for a gate,
// eight rows of each in turn, which puts a gate and what it scales in the same thread.
func storedRows(spec tensor.LinearSpec) (rows []sourceRow) {
	if spec.Activation == tensor.GatedSiLU {
		for first, outputs := 0, spec.Outputs(); first < outputs; first += 8 {
			for i := range ptx.TileRows {
				rows = append(rows, sourceRow{i / 8, first + i%8, first+i%8 < outputs})
			}
		}
		return rows
	}
	for index, part := range spec.Parts {
		count, _ := part.Shape()
		for row := range count {
			rows = append(rows, sourceRow{index, row, true})
		}
	}
	return rows
}

// NewLinear implements tensor.Backend.
func (b *Backend) NewLinear(spec tensor.LinearSpec) (_ tensor.Linear, err error) {
	_, cols := spec.Shape()
	rows := storedRows(spec)
	layout := ptx.WeightLayout{Rows: len(rows), Cols: cols, Dense: !spec.Quantized()}
	rows = append(rows, make([]sourceRow, layout.Tiles()*ptx.TileRows-len(rows))...)
	p := packer{spec, rows, layout, b.target}
	l := &linear{owned: owned{backend: b}, layout: layout, activation: spec.Activation}
	l.args = ptx.MatMulArgs{Outputs: ptx.Int(spec.Outputs()), Tiles: ptx.Int(layout.Tiles()), Groups: ptx.Int(ptx.Groups(cols))}

	type section struct {
		pointer *ptx.Pointer
		data    []byte
	}
	sections := []section{{&l.args.Bias, bytesOf(p.bias())}}
	if !layout.Dense {
		scales := p.scales()
		l.args.NestedShift = ptx.Int(scales.shift)
		sections = append(sections, section{&l.args.Scales, scales.codes}, section{&l.args.RowInfo, bytesOf(scales.rows)},
			section{&l.args.Tables, bytesOf([]ptx.Tables{scales.tables})}, section{&l.args.Nested, bytesOf(scales.nested)})
	}
	// All sections but the last are multiples of 256 bytes, so each starts aligned.
	size := layout.Bytes()
	for _, s := range sections {
		size += len(s.data)
	}
	if l.buffer, err = b.allocate(size); err != nil {
		return nil, err
	}
	l.args.Weights = l.at(0)
	err = b.uploadWeights(l.args.Weights, p)
	offset := layout.Bytes()
	for _, s := range sections {
		*s.pointer = l.at(offset)
		err = errors.Join(err, b.upload(*s.pointer, s.data))
		offset += len(s.data)
	}
	if err != nil {
		return nil, errors.Join(err, b.release(l.buffer))
	}
	return l, nil
}

// uploadWeights repacks band by band on all cores, so the host never holds a second copy.
func (c *card) uploadWeights(dst ptx.Pointer, p packer) error {
	bands := p.layout.Tiles() / ptx.BandTiles
	bandBytes := p.layout.Bytes() / bands
	failures := make([]error, min(bands, runtime.GOMAXPROCS(0)))
	var taken atomic.Int64
	var workers sync.WaitGroup
	for worker := range failures {
		workers.Go(func() {
			packed := make([]byte, bandBytes)
			for band := int(taken.Add(1) - 1); band < bands && failures[worker] == nil; band = int(taken.Add(1) - 1) {
				p.packBand(packed, band)
				failures[worker] = c.upload(dst+ptx.Pointer(band*bandBytes), packed)
			}
		})
	}
	workers.Wait()
	return errors.Join(failures...)
}

// packer rearranges a layer on the host.
type packer struct {
	spec   tensor.LinearSpec
	rows   []sourceRow
	layout ptx.WeightLayout
	target ptx.Target
}

func (p packer) bias() []float32 {
	bias := make([]float32, len(p.rows))
	for i, source := range p.rows {
		if values := p.spec.Parts[source.part].Bias; source.present && values != nil {
			bias[i] = values[source.row]
		}
	}
	return bias
}

func (p packer) packBand(dst []byte, band int) {
	clear(dst)
	var values []float32
	if p.layout.Dense {
		values = make([]float32, p.layout.Cols)
	}
	blockBytes := p.layout.SheetOffset(0, 1)
	for i, source := range p.rows[band*ptx.BandRows:][:ptx.BandRows] {
		if !source.present {
			continue
		}
		part, quad, lower := p.spec.Parts[source.part], i%8, i%ptx.TileRows/8
		sheets := dst[p.layout.SheetOffset(i/ptx.TileRows, 0):]
		if p.layout.Dense {
			part.Row(values, source.row)
			for col, value := range values {
				at := col/ptx.BlockCols*blockBytes + (col>>2&2+lower)*ptx.SheetBytes + ptx.ChunkOffset(quad, col>>4&3) + col&7*2
				binary.LittleEndian.PutUint16(sheets[at:], p.target.Narrow(value))
			}
			continue
		}
		codes := part.NF4.Codes[source.row*p.layout.Cols/2:][:p.layout.Cols/2]
		for piece := range len(codes) / 8 {
			chunk := sheets[piece>>2*blockBytes+ptx.ChunkOffset(quad, piece&3):][:16]
			eight := binary.LittleEndian.Uint64(codes[8*piece:])
			binary.LittleEndian.PutUint64(chunk, binary.LittleEndian.Uint64(chunk)|spread(eight)<<(8*lower))
			binary.LittleEndian.PutUint64(chunk[8:], binary.LittleEndian.Uint64(chunk[8:])|spread(eight>>16)<<(8*lower))
		}
	}
}

// spread moves bytes 0, 4, 1 and 5 to the even bytes, in that order: two words of a chunk.
func spread(x uint64) uint64 {
	return x&0xff | x>>16&(0xff<<16) | x<<24&(0xff<<32) | x<<8&(0xff<<48)
}

// packedScales is the second level of an NF4 layer, as ptx.RowInfo describes it.
type packedScales struct {
	codes  []byte
	nested []float32
	rows   []ptx.RowInfo
	tables ptx.Tables
	shift  int
}

// nestedShift returns log₂ of the blocks that share a second-level scale, if all parts are
// double-quantized alike.
func (p packer) nestedShift() (shift int, alike bool) {
	first := p.spec.Parts[0].NF4
	for _, part := range p.spec.Parts {
		m := part.NF4
		if m.Nested == nil || m.BlockSize != first.BlockSize || m.Nested.BlockSize != first.Nested.BlockSize || m.Nested.Map != first.Nested.Map {
			return 0, false
		}
	}
	blocks := uint(first.BlockSize / ptx.BlockCols * first.Nested.BlockSize)
	if bits.OnesCount(blocks) != 1 {
		return 0, false
	}
	return bits.TrailingZeros(blocks), true
}

// scales keeps double quantization as it is. Any other layer gets a second-level scale for every
// block, under a first level that is always 1.
func (p packer) scales() packedScales {
	shift, alike := p.nestedShift()
	s := packedScales{codes: make([]byte, p.layout.ScaleBytes()), rows: make([]ptx.RowInfo, len(p.rows)), shift: shift}
	first := p.spec.Parts[0].NF4
	for pair := range s.tables.Pairs {
		s.tables.Pairs[pair] = uint32(p.target.Narrow(first.Codebook[pair>>4])) | uint32(p.target.Narrow(first.Codebook[pair&15]))<<16
	}
	if s.tables.Map[0] = 1; alike {
		s.tables.Map = first.Nested.Map
	}

	rowBlocks := p.layout.Cols / ptx.BlockCols
	partStarts := make([]int, len(p.spec.Parts))
	for index, part := range p.spec.Parts {
		partStarts[index] = len(s.nested) << shift
		if alike {
			s.nested = append(s.nested, part.NF4.Nested.Scales...)
			continue
		}
		for block := range part.NF4.Rows * rowBlocks {
			s.nested = append(s.nested, part.NF4.Scale(block*ptx.BlockCols/part.NF4.BlockSize))
		}
	}
	// The last row's padding blocks look past the end.
	s.nested = append(s.nested, make([]float32, ptx.GroupBlocks)...)

	for i, source := range p.rows {
		if !source.present {
			continue
		}
		s.rows[i].FirstBlock = uint32(partStarts[source.part] + source.row*rowBlocks)
		if m := p.spec.Parts[source.part].NF4; alike {
			s.rows[i].Offset = m.Nested.Offset
			for block := range rowBlocks {
				code := m.Nested.Codes[(source.row*rowBlocks+block)*ptx.BlockCols/m.BlockSize]
				s.codes[p.layout.ScaleOffset(i/ptx.TileRows, i%ptx.TileRows, block)] = code
			}
		}
	}
	return s
}
