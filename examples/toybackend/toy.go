// Package toybackend is about the least that a backend can be: it adds, multiplies
// and rectifies F32 values of one shape. It is a module of its own, so it can use
// only heddle's public packages.
package toybackend

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/tensor"
)

var functions = map[backend.Func]func(a, b float32) float32{
	backend.Add:  func(a, b float32) float32 { return a + b },
	backend.Mul:  func(a, b float32) float32 { return a * b },
	backend.ReLU: func(a, _ float32) float32 { return max(a, 0) },
}

const largestBuffer = 1 << 30

// Device implements [backend.Device].
type Device struct{}

func (Device) Info() backend.Info { return backend.Info{Name: "toy"} }
func (Device) Close() error       { return nil }

func (Device) Supports(n *backend.Node) bool {
	o, ok := n.Op.(backend.Map)
	unlike := func(v *backend.Value) bool {
		return v.Type != tensor.F32 || v.State != nil || v.Dim != n.Out[0].Dim || !slices.Equal(v.Shape, n.Out[0].Shape)
	}
	return ok && functions[o.Func] != nil && !slices.ContainsFunc(n.In, unlike)
}

func (Device) Plan(p *backend.Program) (backend.Plan, error) {
	plan := backend.Plan{Storage: map[*backend.Value]backend.Storage{}}
	for _, v := range p.Bound() {
		plan.Storage[v] = backend.Storage{Bytes: v.Bytes()}
	}
	for _, n := range p.Nodes {
		if !slices.Contains(p.Outputs, n.Out[0]) {
			plan.Scratch += n.Out[0].Bytes()
		}
	}
	return plan, nil
}

func (Device) Alloc(size int64, _ backend.MemoryKind) (backend.Buffer, error) {
	if size > largestBuffer {
		return nil, &backend.MemoryError{Device: "toy", Needed: size, Free: largestBuffer}
	}
	return make(buffer, size), nil
}

func (Device) Load(_ context.Context, src tensor.Source, _ backend.Layout) (backend.Buffer, error) {
	t, err := tensor.Read(src)
	if err != nil {
		return nil, err
	}
	return buffer(t.Bytes()), nil
}

func (Device) Compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer) (backend.Executable, error) {
	e := &executable{p.Nodes, map[*backend.Value][]byte{}}
	for v, b := range buffers {
		e.memory[v] = b.Bytes()
	}
	for _, n := range p.Nodes {
		if out := n.Out[0]; e.memory[out] == nil {
			e.memory[out] = make([]byte, out.Bytes())
		}
	}
	return e, nil
}

type executable struct {
	nodes  []*backend.Node
	memory map[*backend.Value][]byte
}

func (e *executable) Start(_ context.Context, counts []int, after ...backend.Event) error {
	for _, event := range after {
		if err := event.Wait(); err != nil {
			return err
		}
	}
	at := func(b []byte, i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b[4*i:])) }
	for _, n := range e.nodes {
		f := functions[n.Op.(backend.Map).Func]
		a, b, out := e.memory[n.In[0]], e.memory[n.In[len(n.In)-1]], e.memory[n.Out[0]]
		for i := range n.Out[0].Elements(counts) {
			binary.LittleEndian.PutUint32(out[4*i:], math.Float32bits(f(at(a, i), at(b, i))))
		}
	}
	return nil
}

func (*executable) Wait() error  { return nil }
func (*executable) Close() error { return nil }

type buffer []byte

func (b buffer) Bytes() []byte { return b }
func (b buffer) Close() error  { return nil }

func (b buffer) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return bytes.NewReader(b).ReadAt(p, offset)
}

func (b buffer) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > int64(len(b)-len(p)) {
		return 0, io.ErrShortWrite
	}
	return copy(b[offset:], p), nil
}
