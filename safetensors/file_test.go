package safetensors

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1") // the command line, parsed later, can override it
	os.Exit(m.Run())
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t rapid.TB, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) || strings.Contains(err.Error(), "\n") || len(err.Error()) > 1000 {
			t.Errorf("got error %.1000q, want one short line with %q", fmt.Sprint(err), fragment)
		}
	}
}

func assemble(header string, data []byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
}

func describe(name, dtype, shape, offsets string) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%s]}`, name, dtype, shape, offsets)
}

func put(t *testing.T, folder, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(folder, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, content, 0o666))
	return path
}

func mustOpen(t *testing.T, path string) *File {
	t.Helper()
	file, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}

func floatsOf(t *testing.T, file *File, name string) []float32 {
	t.Helper()
	tensor, _ := file.Tensor(name)
	values, err := tensor.Float32s()
	must(t, err)
	return values
}

func TestUnalignedData(t *testing.T) {
	header := "{" + describe("brain", "BF16", "2", "1,5") + "," + describe("flag", "BOOL", "", "0,1") + "," +
		describe("half", "F16", "1,2", "5,9") + "," + describe("single", "F32", "2", "9,17") + `,"__metadata__":null}`
	data := []byte{1, 0xc0, 0x3f, 0x00, 0xc0, 0x00, 0x3e, 0x00, 0xc0, 0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0}
	for padding := range 8 {
		file := mustOpen(t, put(t, t.TempDir(), "a.safetensors", assemble(header+strings.Repeat(" ", padding), data)))
		for _, name := range []string{"brain", "half", "single"} {
			if got := floatsOf(t, file, name); !slices.Equal(got, []float32{1.5, -2}) {
				t.Errorf("padding %d: %s is %v", padding, name, got)
			}
		}
	}
}

func TestMoreThanFourGigabytes(t *testing.T) {
	if runtime.GOOS == "windows" || math.MaxInt == math.MaxInt32 {
		t.Skip("needs sparse files and 64-bit addresses")
	}
	var count int64 = 1<<31 + 1<<16
	header := assemble("{"+describe("big", "BF16", "32769,65536", fmt.Sprint("0,", 2*count))+","+
		describe("after", "F32", "1", fmt.Sprint(2*count, ",", 2*count+4))+"}", nil)
	path := put(t, t.TempDir(), "a.safetensors", header)
	sparse, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = sparse.WriteAt([]byte{0xc0, 0x3f, 0, 0, 0, 0xc0}, int64(len(header))+2*count-2)
	must(t, err)
	must(t, sparse.Close())

	file := mustOpen(t, path)
	big, _ := file.Tensor("big")
	last := make([]float32, 2)
	big.Decode(last, big.Len()-2)
	if got := append(last, floatsOf(t, file, "after")...); !slices.Equal(got, []float32{0, 1.5, -2}) {
		t.Errorf("the file ends in %v", got)
	}
}

func TestReleaseKeepsTheData(t *testing.T) {
	tensors := map[string]Tensor{"empty": {U8, []int{0}, nil}}
	for i, size := range []int{1, 5000, 100_000, 3} {
		tensors[fmt.Sprint(i)] = Tensor{U8, []int{size}, bytes.Repeat([]byte{byte(i + 1)}, size)}
	}
	path := filepath.Join(t.TempDir(), "a.safetensors")
	must(t, Save(path, tensors, nil))
	file := mustOpen(t, path)
	for _, name := range append(file.Names(), "absent") {
		file.Release(name)
		checkHolds(t, file, tensors)
	}
	must(t, file.Close())
	file.Release("1")
	if _, ok := file.Tensor("1"); ok {
		t.Error("a closed file gave a tensor")
	}
}

func TestReleaseFreesPages(t *testing.T) {
	resident := func() (kilobytes int) {
		status, _ := os.ReadFile("/proc/self/status")
		_, after, found := strings.Cut(string(status), "VmRSS:")
		if !found {
			t.Skip("needs /proc/self/status")
		}
		fmt.Sscan(after, &kilobytes)
		return kilobytes
	}
	const size = 16 << 20
	path := put(t, t.TempDir(), "a.safetensors", assemble("{"+describe("a", "U8", fmt.Sprint(size), fmt.Sprint("0,", size))+"}", make([]byte, size)))
	file := mustOpen(t, path)
	tensor, _ := file.Tensor("a")
	if bytes.Contains(tensor.Data, []byte{1}) {
		t.Fatal("the data is not all zero")
	}
	before := resident()
	file.Release("a")
	if freed := before - resident(); freed < size/1024*3/4 {
		t.Errorf("freed %d kB of %d", freed, size/1024)
	}
}

func TestDamagedFiles(t *testing.T) {
	with := func(size int, members ...string) []byte {
		return assemble("{"+strings.Join(members, ",")+"}", make([]byte, size))
	}
	good := describe("a", "F32", "2", "0,8")
	length := func(n uint64) []byte { return append(binary.LittleEndian.AppendUint64(nil, n), "{}"...) }
	for name, test := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":             {nil, "truncated"},
		"cut header":        {with(8, good)[:20], "truncated"},
		"cut data":          {with(7, good), "truncated"},
		"long header":       {length(maxHeader), "truncated"},
		"oversized header":  {length(maxHeader + 1), "over the limit"},
		"negative length":   {length(math.MaxUint64), "over the limit"},
		"zeros":             {make([]byte, 100), "not valid JSON"},
		"array":             {assemble("[]", nil), "not a JSON object"},
		"text after":        {assemble("{}x", nil), "not valid JSON"},
		"not UTF-8":         {assemble("{\"\xff\":1}", nil), "not valid JSON"},
		"deep":              {with(0, `"a":`+strings.Repeat("[", 100_000)), "not valid JSON"},
		"repeated name":     {with(16, good, describe("a", "F32", "2", "8,16")), `"a" appears twice`},
		"escaped repeat":    {with(8, good, `"\u0061":1`), `"a" appears twice`},
		"overlap":           {with(12, good, describe("b", "F32", "2", "4,12")), `"a" and "b" overlap`},
		"alias":             {with(8, good, describe("b", "F32", "2", "0,8")), "overlap"},
		"gap":               {with(12, describe("a", "F32", "2", "4,12")), "4 bytes before"},
		"bytes after":       {with(9, good), "last 1 bytes"},
		"huge offsets":      {with(8, describe("a", "F32", "2", "9223372036854775799,9223372036854775807")), "offsets"},
		"unsigned offsets":  {with(8, describe("a", "F32", "2", "0,18446744073709551615")), "data_offsets"},
		"negative offsets":  {with(8, describe("a", "F32", "2", "-8,0")), "do not span"},
		"reversed offsets":  {with(8, describe("a", "F32", "2", "8,0")), "do not span"},
		"three offsets":     {with(8, describe("a", "F32", "2", "0,8,8")), "data_offsets"},
		"wrong shape":       {with(8, describe("a", "F32", "3", "0,8")), "12 bytes of F32 [3]"},
		"huge tensor":       {with(8, describe("a", "U8", "1000000000000", "0,1000000000000")), "truncated"},
		"overflowing shape": {with(0, describe("a", "U8", "4294967296,4294967296", "0,0")), "impossible shape"},
		"negative shape":    {with(8, describe("a", "F32", "-1,-2", "0,8")), "impossible shape"},
		"null in shape":     {with(8, describe("a", "F32", "null,2", "0,8")), "do not span"},
		"fractional shape":  {with(8, describe("a", "F32", "2.5", "0,8")), "shape"},
		"no shape":          {with(4, `"a":{"dtype":"F32","data_offsets":[0,4]}`), "shape"},
		"many dimensions":   {with(4, describe("a", "F32", strings.Repeat("1,", 64)+"1", "0,4")), "65 dimensions"},
		"endless shape":     {with(4, describe("a", "F32", strings.Repeat("1,", 100_000)+"1", "0,4")), "shape"},
		"half a byte":       {with(2, describe("a", "F4", "3", "0,2")), "whole bytes"},
		"unknown type":      {with(8, describe("a", "Q4_K", "2", "0,8")), `"Q4_K"`},
		"long name":         {with(0, describe(strings.Repeat("\n", 50_000), "", "", "0,0")), "unknown element type"},
		"numeric metadata":  {with(0, `"__metadata__":{"a":1}`), "metadata"},
		"LFS pointer":       {[]byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), "git lfs pull"},
		"GGUF":              {[]byte("GGUF\x03\x00\x00\x00\x23\x01\x00\x00"), "GGUF"},
		"zipped pickle":     {[]byte("PK\x03\x04\x00\x00\x08\x08\x00\x00"), "pickle"},
		"stored zip":        {[]byte("PK\x03\x04\x00\x00\x00\x00\x00\x00"), "pickle"},
		"bare pickle":       {[]byte("\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."), "pickle"},
		"web page":          {[]byte("<!doctype html>"), "web page"},
	} {
		t.Run(name, func(t *testing.T) {
			path := put(t, t.TempDir(), "a.safetensors", test.content)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Open(path)
			runtime.ReadMemStats(&after)
			wantError(t, err, path, test.want)
			if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20 {
				t.Errorf("allocated %d bytes", used)
			}
		})
	}
}

// A header's length can begin with the bytes that mark other kinds of file.
func TestLengthsThatLookForeign(t *testing.T) {
	for _, length := range []int{'<', 0x0280} {
		_, _, err := parse(assemble("{}"+strings.Repeat(" ", length-2), nil))
		must(t, err)
		_, _, err = parse(assemble("{}"+strings.Repeat(" ", length-2), nil)[:30])
		wantError(t, err, "truncated")
	}
}

func TestMutatedFiles(t *testing.T) {
	whole := assemble("{"+describe("a", "F32", "2,3", "0,24")+","+describe("b", "BF16", "10", "24,44")+`,"__metadata__":{"k":"v"}}`, make([]byte, 44))
	for size := range whole {
		_, _, err := parse(whole[:size])
		wantError(t, err, "truncated")
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			content := slices.Clone(whole)
			for range rapid.IntRange(1, 3).Draw(t, "changes") {
				content[rapid.IntRange(0, len(whole)-45).Draw(t, "at")] = rapid.SampledFrom([]byte("0124689-e,\"[]{} \x00\xff")).Draw(t, "byte")
			}
			tensors, _, err := parse(content)
			if err != nil {
				continue
			}
			total := 0
			for _, tensor := range tensors {
				must(t, tensor.Check())
				total += len(tensor.Data)
			}
			if want := len(content) - lengthSize - int(binary.LittleEndian.Uint64(content)); total != want {
				t.Fatalf("accepted %q, whose tensors hold %d of %d bytes", content, total, want)
			}
		}
	})
}
