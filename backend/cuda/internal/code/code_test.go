package code

import (
	"io/fs"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

func TestEmbeddedKernelsAreCurrent(t *testing.T) {
	modules := kernels.Sources().Modules()
	for _, module := range modules {
		var got, want []string
		for _, target := range Targets {
			_, hash, err := target.Source(module)
			if err != nil {
				t.Fatal(err)
			}
			want = append(want, target.Name, hash)
		}
		for image, err := range Images(Embedded(), module) {
			if err != nil {
				t.Error(err)
			}
			got = append(got, image.Target, image.Hash)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is stale: run go generate ./backend/cuda", File(module))
		}
	}

	const maxBytes = 12_000_000
	files, _ := fs.Glob(Embedded(), "*")
	size := int64(0)
	for _, file := range files {
		info, err := fs.Stat(Embedded(), file)
		if err != nil {
			t.Fatal(err)
		}
		size += info.Size()
	}
	if len(files) != len(modules) || size > maxBytes {
		t.Errorf("%d files take %d bytes, want %d files in at most %d", len(files), size, len(modules), maxBytes)
	}
}
