package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestDamageLosesRecordsButNeverChangesThem(t *testing.T) {
	j := Open(t.TempDir(), "test", KeyOf("settings"))
	values := map[Key][]byte{KeyOf(1): []byte("one"), KeyOf(2): []byte("and two")}
	if err := j.Save([]Record{{KeyOf(1), values[KeyOf(1)]}, {KeyOf(2), values[KeyOf(2)]}}); err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob(filepath.Join(j.folder, "*"))
	whole, _ := os.ReadFile(paths[0])
	found := func(content []byte) (n int) {
		os.WriteFile(paths[0], content, 0o666)
		err := j.Scan(func(Key) bool { return true }, func(r Record) error {
			if n++; !bytes.Equal(r.Value, values[r.Key]) {
				t.Errorf("read %q", r.Value)
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
		return n
	}
	if found(whole) != 2 || found(whole[:len(whole)-1]) != 1 {
		t.Error("an intact record was lost")
	}
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 0x81
		if found(whole[:i]) > 1 || found(flipped) > 1 {
			t.Errorf("damage at byte %d went unnoticed", i)
		}
	}
}

func TestKeysTellValuesApart(t *testing.T) {
	if KeyOf("a b", "c") == KeyOf("a", "b c") || KeyOf([]int32{1, 23}) == KeyOf([]int32{12, 3}) {
		t.Error("different values share a key")
	}
}
