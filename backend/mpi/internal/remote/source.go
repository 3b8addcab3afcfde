package remote

import (
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// A wireSource says how a rank can get a weight: from its own copy of the file,
// by deriving it from another, or, failing those, from the bytes enclosed.
type wireSource struct {
	Kind  sourceKind
	Name  string
	From  *wireSource
	Type  tensor.Type
	Shape tensor.Shape
	Data  []byte

	Axis, Start, End int
}

type sourceKind uint8

const (
	enclosed sourceKind = iota
	named
	widened
	reshaped
	transposed
	sliced
)

// largestEnclosed keeps a command within the limits of gob and of MPI.
const largestEnclosed = 1 << 30

// A catalog names the tensors that every rank has.
type catalog map[tensor.Source]string

func newCatalog(file *gguf.File) catalog {
	c := make(catalog)
	if file != nil {
		for _, t := range file.Tensors {
			c[t], c[t.Source] = t.Name, t.Name
		}
	}
	return c
}

func (c catalog) pack(src tensor.Source) (wireSource, error) {
	if w := c.describe(src); w != nil {
		return *w, nil
	}
	if size, _ := src.Type().Size(src.Shape()); size > largestEnclosed {
		return wireSource{}, fmt.Errorf("a weight of %d bytes is too large to send; keep it in the GGUF file that every rank opens", size)
	}
	t, err := tensor.Read(src)
	if err != nil {
		return wireSource{}, err
	}
	return wireSource{Kind: enclosed, Type: t.Type(), Shape: t.Shape(), Data: t.Bytes()}, nil
}

// describe returns nil for a source that does not come from the file.
func (c catalog) describe(src tensor.Source) *wireSource {
	if name, ok := c[src]; ok {
		return &wireSource{Kind: named, Name: name}
	}
	var w wireSource
	switch s := src.(type) {
	case derive.Widened:
		w = wireSource{Kind: widened, From: c.describe(s.Source)}
	case derive.Reshaped:
		w = wireSource{Kind: reshaped, From: c.describe(s.Source), Shape: s.Shape()}
	case derive.Transposed:
		w = wireSource{Kind: transposed, From: c.describe(s.Source)}
	case derive.Sliced:
		w = wireSource{Kind: sliced, From: c.describe(s.Source), Axis: s.Axis, Start: s.Start, End: s.End}
	}
	if w.From == nil {
		return nil
	}
	return &w
}

// unpack relies on the greeting, which showed that both ends have the same file.
func (w *wireSource) unpack(file *gguf.File) (tensor.Source, error) {
	switch w.Kind {
	case enclosed:
		return tensor.FromBytes(w.Type, w.Data, w.Shape...)
	case named:
		t, _ := file.Tensor(w.Name)
		return t, nil
	}
	from, err := w.From.unpack(file)
	switch {
	case err != nil:
		return nil, err
	case w.Kind == widened:
		return derive.Widened{Source: from}, nil
	case w.Kind == reshaped:
		return derive.Reshape(from, w.Shape), nil
	case w.Kind == transposed:
		return derive.Transposed{Source: from}.Buffered(), nil
	}
	return derive.Sliced{Source: from, Axis: w.Axis, Start: w.Start, End: w.End}, nil
}

// fingerprint tells files apart by their tables of tensors, and by the first
// bytes of each, which differ between fine-tunings of one model.
func fingerprint(file *gguf.File) ([]byte, error) {
	const sample = 256
	hash := sha256.New()
	if file != nil {
		for _, t := range file.Tensors {
			fmt.Fprintf(hash, "%q%v%v", t.Name, t.Type(), t.Shape())
			if _, err := io.Copy(hash, io.NewSectionReader(t, 0, sample)); err != nil {
				return nil, err
			}
		}
	}
	return hash.Sum(nil), nil
}
