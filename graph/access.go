package graph

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// elementBytes is the size of both types of computed value.
const elementBytes = 4

// Set copies data into an input or a state. If the leading axis varies, data may
// hold any number of whole rows up to the maximum, and that sets its size.
// Other integers and bool become I32, or fail if they do not fit, and float64 becomes F32.
func Set[E tensor.Element](r *Runner, x Value, data []E) error {
	if t := tensor.TypeOf[E](); t != derive.Computed(t) {
		flat, _ := tensor.New(data, len(data)) // a vector always fits its own length
		return r.set(x, flat)
	}
	defer runtime.KeepAlive(r)
	s, err := r.find(x, tensor.TypeOf[E]())
	if err != nil {
		return err
	}
	v, rows := s.value, 0
	switch {
	case s.input == nil && v.State == nil:
		return fmt.Errorf("cannot set %v: it is neither an input nor a state", v)
	case v.Dim == nil && len(data) != v.Shape.Elements():
		return fmt.Errorf("%v takes %d elements, not %d", v, v.Shape.Elements(), len(data))
	case v.Dim != nil:
		row := v.Shape[1:].Elements()
		if rows = len(data) / row; len(data)%row != 0 || rows > v.Dim.Max {
			return fmt.Errorf("%v takes up to %d rows of %d elements, not %d elements", v, v.Dim.Max, row, len(data))
		}
	}
	if bytes, own := view.Bytes(data), s.Bytes(); len(bytes) == 0 || len(own) == 0 || &bytes[0] != &own[0] {
		if _, err := s.WriteAt(bytes, 0); err != nil {
			return err
		}
	}
	if s.input != nil {
		s.input.rows = rows
	}
	return nil
}

// SetTensor is like [Set] for a tensor of any plain type, F16 among them, and checks its shape.
func (r *Runner) SetTensor(x Value, t *tensor.Tensor) error {
	if t == nil {
		return fmt.Errorf("the tensor for %v is nil", x)
	}
	want := x.Shape()
	if x.varies(0) && len(t.Shape()) > 0 {
		want[0] = t.Shape()[0]
	}
	if x.v != nil && !slices.Equal(t.Shape(), want) {
		return fmt.Errorf("%v cannot take a tensor of the shape %v", x, t.Shape())
	}
	return r.set(x, t)
}

func (r *Runner) set(x Value, t *tensor.Tensor) (err error) {
	if t.Type() != derive.Computed(t.Type()) {
		if t, err = tensor.Read(derive.Widen(t)); err != nil {
			return fmt.Errorf("cannot set %v: %w", x, err)
		}
	}
	if t.Type() == tensor.I32 {
		return Set(r, x, view.As[int32](t.Bytes()))
	}
	return Set(r, x, view.As[float32](t.Bytes()))
}

// Get returns the elements of an output, an input or a state. It reuses dst's
// memory if that is large enough; with a nil dst, name the type: Get[float32].
func Get[E tensor.Element](r *Runner, x Value, dst []E) ([]E, error) {
	defer runtime.KeepAlive(r)
	s, n, err := r.readable(x, tensor.TypeOf[E]())
	if err != nil {
		return dst[:0], err
	}
	dst = slices.Grow(dst[:0], n)[:n]
	_, err = s.ReadAt(view.Bytes(dst), 0)
	return dst, err
}

// GetAt is like [Get], but fills dst from the given element on and copies no more.
func GetAt[E tensor.Element](r *Runner, x Value, offset int, dst []E) error {
	defer runtime.KeepAlive(r)
	s, n, err := r.readable(x, tensor.TypeOf[E]())
	if err != nil {
		return err
	}
	if offset < 0 || offset > n-len(dst) {
		return fmt.Errorf("cannot read %d elements at %d: %v holds %d", len(dst), offset, x, n)
	}
	_, err = s.ReadAt(view.Bytes(dst), elementBytes*int64(offset))
	return err
}

// View returns the memory of an input or an output, at its largest, if the host
// can address it: see [Options.Memory]. To fill an input with no copy, write into
// its view and give that, cut to length, to [Set].
//
// The slice must not be used during a run. Once the runner is closed it holds nothing
// useful, but its addresses are never reused, so a late write harms no other runner.
func View[E tensor.Element](r *Runner, x Value) ([]E, error) {
	s, err := r.find(x, tensor.TypeOf[E]())
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(r)
	memory := s.Bytes()
	if memory == nil {
		return nil, fmt.Errorf("the host cannot address %v: compile with Options.Memory", x)
	}
	s.lent.Store(true)
	s.viewed.Store(true)
	return view.As[E](memory[:s.value.Bytes()]), nil
}

// Buffer returns the buffer of an input, an output or a state, such as a
// [backend.Migrator] to advise. It stays the runner's to close.
func (r *Runner) Buffer(x Value) (backend.Buffer, error) {
	s, err := r.find(x, derive.Computed(x.Type()))
	if err != nil {
		return nil, err
	}
	s.lent.Store(true)
	runtime.KeepAlive(r)
	return s.Buffer, nil
}

// Tensor is like [Get], but returns a new tensor, which has a shape and prints.
func (r *Runner) Tensor(x Value) (*tensor.Tensor, error) {
	defer runtime.KeepAlive(r)
	s, n, err := r.readable(x, derive.Computed(x.Type()))
	if err != nil {
		return nil, err
	}
	data, shape := make([]byte, elementBytes*n), x.Shape()
	if _, err := s.ReadAt(data, 0); err != nil {
		return nil, err
	}
	if s.value.Dim != nil {
		shape[0] = n / shape[1:].Elements()
	}
	return tensor.FromBytes(s.value.Type, data, shape...)
}

// Reset sets every state of [NewState] or [NewMatrix] to zeros. A cache or a recurrent
// state needs no reset: start again at position 0, or from the slot -1.
func (r *Runner) Reset() error {
	defer runtime.KeepAlive(r)
	if err := r.idle(); err != nil {
		return err
	}
	for _, b := range r.program.buffers {
		if v := b.value; v.State != nil && !op.IsOpaque(v) || op.IsMatrix(v) {
			if _, err := r.buffers[b.index].WriteAt(make([]byte, b.Bytes), 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// A slot is a value as the host reaches it.
type slot struct {
	*sharedBuffer
	value *op.Value
	input *input // if it is one
}

func (r *Runner) find(x Value, t tensor.Type) (slot, error) {
	if err := r.idle(); err != nil {
		return slot{}, err
	}
	if x.v == nil || x.g != r.program.graph {
		return slot{}, errors.New("the value is not from the runner's graph")
	}
	b := r.program.places[cmp.Or(x.v.State, r.program.outputs[x.v], x.v)]
	switch {
	case op.IsOpaque(x.v):
		return slot{}, errors.New("only its device can read or write a cache, a matrix or a recurrent state")
	case b == nil:
		return slot{}, fmt.Errorf("%v is not kept: give it to Compile as an output, or set Options.KeepAll", x)
	case b.value.Type != t:
		return slot{}, fmt.Errorf("the value is %v, but the data is %v", b.value, t)
	}
	s := slot{sharedBuffer: r.buffers[b.index], value: b.value}
	if i := slices.Index(r.program.whole.Inputs, b.value); i >= 0 {
		s.input = &r.inputs[i]
	}
	return s, nil
}

// readable finds a value that has contents, and counts its elements.
func (r *Runner) readable(x Value, t tensor.Type) (slot, int, error) {
	s, err := r.find(x, t)
	switch {
	case err != nil:
		return s, 0, err
	case s.input == nil && s.value.State == nil && !r.finished:
		return s, 0, fmt.Errorf("%v holds no result: no run has finished", x)
	case s.input != nil && s.value.Dim != nil:
		return s, max(s.input.rows, 0) * s.value.Shape[1:].Elements(), nil
	}
	return s, s.value.Elements(r.counts), nil
}
