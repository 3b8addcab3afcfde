package fold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"unique"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Resolve computes what src describes, and returns the same tensor in a form that
// is quick to read piece by piece.
func Resolve(ctx context.Context, src tensor.Source) (tensor.Source, error) {
	r := resolver{ctx, map[unique.Handle[computation]][]tensor.Source{}}
	return r.resolve(src)
}

type resolver struct {
	ctx  context.Context
	done map[unique.Handle[computation]][]tensor.Source
}

func (r resolver) resolve(src tensor.Source) (_ tensor.Source, err error) {
	switch s := src.(type) {
	case derive.Widened:
		s.Source, err = r.resolve(s.Source)
		return s, err
	case derive.Reshaped:
		s.Source, err = r.resolve(s.Source)
		return s, err
	case derive.Sliced:
		s.Source, err = r.resolve(s.Source)
		return s, err
	case derive.Transposed:
		s.Source, err = r.resolve(s.Source)
		return s.Buffered(), err
	case result:
		if r.done[s.of] == nil {
			if r.done[s.of], err = r.compute(s.of.Value(), s.Shape()); err != nil {
				return nil, err
			}
		}
		return r.done[s.of][s.index], nil
	}
	return src, nil
}

// referenceLimit is the most elements for which the reference is quicker than making a program.
const referenceLimit = 256

func (r resolver) compute(c computation, shape tensor.Shape) ([]tensor.Source, error) {
	var sources []tensor.Source
	var in []*op.Value
	for list, more := c.operands.(operands); more; list, more = list.rest.(operands) {
		src, err := r.resolve(list.first)
		if err != nil {
			return nil, err
		}
		sources, in = append(sources, src), append(in, derive.Weight(src))
	}
	switch o := c.op.(type) {
	case derive.Sizes:
		c.op = op.Transpose{Order: o.Shape()}
	case op.Concat:
		if c.moves {
			return []tensor.Source{derive.Join(o.Axis, sources)}, nil
		}
	case op.Gather:
		if c.moves {
			rows, err := derive.Pick(sources[0], sources[1], shape)
			return []tensor.Source{rows}, err
		}
	}
	n, err := op.NewNode(c.op, in...)
	if err != nil {
		return nil, err
	}
	p := &op.Program{Weights: in, Nodes: []*op.Node{n}, Outputs: n.Out}
	if slices.ContainsFunc(p.Bound(), func(v *op.Value) bool { return v.Shape.Elements() > referenceLimit }) {
		results, err := run(r.ctx, p)
		if err != nil {
			err = fmt.Errorf("%v: %w", n, err)
		}
		return results, err
	}
	values := map[*op.Value]op.Array{}
	if err := op.Interpret(p, nil, values); err != nil {
		return nil, err
	}
	return collect(p, func(v *op.Value) (*tensor.Tensor, error) { return values[v].Tensor() })
}

// openCPU gives a device that starts no goroutine. Weights load several at a time already.
var openCPU = sync.OnceValues(func() (backend.Device, error) { return cpu.Open(&cpu.Options{Threads: 1}) })

// run does a program with no inputs on the CPU.
func run(ctx context.Context, p *op.Program) (_ []tensor.Source, err error) {
	device, err := openCPU()
	if err != nil {
		return nil, err
	}
	plan, err := device.Plan(p)
	if err != nil {
		return nil, err
	}
	if err := checkRoom(device, p); err != nil {
		return nil, err
	}
	var opened []io.Closer
	defer func() {
		for _, c := range slices.Backward(opened) {
			err = errors.Join(err, c.Close())
		}
	}()
	buffers := map[*op.Value]backend.Buffer{}
	for v, storage := range plan.Storage {
		if v.Source != nil {
			buffers[v], err = device.Load(ctx, v.Source, storage.Layout)
		} else {
			buffers[v], err = device.Alloc(storage.Bytes, storage.Kind)
		}
		if err != nil {
			return nil, err
		}
		opened = append(opened, buffers[v])
	}
	e, err := device.Compile(p, buffers)
	if err != nil {
		return nil, err
	}
	opened = append(opened, e)
	if err := e.Start(ctx, nil); err != nil { // on the CPU, the whole run
		return nil, err
	}
	return collect(p, func(v *op.Value) (*tensor.Tensor, error) {
		return tensor.FromBytes(v.Type, slices.Clone(buffers[v].Bytes()), v.Shape...)
	})
}

// checkRoom counts the results twice, since their copies on the Go heap cannot fail gently.
func checkRoom(device backend.Device, p *op.Program) error {
	const unchecked = 16 << 20 // asking costs more than a small program
	var needed int64
	for _, v := range slices.Concat(p.Bound(), p.Outputs) {
		needed += v.Bytes()
	}
	if needed > unchecked {
		if info := device.Info(); needed > info.FreeMemory {
			return &backend.MemoryError{Device: info.Name, Needed: needed, Free: info.FreeMemory}
		}
	}
	return nil
}

func collect(p *op.Program, read func(*op.Value) (*tensor.Tensor, error)) (results []tensor.Source, err error) {
	for _, v := range p.Outputs {
		t, err := read(v)
		if err != nil {
			return nil, err
		}
		results = append(results, t)
	}
	return results, nil
}
