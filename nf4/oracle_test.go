package nf4

import (
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/midlayer/midlayer/safetensors"
)

func TestFixture(t *testing.T) {
	if written := compareWithBitsandbytes(t, "testdata/bitsandbytes.safetensors"); len(written) == 0 {
		t.Error("the fixture has no cases")
	}
}

func TestBitsandbytesBothWays(t *testing.T) {
	python := os.Getenv("MIDLAYER_PYTHON")
	if python == "" {
		t.Skip("set MIDLAYER_PYTHON to compare with bitsandbytes")
	}
	path := filepath.Join(t.TempDir(), "cases.safetensors")
	oracle := func(job string) string {
		command := exec.CommandContext(t.Context(), python, "../bench/peers/nf4_oracle.py", job, path)
		command.Stderr = t.Output()
		// Otherwise bitsandbytes compiles for longer than it works, and looks for kernels on the Hub.
		command.Env = append(os.Environ(), "TORCHDYNAMO_DISABLE=1", "HF_HUB_OFFLINE=1")
		text, err := command.Output()
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(string(text))
	}
	oracle("large")
	ours := compareWithBitsandbytes(t, path)
	tensors := map[string]safetensors.Tensor{}
	for name, m := range ours {
		maps.Copy(tensors, m.Tensors(name+".weight", safetensors.BF16))
		tensors[name+".expected"] = safetensors.FromFloat32s(decodeAll(m), m.Rows, m.Cols)
	}
	if err := safetensors.Save(path, tensors, nil); err != nil {
		t.Fatal(err)
	}
	if got := oracle("check"); got != strconv.Itoa(len(ours)) || len(ours) == 0 {
		t.Errorf("bitsandbytes checked %s of %d matrices", got, len(ours))
	}
}

// compareWithBitsandbytes checks each case of the oracle's file, and returns our own quantizations.
func compareWithBitsandbytes(t *testing.T, path string) map[string]*Matrix {
	file, err := safetensors.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	ours := map[string]*Matrix{}
	for _, key := range file.Names() {
		name, ok := strings.CutSuffix(key, ".input")
		if !ok {
			continue
		}
		t.Run(name, func(t *testing.T) {
			theirs, err := Read(file, name+".weight")
			if name == "fp4" {
				wantError(t, err, "FP4")
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			expected, _ := file.Tensor(name + ".expected")
			if want, _ := expected.Float32s(); !slices.Equal(decodeAll(theirs), want) {
				t.Error("the checkpoint decodes to other values than in bitsandbytes")
			}
			input, _ := file.Tensor(key)
			ours[name] = mustQuantize(t, input)
			if theirs.BlockSize == BlockSize {
				compareQuantized(t, ours[name], theirs)
			}
		})
	}
	return ours
}

func compareQuantized(t *testing.T, ours, theirs *Matrix) {
	if !slices.Equal(ours.Codes, theirs.Codes) || ours.Codebook != theirs.Codebook {
		t.Error("the 4-bit codes or the codebook differ")
	}
	a, b := ours.Nested, theirs.Nested
	if b == nil {
		return
	}
	if a.Map != b.Map {
		t.Errorf("the nested map is %v, want %v", a.Map, b.Map)
	}
	// torch sums in float32, so its offset is a few roundings from the exact mean.
	if math.Abs(float64(a.Offset-b.Offset)) > 1e-6*float64(b.Offset) {
		t.Errorf("the offset is %v, want %v", a.Offset, b.Offset)
	}
	// Its CPU kernel rounds a scale to 16 bits before it picks a byte, so a few land on a neighbour.
	different := 0
	for block, code := range a.Codes {
		if code != b.Codes[block] && b.Scales[block/b.BlockSize] != 0 { // times zero, any byte is right
			different++
		}
		bound := 0.0141*b.Scales[block/b.BlockSize] + 2e-6*b.Offset
		if gap := ours.Scale(block) - theirs.Scale(block); max(gap, -gap) > bound {
			t.Fatalf("the scale of block %d is %v, want %v", block, ours.Scale(block), theirs.Scale(block))
		}
	}
	t.Logf("%d weights; %d of %d nested bytes differ", ours.Rows*ours.Cols, different, len(a.Codes))
	if different > 3+len(a.Codes)/100 {
		t.Error("more than 1% of nested bytes differ")
	}
}
