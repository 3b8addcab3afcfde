//go:build (darwin || linux) && (amd64 || arm64)

package device

import (
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/backend/metal/internal/lower"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/internal/op"
)

// alignment is that of a cache line of Apple's GPUs.
const alignment = 128

const faultBytes = 4

func planProgram(p *op.Program) (backend.Plan, *plan.Memory, error) {
	storage := map[*op.Value]backend.Storage{}
	for _, v := range p.Bound() {
		storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Coherent}
		if op.IsMatrix(v) {
			storage[v] = backend.Storage{Bytes: int64(v.Shape[0] * lower.RowBytes(v.Type, v.Shape[1]))}
		} else if op.IsOpaque(v) {
			storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Local}
		}
	}
	for _, n := range p.Nodes {
		if !lower.Supports(n) {
			return backend.Plan{}, nil, fmt.Errorf("%s cannot compute %v", name, n)
		}
		for i, v := range n.In {
			if op.KeepsFileType(n.Op, i, v) {
				columns := v.Shape.RowLength()
				storage[v] = backend.Storage{Bytes: int64(v.Shape.Elements() / columns * lower.RowBytes(v.Type, columns)), Layout: packedRows}
			}
		}
	}
	memory := plan.New(p, fuse.Apply(p, lower.Rules...), plan.Options{Align: alignment, Scratch: lower.ScratchBytes})
	return backend.Plan{Storage: storage, Scratch: memory.Size + faultBytes}, memory, nil
}

// Plan implements [backend.Device].
func (d *Device) Plan(p *op.Program) (backend.Plan, error) {
	needs, _, err := planProgram(p)
	return needs, err
}

// Compile implements [backend.Device].
func (d *Device) Compile(program *op.Program, buffers map[*op.Value]backend.Buffer) (backend.Executable, error) {
	needs, memory, err := planProgram(program)
	if err != nil {
		return nil, err
	}
	for v, storage := range needs.Storage {
		if b, ok := buffers[v].(*buffer); !ok || b.device != d || b.closed.Load() || b.size < storage.Bytes {
			return nil, fmt.Errorf("%v needs an open buffer of %d bytes on this %s device", v, storage.Bytes, name)
		}
	}
	if d.check != nil {
		if err := d.check(program); err != nil {
			return nil, err
		}
	}
	e := &executable{device: d, dims: program.Dims}
	if err := d.use(func(p *objc.Pool) error { return e.build(p, memory, buffers) }); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *executable) build(p *objc.Pool, memory *plan.Memory, buffers map[*op.Value]backend.Buffer) (err error) {
	if e.arena, err = e.device.allocate(p, memory.Size, false); err != nil {
		return err
	}
	if e.fault, err = e.device.allocate(p, faultBytes, true); err != nil {
		return err
	}
	locate := func(n *op.Node, v *op.Value) mtl.Region {
		switch v {
		case lower.Fault:
			return mtl.Region{Buffer: e.fault.id}
		case lower.Scratch:
			return mtl.Region{Buffer: e.arena.id, Offset: memory.Scratch(n)}
		}
		place := memory.Of(v)
		if place.Bound != nil {
			return mtl.Region{Buffer: buffers[place.Bound].(*buffer).id}
		}
		return mtl.Region{Buffer: e.arena.id, Offset: place.Offset}
	}
	for _, n := range memory.Steps {
		for _, dispatch := range lower.Node(n) {
			s := step{Dispatch: dispatch}
			if s.pipeline, err = e.device.pipeline(p, dispatch); err != nil {
				return err
			}
			for _, v := range dispatch.Operands {
				s.regions = append(s.regions, locate(n, v))
			}
			e.steps = append(e.steps, s)
		}
	}
	return nil
}
