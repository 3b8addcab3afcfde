package device

import (
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/host"
	"github.com/heddle/heddle/backend/cpu/internal/linear"
	"github.com/heddle/heddle/backend/cpu/internal/ops"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// rules fuse a program's nodes, in this order.
var rules = append([]fuse.Rule{linear.Patterns.QKV, linear.Patterns.Gated, linear.Patterns.Dense}, ops.Rules(linear.Patterns)...)

// lowering returns the function that makes a node's steps, or nil if there is none.
func (d *Device) lowering(n *op.Node) func(*step.Builder) {
	if lower := linear.Lower(n, d.level); lower != nil {
		return lower
	}
	return ops.Lower(n)
}

// Supports implements [backend.Device].
func (d *Device) Supports(n *op.Node) bool { return d.lowering(n) != nil }

// A blueprint is a program's fused nodes, with a place for every value.
type blueprint struct {
	storage map[*op.Value]backend.Storage
	*plan.Memory
}

func (d *Device) draw(p *op.Program) (blueprint, error) {
	storage := map[*op.Value]backend.Storage{}
	for _, v := range p.Bound() {
		storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Coherent}
		if v.State != nil && v.Type == tensor.F16 {
			storage[v] = backend.Storage{Bytes: ops.CacheBytes(v, d.level)}
		}
	}
	for _, n := range p.Nodes {
		if !d.Supports(n) {
			return blueprint{}, fmt.Errorf("%s cannot compute %v", name, n)
		}
		for i, v := range n.In {
			if op.KeepsFileType(n.Op, i, v) {
				t, err := d.newTransfer(v.Type, v.Shape, panels)
				if err != nil {
					return blueprint{}, err
				}
				storage[v] = backend.Storage{Bytes: t.bytes(), Layout: panels}
			}
		}
	}
	nodes := ops.Rewrite(p, fuse.Apply(p, rules...))
	for _, n := range nodes {
		if v, layout := ops.FilterLayout(n); v != nil {
			t, err := d.newTransfer(v.Type, v.Shape, backend.Layout(layout))
			if err != nil {
				return blueprint{}, err
			}
			storage[v] = backend.Storage{Bytes: t.bytes(), Layout: backend.Layout(layout)}
		}
	}
	scratch := func(n *op.Node) int64 {
		b := d.builder()
		d.lowering(n)(b)
		return int64(b.Used)
	}
	return blueprint{storage, plan.New(p, nodes, plan.Options{Align: step.Alignment, Scratch: scratch})}, nil
}

func (d *Device) builder() *step.Builder {
	return &step.Builder{ISA: d.level, Workers: d.pool.Workers()}
}

// Plan implements [backend.Device].
func (d *Device) Plan(p *op.Program) (backend.Plan, error) {
	b, err := d.draw(p)
	if err != nil {
		return backend.Plan{}, err
	}
	return backend.Plan{Storage: b.storage, Scratch: b.Size}, nil
}

// Compile implements [backend.Device].
func (d *Device) Compile(p *op.Program, buffers map[*op.Value]backend.Buffer) (backend.Executable, error) {
	if d.closed.Load() {
		return nil, errClosed
	}
	b, err := d.draw(p)
	if err != nil {
		return nil, err
	}
	for v, s := range b.storage {
		// An input or an output may be in any memory that the host can address.
		own, ok := buffers[v].(*buffer)
		foreign := !ok || own.device != d
		if buffers[v] == nil || foreign && (v.Source != nil || v.State != nil) || int64(len(buffers[v].Bytes())) < s.Bytes {
			return nil, fmt.Errorf("%v needs an open buffer of %d bytes on this %s device", v, s.Bytes, name)
		}
	}
	arena, err := d.allocate(b.Size, host.NewRegion)
	if err != nil {
		return nil, err
	}
	memory := func(v *op.Value) []byte {
		place := b.Of(v)
		switch place.Bound {
		case nil:
			return arena.Bytes[place.Offset:][:v.Bytes()]
		case v, v.State:
			return buffers[place.Bound].Bytes()[:b.storage[place.Bound].Bytes]
		}
		return buffers[place.Bound].Bytes()[:v.Bytes()]
	}
	e := &executable{device: d, dims: p.Dims, arena: arena, counts: make([]int, len(p.Dims))}
	for _, n := range b.Steps {
		builder := d.builder()
		builder.Memory, builder.Arena = memory, arena.Bytes[b.Scratch(n):]
		d.lowering(n)(builder)
		e.steps = append(e.steps, builder.Steps...)
	}
	return e, nil
}
