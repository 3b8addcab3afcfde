package code

import (
	"io/fs"
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/kernels"
)

func TestEmbeddedKernelsAreCurrent(t *testing.T) {
	modules := kernels.Sources().Modules()
	for _, target := range Targets {
		for _, module := range modules {
			_, want, err := target.Source(module)
			if err != nil {
				t.Fatal(err)
			}
			if _, got, err := target.Read(Embedded(), module); err != nil || got != want {
				t.Errorf("%s is stale (%v): run go generate ./backend/cuda", target.File(module), err)
			}
		}
	}

	const maxBytes = 10_000_000
	files, _ := fs.Glob(Embedded(), "*/*")
	size := int64(0)
	for _, file := range files {
		info, err := fs.Stat(Embedded(), file)
		if err != nil {
			t.Fatal(err)
		}
		size += info.Size()
	}
	if want := len(Targets) * len(modules); len(files) != want || size > maxBytes {
		t.Errorf("%d files take %d bytes, want %d files in at most %d", len(files), size, want, maxBytes)
	}
}
