package device

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"weak"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/linear"
	"github.com/heddle/heddle/backend/cpu/internal/ops"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// lowering returns the function that makes a node's steps, or nil if there is none.
func (d *Device) lowering(n *op.Node) func(*step.Builder) {
	if lower := linear.Lower(n, d.level); lower != nil {
		return lower
	}
	return ops.Lower(n)
}

// Supports implements [backend.Device].
func (d *Device) Supports(n *op.Node) bool { return d.lowering(n) != nil }

// A programPlan is a program's fused nodes, with a place for every value.
type programPlan struct {
	program *op.Program
	storage map[*op.Value]backend.Storage
	*plan.Memory
}

func (d *Device) planProgram(p *op.Program) (programPlan, error) {
	storage := map[*op.Value]backend.Storage{}
	var err error
	pack := func(v *op.Value, layout backend.Layout) {
		t, failure := d.newTransfer(v.Type, v.Shape, layout)
		if err = cmp.Or(err, failure); err == nil {
			storage[v] = backend.Storage{Bytes: t.bytes(), Layout: layout}
		}
	}
	for _, v := range p.Bound() {
		switch {
		case op.IsMatrix(v):
			pack(v, linear.Panels(v, d.level))
		case v.State != nil && v.Type == tensor.F16:
			storage[v] = backend.Storage{Bytes: ops.CacheBytes(v, d.level)}
		default:
			storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Coherent}
		}
	}
	settings := d.builder(p, storage)
	layoutOf := linear.Layouts(settings, p)
	for _, n := range p.Nodes {
		if !d.Supports(n) {
			return programPlan{}, fmt.Errorf("%s cannot compute %v", name, n)
		}
		for i, v := range n.In {
			if op.KeepsFileType(n.Op, i, v) {
				pack(v, layoutOf(v))
			}
		}
	}
	nodes := ops.Rewrite(p, fuse.Apply(delayReshapes(p), append(linear.Rules(settings), ops.Rules(linear.Patterns)...)...))
	for _, n := range nodes {
		if v, layout := ops.FilterLayout(settings, n); v != nil {
			pack(v, backend.Layout(layout))
		}
	}
	if err != nil {
		return programPlan{}, err
	}
	scratch := func(n *op.Node) int64 {
		b := d.builder(p, storage)
		d.lowering(n)(b)
		return int64(b.Used)
	}
	return programPlan{p, storage, plan.New(p, nodes, plan.Options{Align: step.Alignment, Scratch: scratch})}, nil
}

// delayReshapes moves each Reshape to just before its first reader. One that parts the heads
// of a projection then no longer keeps it from fusing with the next.
func delayReshapes(p *op.Program) *op.Program {
	moved, waiting := *p, map[*op.Value]*op.Node{}
	moved.Nodes = nil
	var add func(n *op.Node)
	add = func(n *op.Node) {
		for _, v := range n.In {
			if reshape := waiting[v]; reshape != nil {
				delete(waiting, v)
				add(reshape)
			}
		}
		moved.Nodes = append(moved.Nodes, n)
	}
	for _, n := range p.Nodes {
		if _, ok := n.Op.(op.Reshape); ok && n.In[0].State == nil && !slices.Contains(p.Outputs, n.Out[0]) {
			waiting[n.Out[0]] = n
		} else {
			add(n)
		}
	}
	return &moved
}

func (d *Device) builder(p *op.Program, storage map[*op.Value]backend.Storage) *step.Builder {
	b := &step.Builder{ISA: d.level, Workers: d.pool.Workers(), Precision: op.PrecisionFull, Storage: storage}
	if d.level.Tiles() {
		b.Precision = p.Precision
		if p.BatchDependent {
			b.ISA = isa.AMXPrefill
		}
	}
	return b
}

// Plan implements [backend.Device].
func (d *Device) Plan(p *op.Program) (backend.Plan, error) {
	b, err := d.planProgram(p)
	if err != nil {
		return backend.Plan{}, err
	}
	latest := weak.Make(&b)
	d.latestPlan.Store(&latest)
	return backend.Plan{Storage: maps.Clone(b.storage), Scratch: b.Size}, nil
}

// planAgain is planProgram for Compile, which usually follows Plan at once.
func (d *Device) planAgain(p *op.Program) (programPlan, error) {
	if latest := d.latestPlan.Swap(nil); latest != nil {
		if b := latest.Value(); b != nil && b.program == p {
			return *b, nil
		}
	}
	return d.planProgram(p)
}

// Compile implements [backend.Device].
func (d *Device) Compile(p *op.Program, buffers map[*op.Value]backend.Buffer) (backend.Executable, error) {
	return d.CompileIn(p, buffers, nil)
}

// CompileIn implements [backend.Borrower]. With no scratch, it allocates its own.
func (d *Device) CompileIn(p *op.Program, buffers map[*op.Value]backend.Buffer, scratch backend.Buffer) (backend.Executable, error) {
	if d.closed.Load() {
		return nil, errClosed
	}
	b, err := d.planAgain(p)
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
	e := &executable{device: d, dims: p.Dims, counts: make([]int, len(p.Dims))}
	if scratch == nil {
		if scratch, err = d.Alloc(b.Size, backend.Local); err != nil {
			return nil, err
		}
		e.arena = scratch
	}
	arena := scratch.Bytes()
	if int64(len(arena)) < b.Size {
		return nil, fmt.Errorf("the program needs an open buffer of %d bytes for its scratch", b.Size)
	}
	memory := func(v *op.Value) []byte {
		place := b.Of(v)
		switch place.Bound {
		case nil:
			return arena[place.Offset:][:v.Bytes()]
		case v, v.State:
			return buffers[place.Bound].Bytes()[:b.storage[place.Bound].Bytes]
		}
		return buffers[place.Bound].Bytes()[:v.Bytes()]
	}
	for _, n := range b.Steps {
		builder := d.builder(p, b.storage)
		builder.Memory, builder.Arena = memory, arena[b.Scratch(n):]
		d.lowering(n)(builder)
		for _, s := range builder.Steps {
			e.steps, e.nodes = append(e.steps, s), append(e.nodes, n)
		}
	}
	return e, nil
}
