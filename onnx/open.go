package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/onnx/internal/flow"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// Options adjusts a model. Nil options are the zero value.
type Options struct {
	// Devices run the model: the first, and the others in order for any op that it
	// lacks. They stay the caller's to close. With none, the model opens the CPU.
	Devices []backend.Device

	// Quantize is a type, such as Q8_0 or F16, for the constant matrices of MatMul and
	// Gemm. One whose rows are not whole blocks of it gets Q8_0, or else stays as it is,
	// as does one that is quantized already. The zero value, F32, changes none.
	Quantize tensor.Type

	// Precision says which products may round their operands, as in [graph.Options].
	Precision backend.Precision

	// Shapes is how many sets of input shapes keep their compiled programs. Zero means 64.
	Shapes int
}

// ErrUnsupported is wrapped by the error of Open that lists every operator, attribute
// and type that a model needs and this package lacks.
var ErrUnsupported = flow.ErrUnsupported

// Open reads a model's graph and checks that it can run. The weights stream from the
// files in the first run, and the files stay open until [Model.Close].
//
// External data must be in the model's folder or below it, once links are followed.
// If the model is itself a link, as in Hugging Face's cache, its target's folder serves too.
func Open(ctx context.Context, path string, options *Options) (*Model, error) {
	return open(ctx, modelfile.Disk{}, path, options, func(location string) (string, error) {
		folder, badFolder := resolve(filepath.Dir(path))
		model, badModel := resolve(path)
		data, badData := resolve(filepath.Join(filepath.Dir(path), location))
		if err := cmp.Or(badFolder, badModel, badData); err != nil {
			return "", err
		}
		for _, allowed := range []string{folder, filepath.Dir(model)} {
			if relative, err := filepath.Rel(allowed, data); err == nil && filepath.IsLocal(relative) {
				return data, nil
			}
		}
		return "", errOutside
	})
}

var errOutside = errors.New("it is outside the model's folder")

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// OpenFS is like [Open] for a file system, such as an embed.FS. Links are up to that:
// use os.Root's FS in place of os.DirFS for a folder that others can write to.
func OpenFS(ctx context.Context, fsys fs.FS, name string, options *Options) (*Model, error) {
	return open(ctx, fsys, name, options, func(location string) (string, error) { return path.Join(path.Dir(name), location), nil })
}

// open takes a function from the location of external data, which is relative, to its name in fsys.
func open(ctx context.Context, fsys fs.FS, name string, options *Options, locate func(string) (string, error)) (*Model, error) {
	o := cmp.Or(options, &Options{})
	switch {
	case !quant.Writable(o.Quantize):
		return nil, fmt.Errorf("Options.Quantize: cannot quantize to %v", o.Quantize)
	case o.Shapes < 0:
		return nil, fmt.Errorf("Options.Shapes is %d, but cannot be negative", o.Shapes)
	case slices.Contains(o.Devices, nil):
		return nil, errors.New("Options.Devices has a nil device")
	}
	m := &Model{}
	file, err := m.files.Open(fsys, name)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	if m.file, err = proto.Read(file, file.Size(), m.externalData(fsys, locate)); err == nil {
		m.flow, err = flow.Link(m.file, o.Quantize)
	}
	if err = cmp.Or(ctx.Err(), err); err == nil {
		err = m.start(o)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), m.Close())
	}
	return m, nil
}

// maxExternalFiles allows for a file for each weight, as older exporters wrote them.
const maxExternalFiles = 1 << 12

func (m *Model) externalData(fsys fs.FS, locate func(string) (string, error)) proto.Opener {
	opened := map[string]*io.SectionReader{}
	return func(location string) (io.ReaderAt, int64, error) {
		if opened[location] == nil {
			if !filepath.IsLocal(location) {
				return nil, 0, errOutside
			}
			if len(opened) == maxExternalFiles {
				return nil, 0, fmt.Errorf("there are more than %d files", maxExternalFiles)
			}
			name, err := locate(location)
			if err == nil {
				opened[location], err = m.files.Open(fsys, name)
			}
			if err != nil {
				return nil, 0, err
			}
		}
		return opened[location], opened[location].Size(), nil
	}
}

func (m *Model) start(o *Options) (err error) {
	devices := o.Devices
	if len(devices) == 0 {
		if m.ownDevice, err = cpu.Open(nil); err != nil {
			return err
		}
		devices = []backend.Device{m.ownDevice}
	}
	options := &graph.Options{Fallback: slices.Clone(devices[1:]), Precision: o.Precision, BatchDependent: true}
	m.flow.Start(devices[0], options, o.Shapes)
	m.started = true
	return nil
}
