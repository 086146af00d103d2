package simd

import "unsafe"

const (
	// Panel is the number of columns that a product computes at once.
	Panel = 32
	// Tile is a number of rows that every float32 product divides among its registers with none left over.
	Tile = 12
	// line is the number of float32 values in a cache line.
	line = 16
)

// Rows is a matrix whose rows start Stride elements apart.
type Rows struct {
	Data   []float32
	Stride int
}

// At returns the matrix that starts at the given element.
func (r Rows) At(row, col int) Rows { return Rows{r.Data[row*r.Stride+col:], r.Stride} }

// Row returns the first cols elements of a row.
func (r Rows) Row(row, cols int) []float32 { return r.Data[row*r.Stride:][:cols] }

func (r Rows) panel(rows int) []float32 { return r.Data[:(rows-1)*r.Stride+Panel] }

// Spread returns a stride for rows of the given width that is an odd number of cache lines, so that
// a column does not crowd into a few sets of the cache.
func Spread(cols int) int { return ((cols+line-1)/line | 1) * line }

// Grow gives a scratch buffer the wanted length, on a cache line. Its contents are undefined.
func Grow[T any](buffer *[]T, length int) []T {
	if cap(*buffer) < length {
		// The allocator starts anything past its size classes on a page. The unused end also keeps
		// prefetching from running on into a buffer that another thread writes.
		const unused = 32 << 10
		size := max(length, 2*cap(*buffer))
		*buffer = make([]T, size+unused/int(unsafe.Sizeof(*new(T))))[:size:size]
	}
	return (*buffer)[:length]
}

// Lookahead is the number of bytes past those in use that a product asks memory for.
const Lookahead = 8192

// Prefetch asks memory for the start of data, up to Lookahead bytes, and does not wait.
func Prefetch[T any](s *Set, data []T) {
	if len(data) == 0 {
		return
	}
	// A processor may ignore a hint. On Zen 5, asking twice for scattered data halves the later wait.
	for range 2 {
		s.prefetch((*byte)(unsafe.Pointer(&data[0])), min(Lookahead, len(data)*int(unsafe.Sizeof(data[0]))))
	}
}

// Move copies src to dst, or adds it, for at least one row of at most Panel columns.
func (s *Set) Move(dst, src Rows, rows, cols int, add bool) {
	switch {
	case cols == Panel && add:
		s.addPanel(dst.panel(rows), dst.Stride, src.panel(rows), src.Stride, rows)
	case cols == Panel:
		s.copyPanel(dst.panel(rows), dst.Stride, src.panel(rows), src.Stride, rows)
	case add:
		for row := range rows {
			s.AddScaled(dst.Row(row, cols), src.Row(row, cols), 1)
		}
	default:
		for row := range rows {
			copy(dst.Row(row, cols), src.Row(row, cols))
		}
	}
}

// Transpose fills dst, [depth, Panel], so that its column j is src[starts[j]:][:depth].
func (s *Set) Transpose(dst, src []float32, starts *[Panel]int, depth int) {
	for _, start := range starts {
		_ = src[start : start+depth]
	}
	whole := depth / line * line
	if whole > 0 {
		s.transpose(dst[:whole*Panel], src, starts, whole)
	}
	if whole < depth {
		transposePortable(dst[whole*Panel:], src[whole:], starts, depth-whole)
	}
}

// Left is the left side of a product: element (i, k) is Data[i × Stride + k × Step].
type Left struct {
	Data         []float32
	Stride, Step int
	Rows, Depth  int // at least 1
}

// Left returns the first rows and columns as the left side of a product.
func (r Rows) Left(rows, depth int) Left { return Left{r.Data, r.Stride, 1, rows, depth} }

func (a Left) checked() []float32 { return a.Data[:(a.Rows-1)*a.Stride+(a.Depth-1)*a.Step+1] }

// Product sets Panel columns of c to a·b, or adds that. Each element takes its terms one by one in
// order, so cutting the depth into several calls changes nothing.
func (s *Set) Product(c Rows, a Left, b Rows, add bool) {
	s.productF32(c.panel(a.Rows), c.Stride, a.checked(), a.Stride, a.Step, b.panel(a.Depth), b.Stride, a.Rows, a.Depth, add)
}

// ProductF16 is Product for a packed b of float16 values.
func (s *Set) ProductF16(c Rows, a Left, b []uint16, add bool) {
	s.productF16(c.panel(a.Rows), c.Stride, a.checked(), a.Stride, a.Step, b[:a.Depth*Panel], Panel, a.Rows, a.Depth, add)
}

// ProductBF16 is Product for a packed b of bfloat16 values.
func (s *Set) ProductBF16(c Rows, a Left, b []uint16, add bool) {
	s.productBF16(c.panel(a.Rows), c.Stride, a.checked(), a.Stride, a.Step, b[:a.Depth*Panel], Panel, a.Rows, a.Depth, add)
}
