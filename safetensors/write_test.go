package safetensors

import (
	"bytes"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func checkHolds(t rapid.TB, file *File, want map[string]Tensor) {
	t.Helper()
	if got := file.Names(); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("the file holds %q", got)
	}
	for name, tensor := range want {
		got, _ := file.Tensor(name)
		if got.DType != tensor.DType || !slices.Equal(got.Shape, tensor.Shape) || !bytes.Equal(got.Data, tensor.Data) {
			t.Fatalf("tensor %q is %v, want %v", name, got, tensor)
		}
	}
}

var anyTensor = rapid.Custom(func(t *rapid.T) Tensor {
	dtype := rapid.SampledFrom(slices.Sorted(maps.Keys(dtypeBits))).Draw(t, "dtype")
	shape := rapid.SliceOfN(rapid.IntRange(0, 4), 0, 3).Draw(t, "shape")
	if dtype.Bits() < 8 {
		shape = append(shape, 4)
	}
	size, _ := dtype.Size(shape)
	return Tensor{dtype, shape, rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "data")}
})

// Saving, and streaming in any order and any pieces, give the same bytes, which read back.
func TestRoundTrip(t *testing.T) {
	folder := t.TempDir()
	saved, streamed := filepath.Join(folder, "saved"), filepath.Join(folder, "streamed")
	rapid.Check(t, func(t *rapid.T) {
		tensors := rapid.MapOfN(rapid.String(), anyTensor, 0, 6).Draw(t, "tensors")
		metadata := rapid.MapOfN(rapid.String(), rapid.String(), 0, 3).Draw(t, "metadata")
		must(t, Save(saved, tensors, metadata))

		w, err := Create(streamed, Entries(tensors), metadata)
		must(t, err)
		defer w.Close()
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(tensors))).Draw(t, "order") {
			for piece := range slices.Chunk(tensors[name].Data, rapid.IntRange(1, 50).Draw(t, "piece")) {
				must(t, w.Append(name, piece))
			}
		}
		must(t, w.Commit())
		a, _ := os.ReadFile(saved)
		if b, _ := os.ReadFile(streamed); !bytes.Equal(a, b) {
			t.Fatalf("saved %q but streamed %q", a, b)
		}

		file, err := Open(saved)
		must(t, err)
		defer file.Close()
		checkHolds(t, file, tensors)
		if !maps.Equal(file.Metadata, metadata) {
			t.Fatalf("the metadata is %q", file.Metadata)
		}
		for name, tensor := range file.tensors {
			if tensor.offset%max(tensor.DType.Bits()/8, 1) != 0 {
				t.Fatalf("tensor %q is unaligned", name)
			}
		}
	})
}

func TestFailedWriteLeavesTheOldFile(t *testing.T) {
	folder := t.TempDir()
	path := put(t, folder, "a.safetensors", []byte("old"))
	pair := []int{2}
	declare := func(entries ...Entry) error {
		_, err := Create(path, entries, nil)
		return err
	}
	w, err := Create(path, []Entry{{"a", U8, pair}}, nil)
	must(t, err)
	wantError(t, w.Append("b", nil), path, `"b" was not declared`)
	for want, err := range map[string]error{
		"lacks 1 bytes":       Save(path, map[string]Tensor{"a": {U8, pair, []byte{1}}}, nil),
		"room for 2 more":     Save(path, map[string]Tensor{"a": {U8, pair, []byte{1, 2, 3}}}, nil),
		"is not UTF-8":        Save(path, nil, map[string]string{"a": "\xff"}),
		"lacks 2 bytes":       w.Commit(),
		"appears twice":       declare(Entry{"a", U8, pair}, Entry{"a", F32, pair}),
		"unknown element":     declare(Entry{"a", "", pair}),
		"impossible shape":    declare(Entry{"a", U8, []int{-1}}),
		`"__metadata__" cann`: declare(Entry{metadataKey, U8, pair}),
	} {
		wantError(t, err, path, want)
	}
	must(t, w.Close())
	must(t, w.Close())
	wantError(t, w.Append("a", []byte{1}), path)
	wantError(t, Save(folder, nil, nil), folder, "not a regular file")
	wantError(t, Save(filepath.Join(folder, "absent", "a"), nil, nil), filepath.Join("absent", "a")+":")
	entries, _ := os.ReadDir(folder)
	if content, _ := os.ReadFile(path); string(content) != "old" || len(entries) != 1 {
		t.Errorf("the folder holds %v, and the file %q", entries, content)
	}
}

func TestReplacedFileStaysPrivate(t *testing.T) {
	path := put(t, t.TempDir(), "a.safetensors", nil)
	must(t, os.Chmod(path, 0o600))
	before, _ := os.Stat(path)
	must(t, Save(path, nil, nil))
	if after, _ := os.Stat(path); after.Mode() != before.Mode() {
		t.Errorf("the mode went from %v to %v", before.Mode(), after.Mode())
	}
}

// The reference library reads a tensor of every type from our file, and we read what it writes.
func TestReferenceLibraryBothWays(t *testing.T) {
	python := os.Getenv("MIDLAYER_PYTHON")
	if python == "" {
		t.Skip("set MIDLAYER_PYTHON to compare with the safetensors library")
	}
	tensors := map[string]Tensor{}
	for dtype, bits := range dtypeBits {
		tensors[string(dtype)] = Tensor{dtype, []int{2, 4}, bytes.Repeat([]byte{byte(bits)}, bits)}
	}
	ours, theirs := filepath.Join(t.TempDir(), "ours"), filepath.Join(t.TempDir(), "theirs")
	must(t, Save(ours, tensors, map[string]string{"note": "<é\n>"}))
	command := exec.CommandContext(t.Context(), python, "-c", `
import sys, numpy, safetensors, safetensors.numpy
for name, tensor in safetensors.deserialize(open(sys.argv[1], "rb").read()):
    assert (tensor["dtype"], tensor["shape"], set(tensor["data"])) == (name, [2, 4], {len(tensor["data"])}), tensor
with safetensors.safe_open(sys.argv[1], "numpy") as file:
    tensors = {name: file.get_tensor(name) for name in ("F16", "I64", "U8")}
    safetensors.numpy.save_file(tensors, sys.argv[2], file.metadata())`, ours, theirs)
	command.Stderr = t.Output()
	must(t, command.Run())
	file := mustOpen(t, theirs)
	checkHolds(t, file, map[string]Tensor{"F16": tensors["F16"], "I64": tensors["I64"], "U8": tensors["U8"]})
	if got := file.Metadata["note"]; got != "<é\n>" {
		t.Errorf("the metadata came back as %q", got)
	}
}
