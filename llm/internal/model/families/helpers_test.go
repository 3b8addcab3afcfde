package families_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cpus(t testing.TB, n int) (devices []backend.Device) {
	for range n {
		device := must(cpu.Open(&cpu.Options{Threads: 1}))
		t.Cleanup(func() { device.Close() })
		devices = append(devices, device)
	}
	return devices
}

// load uses one thread, unless the options have devices.
func load(t testing.TB, f *gguf.File, options llm.Options) *llm.Model {
	t.Helper()
	if options.AllLogits = true; options.Devices == nil {
		options.Devices = cpus(t, 1)
	}
	m, err := llm.Load(t.Context(), f, &options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func architecture(f *gguf.File) string {
	return must(gguf.Get[string](f.Metadata, "general.architecture"))
}

type edit func(*gguf.File)

// edited returns a changed copy of a file.
func edited(f *gguf.File, edits ...edit) *gguf.File {
	parts := &gguf.File{Metadata: new(gguf.Metadata), Tensors: slices.Clone(f.Tensors)}
	for key, value := range f.Metadata.All() {
		parts.Metadata.Set(key, value)
	}
	for _, apply := range edits {
		apply(parts)
	}
	image := must(gguf.Image(parts.Metadata, parts.Tensors))
	return must(gguf.NewFile(image, image.Size()))
}

// set takes a key without the architecture's name.
func set(key string, value any) edit {
	return func(f *gguf.File) { f.Metadata.Set(architecture(f)+"."+key, value) }
}

func remove(name string) edit {
	return func(f *gguf.File) {
		f.Tensors = slices.DeleteFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == name })
	}
}

// put adds or replaces a tensor.
func put(name string, values []float32, shape ...int) edit {
	return func(f *gguf.File) {
		remove(name)(f)
		f.Tensors = append(f.Tensors, gguf.Tensor{Name: name, Source: must(tensor.New(values, shape...))})
	}
}

func fill(name string, value float32) edit {
	return func(f *gguf.File) {
		shape := f.Tensors[slices.IndexFunc(f.Tensors, func(t gguf.Tensor) bool { return t.Name == name })].Shape()
		put(name, slices.Repeat([]float32{value}, shape.Elements()), shape...)(f)
	}
}
