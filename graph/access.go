package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// elementBytes is the size of both types of computed value.
const elementBytes = 4

// Set copies data into an input or a state. If the leading axis varies, data may
// hold any number of whole rows up to the maximum, and that sets its size.
func Set[E tensor.Element](r *Runner, x Value, data []E) error {
	s, err := r.find(x, tensor.TypeOf[E]())
	if err != nil {
		return err
	}
	v, rows := s.value, 0
	switch {
	case s.role == outputRole:
		return fmt.Errorf("cannot set %v: it is neither an input nor a state", v)
	case v.Dim == nil && len(data) != v.Shape.Elements():
		return fmt.Errorf("%v takes %d elements, not %d", v, v.Shape.Elements(), len(data))
	case v.Dim != nil:
		row := v.Shape[1:].Elements()
		if rows = len(data) / row; len(data)%row != 0 || rows > v.Dim.Max {
			return fmt.Errorf("%v takes up to %d rows of %d elements, not %d elements", v, v.Dim.Max, row, len(data))
		}
	}
	if _, err := s.buffer.WriteAt(view.Bytes(data), 0); err != nil {
		return err
	}
	s.rows = rows
	return nil
}

// Get returns the elements of an output, an input or a state. It reuses dst's
// memory if that is large enough; with a nil dst, name the type: Get[float32].
func Get[E tensor.Element](r *Runner, x Value, dst []E) ([]E, error) {
	s, n, err := r.readable(x, tensor.TypeOf[E]())
	if err != nil {
		return dst[:0], err
	}
	dst = slices.Grow(dst[:0], n)[:n]
	_, err = s.buffer.ReadAt(view.Bytes(dst), 0)
	return dst, err
}

// GetAt is like [Get], but fills dst from the given element on and copies no more.
func GetAt[E tensor.Element](r *Runner, x Value, offset int, dst []E) error {
	s, n, err := r.readable(x, tensor.TypeOf[E]())
	if err != nil {
		return err
	}
	if offset < 0 || offset > n-len(dst) {
		return fmt.Errorf("cannot read %d elements at %d: %v holds %d", len(dst), offset, x, n)
	}
	_, err = s.buffer.ReadAt(view.Bytes(dst), elementBytes*int64(offset))
	return err
}

// Tensor is like [Get], but returns a new tensor, which has a shape and prints.
func (r *Runner) Tensor(x Value) (*tensor.Tensor, error) {
	t := x.Type()
	if t != tensor.I32 {
		t = tensor.F32
	}
	s, n, err := r.readable(x, t)
	if err != nil {
		return nil, err
	}
	data, shape := make([]byte, elementBytes*n), x.Shape()
	if _, err := s.buffer.ReadAt(data, 0); err != nil {
		return nil, err
	}
	if s.value.Dim != nil {
		shape[0] = n / shape[1:].Elements()
	}
	return tensor.FromBytes(t, data, shape...)
}

// Reset sets every state to zeros. A cache needs no reset: start again at position 0.
func (r *Runner) Reset() error {
	if err := r.idle(); err != nil {
		return err
	}
	for _, v := range r.program.whole.States {
		if op.IsCache(v) {
			continue
		}
		if _, err := r.slots[v].buffer.WriteAt(make([]byte, v.Bytes()), 0); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) find(x Value, t tensor.Type) (*slot, error) {
	if err := r.idle(); err != nil {
		return nil, err
	}
	if x.v == nil || x.g != r.program.graph {
		return nil, errors.New("the value is not from the runner's graph")
	}
	s := r.slots[cmp.Or(x.v.State, r.program.copies[x.v], x.v)]
	switch {
	case s == nil:
		return nil, fmt.Errorf("%v is not kept: give it to Compile as an output, or set Options.KeepAll", x)
	case op.IsCache(s.value):
		return nil, errors.New("only its device can read or write a cache")
	case s.value.Type != t:
		return nil, fmt.Errorf("the value is %v, but the data is %v", s.value, t)
	}
	return s, nil
}

// readable finds a value that has contents, and counts its elements.
func (r *Runner) readable(x Value, t tensor.Type) (*slot, int, error) {
	s, err := r.find(x, t)
	switch {
	case err != nil:
		return nil, 0, err
	case s.role == outputRole && !r.finished:
		return nil, 0, fmt.Errorf("%v holds no result: no run has finished", x)
	case s.role == inputRole && s.value.Dim != nil:
		return s, max(s.rows, 0) * s.value.Shape[1:].Elements(), nil
	}
	return s, s.value.Elements(r.counts), nil
}
