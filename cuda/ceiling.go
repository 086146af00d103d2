package cuda

import (
	"math/rand/v2"

	"github.com/midlayer/midlayer/ptx"
)

// Ceiling is a kernel that does nothing but read, or nothing but multiply, for benchmarks to time.
type Ceiling struct {
	owned
	// Amount is the bytes read, or the floating-point operations done, by one call of Queue.
	Amount float64
	Queue  func()
}

// NewReadCeiling reads a buffer of about the given size, which should be many times that of L2.
func (b *Backend) NewReadCeiling(bytes int) (*Ceiling, error) {
	const rounds = 4
	blocks := ceilDiv(bytes, rounds*ptx.ReadRoundBytes)
	bytes = blocks * rounds * ptx.ReadRoundBytes
	return newCeiling(b, ptx.ReadCeiling{}, blocks, rounds, bytes, float64(bytes))
}

// NewMathCeiling keeps every multiprocessor's tensor cores busy for so many rounds.
func (b *Backend) NewMathCeiling(rounds int) (*Ceiling, error) {
	blocks := b.device.Multiprocessors
	return newCeiling(b, ptx.MathCeiling{}, blocks, rounds, ptx.MathSourceBytes, float64(blocks*rounds)*ptx.MathRoundOperations)
}

func newCeiling[Spec ptx.Spec](b *Backend, spec Spec, blocks, rounds, sourceBytes int, amount float64) (*Ceiling, error) {
	memory, err := b.allocate(sourceBytes + blocks*ptx.CeilingThreads*4)
	if err != nil {
		return nil, err
	}
	noise, random := make([]uint16, 1<<19), rand.New(rand.NewPCG(1, 2))
	for i := range noise {
		noise[i] = narrow(float32(random.NormFloat64()))
	}
	for offset := 0; offset < sourceBytes; offset += 2 * len(noise) {
		b.write(memory.at(offset), bytesOf(noise)[:min(2*len(noise), sourceBytes-offset)])
	}
	geometry := ptx.Geometry{Grid: [3]int{blocks, 1, 1}, Threads: ptx.CeilingThreads}
	args := ptx.CeilingArgs{Dst: memory.at(sourceBytes), Src: memory.at(0), Rounds: ptx.Int(rounds)}
	return &Ceiling{owned{memory, b}, amount, func() { launch(b, spec, geometry, args) }}, nil
}
