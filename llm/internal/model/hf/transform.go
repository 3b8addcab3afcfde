package hf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A Transform is a step from a checkpoint's layout of a tensor to GGUF's. It returns
// the tensor in the given shape, and gets its own input from read.
type Transform func(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source

// A Reader returns a tensor as the earlier transforms leave it, in the given shape.
type Reader func(name string, shape tensor.Shape) tensor.Source

// StoredAs is for a tensor that the checkpoint keeps in another shape of as many elements.
func StoredAs(stored ...int) Transform {
	return func(_ *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
		return derive.Reshape(read(name, stored), shape)
	}
}

// Map applies a function to each element of a vector, and gives F32.
func Map(f func(float64) float64) Transform {
	return func(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
		t := read(name, shape)
		if w.err != nil {
			return t
		}
		values := make([]float32, shape.Elements())
		w.err = readat.Full(derive.Widen(t), view.Bytes(values), 0)
		for i, x := range values {
			values[i] = float32(f(float64(x)))
		}
		return derive.Vector(values)
	}
}

// PlusOne is for the weight of a norm that multiplies by one more than it.
var PlusOne = Map(func(x float64) float64 { return x + 1 })

// Half keeps the first (0) or the second (1) half of an axis.
func Half(axis, which int) Transform {
	return func(_ *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
		whole, size := slices.Clone(shape), shape[axis]
		whole[axis] *= 2
		return derive.Sliced{Source: read(name, whole), Axis: axis, Start: which * size, End: (which + 1) * size}
	}
}

// Regroup views an axis, after its first few entries, as [..., a, b, run], and swaps a and b.
func Regroup(axis, skip, a, b, run int) Transform {
	return func(_ *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
		return Regrouped(read(name, shape), axis, skip, a, b, run)
	}
}

// Regrouped is what [Regroup] makes of a tensor. Equal regroupings are equal under ==.
func Regrouped(t tensor.Source, axis, skip, a, b, run int) tensor.Source {
	if axis == len(t.Shape())-1 && t.Type().BlockSize() > 1 {
		t = derive.Widen(t) // a run may end within a block
	}
	return regrouped{t, axis, skip, a, b, run}
}

type regrouped struct {
	tensor.Source
	axis, skip, a, b, run int
}

func (r regrouped) ReadAt(p []byte, offset int64) (int, error) {
	t := r.Source
	_, size, inner := op.Around(t.Shape(), r.axis)
	entry := inner / t.Type().BlockSize() * t.Type().BlockBytes()
	return derive.Assemble(t.Type(), t.Shape(), func(at int) (tensor.Source, int, int) {
		offset := at%(size*entry) - r.skip*entry
		if offset < 0 {
			return t, at, -offset
		}
		unit := r.run * entry
		i := offset / unit % (r.a * r.b)
		return t, at + (i%r.a*r.b+i/r.a-i)*unit, unit - offset%unit
	}).ReadAt(p, offset)
}

// Experts reads a name such as "mlp.experts.up_proj" for all experts. A checkpoint has
// either three matrices for each expert, or two tensors for all, with gate and up joined.
func Experts(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
	folder := name[:strings.LastIndex(name, ".")+1]
	role, joint := name[len(folder):], folder+"gate_up_proj"
	// Qwen3-VL's are published as [experts, in, out].
	if stored := w.Shape(joint); len(stored) == 3 && stored[1] == w.config.Width && stored[2] != stored[1] {
		plain := read
		read = func(name string, shape tensor.Shape) tensor.Source { return Transposed(w, name, shape, plain) }
	}
	if which := slices.Index([]string{"gate_proj", "up_proj"}, role); which >= 0 && w.Has(joint) {
		return Half(1, which)(w, joint, shape, read)
	} else if w.Has(joint) {
		return read(name, shape)
	}
	var parts []tensor.Source
	for e := 0; e == 0 || e < shape[0] && w.err == nil; e++ {
		name := fmt.Sprintf("%s%d.%s.weight", folder, e, role)
		if parts = append(parts, read(name, shape[1:])); parts[e].Type() != parts[0].Type() {
			w.fail("tensor %q has another dtype than the first expert's", name)
		}
	}
	return derive.Reshape(derive.Join(0, parts), shape)
}
