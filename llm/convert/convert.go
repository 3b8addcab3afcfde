package convert

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/checkpoint"
	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/runnable"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// Options control a conversion. The zero value, or nil, loses no precision.
type Options struct {
	// Type is one of [Types], in either case. By default a checkpoint keeps the
	// float type that it was saved in, and a GGUF file keeps every tensor as it is.
	Type string

	// Threads is the number of goroutines that quantize. The default is GOMAXPROCS.
	Threads int

	// Progress, if not nil, is told the bytes written so far, by one goroutine at a time.
	// It starts from 0 for each of a model and its projector.
	Progress func(done, total int64)

	// TextOnly leaves out the projector of a model that sees images.
	TextOnly bool

	// Logger hears of a projector that cannot be converted. Without one, nothing is logged.
	Logger *slog.Logger
}

// Types lists the values of [Options.Type], from the most bits to the fewest.
// Each is llama.cpp's mix of that name: "q4_k_m" keeps some tensors in Q6_K.
func Types() []string { return mix.Names() }

// File converts source, which is a checkpoint's folder or a GGUF file, into the
// GGUF file out. That appears only once it is complete, so after a failure any
// file that was there is untouched. A process that is killed leaves a partial file
// beside out, which the next conversion to out removes. Only a GGUF file or an empty
// one is replaced, and it keeps its mode.
//
// A model's projector goes beside out, as [Projector] says. One that is not supported
// is left out with a warning.
//
// A result that would not open as a model is refused, unless the source is a GGUF
// file that does not either.
func File(ctx context.Context, source, out string, options *Options) error {
	if info, err := os.Stat(source); err != nil || !info.IsDir() {
		return FS(ctx, modelfile.Disk{}, source, out, options)
	}
	if err := FS(ctx, os.DirFS(source), ".", out, options); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

// FS is like [File] for a source in a file system.
func FS(ctx context.Context, fsys fs.FS, source, out string, options *Options) error {
	o := *cmp.Or(options, new(Options))
	if _, err := mix.Parse(o.Type); err != nil && o.Type != "" {
		return err
	}
	fsys, err := protect(fsys, out)
	if err != nil {
		return err
	}
	info, err := fs.Stat(fsys, source)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fromCheckpoint(ctx, fsys, source, out, o)
	case path.Ext(source) == ".safetensors":
		return fmt.Errorf("%s holds only weights: name its folder, which has the settings and the tokenizer too", source)
	}
	file, err := gguf.OpenFS(fsys, source)
	if err != nil {
		return err
	}
	defer file.Close()
	tensors, runs := file.Tensors, runnable.Check(file) == nil
	if o.Type != "" {
		if tensors, err = retype(file.Metadata, tensors, o.Type, integerTypes...); err != nil {
			return err
		}
	}
	return withProjector(ctx, fsys, source, out, o, func() error { return save(ctx, file.Metadata, tensors, runs, out, o) })
}

func fromCheckpoint(ctx context.Context, fsys fs.FS, source, out string, o Options) error {
	folder, err := fs.Sub(fsys, source)
	if err != nil {
		return err
	}
	model, err := checkpoint.Describe(folder)
	if err != nil {
		return err
	}
	weights, err := safetensors.OpenFS(folder, ".")
	if err != nil {
		return err
	}
	defer weights.Close()
	tensors, err := model.Tensors(weights)
	if err != nil {
		return err
	}
	// Experts that were trained in MXFP4 gain nothing from more bits.
	if tensors, err = retype(model.Metadata, tensors, cmp.Or(o.Type, savedType(tensors).String()), tensor.MXFP4); err != nil {
		return err
	}
	return withProjector(ctx, fsys, source, out, o, func() error { return save(ctx, model.Metadata, tensors, true, out, o) })
}

// savedType returns the type that all the unquantized matrices have, or else F32. Those that
// are F32 in any mix, such as routers, do not count.
func savedType(tensors []gguf.Tensor) tensor.Type {
	first := tensors[0].Type() // the embedding
	if slices.ContainsFunc(tensors, func(t gguf.Tensor) bool {
		return mix.IsRounded(t.Name, t.Shape()) && t.Type() != first && t.Type() != tensor.MXFP4
	}) {
		return tensor.F32
	}
	return first
}

func save(ctx context.Context, m *gguf.Metadata, tensors []gguf.Tensor, mustOpen bool, out string, o Options) error {
	image, err := gguf.Image(m, tensors)
	if err != nil {
		return err
	}
	if mustOpen {
		file, err := gguf.NewFile(image, image.Size())
		if err == nil {
			err = runnable.Check(file)
		}
		if err != nil {
			return fmt.Errorf("the result would not open: %w", err)
		}
	}
	return write(ctx, out, image, o)
}

var integerTypes = []tensor.Type{tensor.I8, tensor.I16, tensor.I32, tensor.I64}

// retype returns the tensors in a mix, but for those of the kept types, and records
// that in the metadata.
func retype(m *gguf.Metadata, tensors []gguf.Tensor, name string, kept ...tensor.Type) ([]gguf.Tensor, error) {
	target, err := mix.Parse(name)
	if err != nil {
		return nil, err
	}
	architecture, errArchitecture := gguf.GetOr(m, "general.architecture", "")
	layers, errLayers := gguf.GetOr(m, architecture+".block_count", 0)
	experts, errExperts := gguf.GetOr(m, architecture+".expert_count", 0)
	if err := cmp.Or(errArchitecture, errLayers, errExperts); err != nil {
		return nil, err
	}
	hasOutput := slices.ContainsFunc(tensors, func(t gguf.Tensor) bool { return t.Name == "output.weight" })
	model := mix.Model{Layers: layers, Experts: experts, Tied: !hasOutput}

	const quantizationVersion = 2
	m.Set("general.quantization_version", uint32(quantizationVersion))
	m.Set("general.file_type", target.FileType)
	result := slices.Clone(tensors)
	for i, t := range tensors {
		switch want := target.TypeOf(model, t.Name, t.Shape()); {
		case t.Type() == want, slices.Contains(kept, t.Type()):
		case !quant.Supported(t.Type()):
			return nil, fmt.Errorf("tensor %q has type %v, which cannot be read; the types are %v", t.Name, t.Type(), quant.Types())
		default:
			if result[i].Source, err = recode(t.Source, want); err != nil {
				return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
			}
		}
	}
	return result, nil
}
