package kernels

import (
	"testing"
	"testing/fstest"
)

func TestHashFollowsWhatAModuleIncludes(t *testing.T) {
	hash := func(changed, text string, how ...string) string {
		tree := fstest.MapFS{
			"ops/a.cu":         {Data: []byte("#include \"beside.cuh\"\n")},
			"ops/b.cu":         {Data: []byte("b")},
			"ops/beside.cuh":   {Data: []byte("#include \"port.cuh\"\n")},
			"port.cuh":         {Data: []byte("#include \"port/cuda.cuh\"\n#include \"port/standin.cuh\"\n")},
			"port/cuda.cuh":    {Data: []byte("one\ntwo\n")},
			"port/standin.cuh": {Data: []byte("standin")},
		}
		tree[changed] = &fstest.MapFile{Data: []byte(text)}
		unit, err := Tree{tree}.Unit("ops/a.cu", "cuda")
		if err != nil {
			t.Fatal(err)
		}
		return unit.Hash(how...)
	}
	original := hash("unrelated", "")
	for _, c := range []struct {
		file, text string
		same       bool
	}{
		{"port/cuda.cuh", "one\nthree\n", false},
		{"port/cuda.cuh", "one\r\ntwo\r\n", true},
		{"port/standin.cuh", "changed", true},
		{"ops/b.cu", "changed", true},
	} {
		if same := hash(c.file, c.text) == original; same != c.same {
			t.Errorf("with %q in %s, the hash is the same: %v", c.text, c.file, same)
		}
	}
	if hash("unrelated", "", "-O3") == original {
		t.Error("the hash ignores the compiler's flags")
	}
}
