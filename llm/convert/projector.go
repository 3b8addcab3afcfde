package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/checkpoint"
	"github.com/heddle/heddle/llm/internal/mix"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

// ErrNoProjector is the error of [Projector] for a source that has only text.
var ErrNoProjector = projector.ErrNone

// Projector converts only the part of a source that sees images, for the model whose
// file is out. It writes mmproj-NAME.gguf beside NAME.gguf, which is where package llm
// looks for it, and where that of a source in GGUF must be.
//
// Any type of fewer than 16 bits gives a projector in Q8_0.
func Projector(ctx context.Context, source, out string, options *Options) error {
	var fsys fs.FS = modelfile.Disk{}
	if info, err := os.Stat(source); err != nil {
		return err
	} else if info.IsDir() {
		fsys, source = os.DirFS(source), "."
	}
	return convertProjector(ctx, fsys, source, out, *cmp.Or(options, new(Options)))
}

// withProjector converts a source's projector, if it has one, and calls saveModel.
func withProjector(ctx context.Context, fsys fs.FS, source, out string, o Options, saveModel func() error) error {
	saveProjector := func() error {
		err := ErrNoProjector
		if !o.TextOnly {
			err = convertProjector(ctx, fsys, source, out, o)
		}
		log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
		if _, ok := errors.AsType[unsupported](err); ok {
			log.Warn("the model's projector is not converted, so it takes only text", "error", err)
		} else if err != ErrNoProjector {
			return err
		}
		if _, err := os.Stat(projector.FileOf(out)); err == nil && !o.TextOnly {
			log.Warn("a projector that is not from this conversion lies beside the model, and will be used with it", "file", projector.FileOf(out))
		}
		return nil
	}
	// A new model appears last, so that it is whole once it is there. One that replaces
	// another goes first, so that a failure leaves the old one its own projector.
	first, second := saveProjector, saveModel
	if _, err := os.Stat(out); err == nil {
		first, second = second, first
	}
	if err := first(); err != nil {
		return err
	}
	return second()
}

// unsupported is a fault of the projector alone.
type unsupported struct{ error }

func convertProjector(ctx context.Context, fsys fs.FS, source, out string, o Options) error {
	if info, err := fs.Stat(fsys, source); err == nil && info.IsDir() {
		return projectorFromCheckpoint(ctx, fsys, source, out, o)
	}
	file, err := gguf.OpenFS(fsys, projector.FileOf(source))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoProjector
	} else if err != nil {
		return unsupported{err}
	}
	defer file.Close()
	if _, err := projector.Open(file, nil, 0); err != nil {
		return unsupported{fmt.Errorf("%s: %w", file.Name, err)}
	}
	return saveProjector(ctx, file.Metadata, file.Tensors, out, o)
}

func projectorFromCheckpoint(ctx context.Context, fsys fs.FS, source, out string, o Options) error {
	folder, err := fs.Sub(fsys, source)
	if err != nil {
		return err
	}
	weights, err := safetensors.OpenFS(folder, ".")
	if err != nil {
		return err
	}
	defer weights.Close()
	metadata, tensors, err := projector.Convert(folder, weights, func() (int, error) { return decoderWidth(folder) })
	if err == ErrNoProjector {
		return err
	} else if err != nil {
		return unsupported{err}
	}
	o.Type = cmp.Or(o.Type, savedType(tensors).String())
	return saveProjector(ctx, metadata, tensors, out, o)
}

func decoderWidth(folder fs.FS) (int, error) {
	model, err := checkpoint.Describe(folder)
	if err != nil {
		return 0, err
	}
	architecture, _ := gguf.Get[string](model.Metadata, "general.architecture") // the next key is missing without it
	return gguf.Get[int](model.Metadata, architecture+".embedding_length")
}

func saveProjector(ctx context.Context, m *gguf.Metadata, tensors []gguf.Tensor, out string, o Options) error {
	if o.Type != "" {
		target, err := mix.Parse(o.Type)
		if err != nil {
			return err
		}
		if target.Main.BlockSize() > 1 {
			target.Name = "q8_0"
		}
		original := tensors
		if tensors, err = retype(m, tensors, target.Name); err != nil {
			return err
		}
		// llama.cpp convolves with these, or transposes them, which it cannot do in every type.
		for i, t := range original {
			if len(t.Shape()) > 2 || t.Name == "mm.input_projection.weight" {
				if tensors[i].Source, err = recode(t.Source, tensor.F32); err != nil {
					return fmt.Errorf("tensor %q: %w", t.Name, err)
				}
			}
		}
	}
	return save(ctx, m, tensors, false, projector.FileOf(out), o)
}
