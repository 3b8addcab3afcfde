package op

import (
	"cmp"

	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// Interpret runs a program through the reference. values holds its inputs and
// states, and receives every result. Each state ends as its last version.
func Interpret(p *Program, counts []int, values map[*Value]Array) (err error) {
	for _, n := range p.Nodes {
		in := make([]Array, len(n.In))
		for i, v := range n.In {
			if in[i] = values[cmp.Or(v.State, v)]; v.Source != nil {
				if in[i], err = ReadArray(v.Source); err != nil {
					return err
				}
			}
		}
		out, err := Eval(n, counts, in)
		if err != nil {
			return err
		}
		for i, v := range n.Out {
			values[cmp.Or(v.State, v)] = out[i]
		}
	}
	return nil
}

// ReadArray reads a source of I32, or of any float or block type.
func ReadArray(src tensor.Source) (Array, error) {
	t, err := tensor.Read(src)
	if err != nil {
		return Array{}, err
	}
	a := NewArray(t.Type(), t.Shape())
	if a.Type == tensor.I32 {
		convert(a.Data, view.As[int32](t.Bytes()))
		return a, nil
	}
	floats := make([]float32, len(a.Data))
	err = quant.Dequantize(a.Type, floats, t.Bytes())
	convert(a.Data, floats)
	return a, err
}

// Tensor returns the array as I32 if that is its type, and otherwise as F32.
func (a Array) Tensor() (*tensor.Tensor, error) {
	if a.Type == tensor.I32 {
		return tensor.New(convert(make([]int32, len(a.Data)), a.Data), a.Shape...)
	}
	return tensor.New(convert(make([]float32, len(a.Data)), a.Data), a.Shape...)
}

func convert[To, From int32 | float32 | float64](dst []To, src []From) []To {
	for i, x := range src {
		dst[i] = To(x)
	}
	return dst
}
