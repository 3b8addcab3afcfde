package hub

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/tensor"
)

// The first release wrote testdata/cache, and every later one must use all that it
// holds: never write it again.
func TestACacheOfTheFirstReleaseIsUsed(t *testing.T) {
	m := newMock(t, map[string][]byte{"m-Q6_K.gguf": payload})
	if err := os.CopyFS(m.opts.Cache, os.DirFS("testdata/cache")); err != nil {
		t.Fatal(err)
	}
	m.opts.Offline = true
	folder := filepath.Join("models/owner/model", commit)
	for suffix, want := range map[string]string{"": "files/Q4_K_M/m-Q4_K_M.gguf", ":q8_0": "converted/q8_0.gguf"} {
		path, err := m.fetch(t, suffix)
		got, _ := os.ReadFile(path)
		kept, _ := os.ReadFile(filepath.Join("testdata/cache", folder, want))
		if err != nil || path != filepath.Join(m.opts.Cache, folder, want) || !bytes.Equal(got, kept) {
			t.Errorf("%q: got %s and error %v, want %s as it was", suffix, path, err, want)
		}
	}
	path, err := m.fetch(t, ":f16") // from the safetensors
	wantEmbedding(t, path, err, tensor.F16)

	m.opts.Offline = false
	if _, err := m.fetch(t, ":q6_k"); err != nil {
		t.Error(err)
	}
	m.wantDownloads(t, "m-Q6_K.gguf bytes=3000-")
}
