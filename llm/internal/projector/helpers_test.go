package projector_test

import (
	"image"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/step"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func load(t testing.TB, file *gguf.File) *projector.Projector {
	device := must(cpu.Open(&cpu.Options{Threads: 1}))
	t.Cleanup(func() { device.Close() })
	p := must(projector.Open(file, nil, 0))
	must(0, p.Load(t.Context(), device, 0))
	t.Cleanup(func() { p.Close() })
	return p
}

// spansOf returns the spans of a prompt that has only an image.
func spansOf(t testing.TB, p *projector.Projector, scope step.Digest, source image.Image) step.Prompt {
	m := must(p.Lay(source))
	must(0, p.Read(t.Context(), scope, m))
	_, runs, length := m.Text()
	return must(p.Prompt(t.Context(), make([]int32, runs*length), 0, []*projector.Image{m}))
}

func embed(t testing.TB, p *projector.Projector, source image.Image) (rows []float32) {
	for _, span := range spansOf(t, p, step.Digest{}, source) {
		rows = slices.Concat(rows, span.Embeddings)
	}
	return rows
}
