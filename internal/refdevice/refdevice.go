// Package refdevice is a device that runs the float64 reference. Tests use it as
// an oracle, and to stand for a device with memory of its own.
package refdevice

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// Device hides its buffers from the host, as a discrete card does.
type Device struct {
	Name    string
	Refuses func(*op.Node) bool        // optional
	Spoil   func(*op.Value, []float64) // optional: changes an output before it is stored
	Teams   bool                       // it can form a team with others that can
	Buffers atomic.Int64               // how many are open
}

const memory = 1 << 32

func (d *Device) Info() backend.Info {
	return backend.Info{Name: d.Name, Memory: memory, FreeMemory: memory}
}

func (d *Device) Close() error { return nil }

func (d *Device) Supports(n *op.Node) bool {
	return op.IsPrimitive(n.Op) && (d.Refuses == nil || !d.Refuses(n))
}

func (d *Device) Plan(p *op.Program) (backend.Plan, error) {
	plan := backend.Plan{Storage: map[*op.Value]backend.Storage{}}
	for _, v := range p.Bound() {
		plan.Storage[v] = backend.Storage{Bytes: v.Bytes()}
		if storedType(v) != v.Type {
			plan.Storage[v] = backend.Storage{Bytes: max(4*int64(v.Shape.Elements()), v.Bytes())}
		}
	}
	return plan, nil
}

// storedType is F32 for a Q8_0 cache, which may have part of a block, or NaN.
func storedType(v *op.Value) tensor.Type {
	if op.CacheBlocks(v) > 0 {
		return tensor.F32
	}
	return v.Type
}

func (d *Device) Alloc(size int64, _ backend.MemoryKind) (backend.Buffer, error) {
	if size > memory {
		return nil, &backend.MemoryError{Device: d.Name, Needed: size, Free: memory}
	}
	d.Buffers.Add(1)
	return &buffer{device: d, data: make([]byte, size)}, nil
}

func (d *Device) Load(_ context.Context, src tensor.Source, _ backend.Layout) (backend.Buffer, error) {
	t, err := tensor.Read(src)
	if err != nil {
		return nil, err
	}
	d.Buffers.Add(1)
	return &buffer{device: d, data: t.Bytes()}, nil
}

func (d *Device) Compile(p *op.Program, buffers map[*op.Value]backend.Buffer) (backend.Executable, error) {
	return &executable{device: d, program: p, buffers: buffers}, nil
}

type executable struct {
	device  *Device
	program *op.Program
	buffers map[*op.Value]backend.Buffer
	team    team
	rank    int
}

func (e *executable) Start(_ context.Context, counts []int, _ ...backend.Event) error {
	values := map[*op.Value]op.Array{}
	for _, v := range slices.Concat(e.program.Inputs, e.program.States) {
		src, err := tensor.NewSource(storedType(v), v.ShapeAt(counts), e.buffers[v], 0)
		if err != nil {
			return err
		}
		a, err := op.ReadArray(src)
		if err != nil {
			return err
		}
		a.Type = v.Type
		values[v] = a
	}
	// After a failure the sums go on, since the rest of the team waits for them.
	var failure error
	for _, n := range e.program.Nodes {
		if _, sums := n.Op.(op.AllReduce); sums {
			values[n.Out[0]] = e.team.sum(e.rank, n, counts, values)
		} else if failure == nil {
			failure = op.Interpret(&op.Program{Nodes: []*op.Node{n}}, counts, values)
		}
	}
	if failure != nil {
		return failure
	}
	for _, v := range slices.Concat(e.program.Outputs, e.program.States) {
		if e.device.Spoil != nil {
			e.device.Spoil(v, values[v].Data)
		}
		t, err := values[v].Tensor()
		if err != nil {
			return err
		}
		data := e.buffers[v].(*buffer).data
		if storedType(v) == t.Type() {
			copy(data, t.Bytes())
		} else if err := quant.Quantize(v.Type, data, view.As[float32](t.Bytes())); err != nil {
			return err
		}
	}
	return nil
}

func (*executable) Wait() error  { return nil }
func (*executable) Close() error { return nil }

type buffer struct {
	device *Device
	data   []byte
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(p)) > int64(len(b.data)) {
		return 0, io.ErrUnexpectedEOF
	}
	return copy(p, b.data[offset:]), nil
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(p)) > int64(len(b.data)) {
		return 0, io.ErrShortWrite
	}
	return copy(b.data[offset:], p), nil
}

func (b *buffer) Bytes() []byte { return nil }

func (b *buffer) Close() error {
	if b.data == nil {
		return errors.New("a buffer was closed twice")
	}
	b.data = nil
	b.device.Buffers.Add(-1)
	return nil
}
