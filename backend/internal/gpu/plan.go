package gpu

import (
	"cmp"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/dense"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const (
	// An input up to this size is coherent, and the run itself fetches it. A
	// larger one is better brought by the copy engine.
	maxCoherentInput = 128 << 10

	// This is the same for an input that varies, of which a run fetches only its bucket's part.
	maxVaryingInput = 1 << 20

	// And this for varying indices. A page table is as large as all contexts, and most runs have few.
	maxVaryingIndices = 64 << 20

	// An output up to this size is coherent, unless a kernel reads it. Kernels
	// write across the bus in small pieces, which is slow for more.
	maxCoherentOutput = 16 << 10

	// wordBytes is the size of a count, a counter and a fault.
	wordBytes = 4
)

// A layout is a program after fusion, with a place for all that it needs.
//
// An executable's memory on the device is one block: the arena of intermediate
// values, then the mirrors of the counts and inputs, the ring for streamed weights, and the
// room that ops ask for. Its block of pinned memory holds the counts, and then the faults.
type layout struct {
	program *op.Program
	target  launch.Target
	fused   []*op.Node
	plain   *plan.Memory        // of the fused nodes as they are
	arenas  map[string]arena    // of the ladder's buckets
	counts  int64               // the offset of their mirror
	mirrors map[*op.Value]int64 // offsets, for the inputs that may be coherent
	room    room

	pieces          map[*op.Value][]matrix.Piece // of the streamed weights
	ring, slotBytes int64                        // its offset, and the size of its slots

	scratch, tables, counters, size int64 // offsets, and the end
	constants                       int64 // bytes, which are allocated apart
}

// room is what the ops of a bucket ask of a [launch.Builder], in bytes.
type room struct {
	scratch, counters int64 // the most for any one op
	tables, faults    int64 // the sum over all
}

func (r room) union(s room) room {
	return room{max(r.scratch, s.scratch), max(r.counters, s.counters), max(r.tables, s.tables), max(r.faults, s.faults)}
}

func (d *Device) layOut(p *op.Program) (*layout, error) {
	l := &layout{program: p, target: d.target, fused: fused(p), arenas: map[string]arena{}, mirrors: map[*op.Value]int64{}, pieces: map[*op.Value][]matrix.Piece{}}
	l.plain = plan.New(p, l.fused, plan.Options{Align: alignment})
	for _, rung := range ladder(p.Dims) {
		l.arenas[string(rung)] = l.arena(rung)
		l.size = max(l.size, l.arenas[string(rung)].Size)
	}
	l.counts = l.append(l.countBytes())
	for _, v := range p.Inputs {
		if v.Bytes() <= maxCoherentInput || v.Dim != nil && (v.Bytes() <= maxVaryingInput || v.Type == tensor.I32 && v.Bytes() <= maxVaryingIndices) {
			l.mirrors[v] = l.append(v.Bytes())
		}
	}
	if err := l.layOutRing(cmp.Or(d.config.SlotBytes, fullSlot)); err != nil {
		return nil, err
	}
	needs := &measuring{constants: map[string]bool{}}
	for _, rung := range ladder(p.Dims) {
		s, err := l.lower(d.target, rung, needs)
		if err != nil {
			return nil, err
		}
		l.room = l.room.union(s.room)
	}
	l.scratch, l.tables, l.counters = l.append(l.room.scratch), l.append(l.room.tables), l.append(l.room.counters)
	l.constants = needs.bytes
	return l, nil
}

// An arena has the steps of a bucket, and the places of their values.
type arena struct {
	*plan.Memory
	unstored map[*op.Value]bool // values that exist only as F16
}

func (l *layout) arena(b bucket) arena {
	if a, ok := l.arenas[string(b)]; ok {
		return a
	}
	nodes, unstored := dense.Rewrite(l.program, l.fused, l.target, b.bound)
	if nodes == nil {
		return arena{Memory: l.plain}
	}
	return arena{plan.New(l.program, nodes, plan.Options{Align: alignment}), unstored}
}

// append makes the device's block longer, and returns the offset of the new part.
func (l *layout) append(bytes int64) (offset int64) {
	offset = l.size
	l.size += roundUp(bytes, alignment)
	return offset
}

func (l *layout) countBytes() int64 { return roundUp(int64(len(l.program.Dims))*wordBytes, chunkBytes) }

// Plan implements [backend.Device].
func (d *Device) Plan(p *backend.Program) (backend.Plan, error) {
	l, err := d.layOut(p)
	if err != nil {
		return backend.Plan{}, d.named(err)
	}
	scratch := l.size + l.constants
	if elements := largestSum(p); elements > 0 {
		// A plan does not know the size of the team.
		_, most := mailboxSize(elements, maxMembers)
		scratch += most
	}
	return backend.Plan{Storage: l.storage(), Scratch: scratch}, nil
}

// storage says how each bound value is kept.
func (l *layout) storage() map[*op.Value]backend.Storage {
	p := l.program
	read := map[*op.Value]bool{}
	for _, n := range l.plain.Steps {
		for _, v := range n.In {
			read[l.plain.Of(v).Bound] = true
		}
	}
	storage := map[*op.Value]backend.Storage{}
	for _, v := range p.Bound() {
		storage[v] = backend.Storage{Bytes: v.Bytes()}
		if op.IsMatrix(v) && v.Type != tensor.F32 {
			storage[v] = backend.Storage{Bytes: matrix.Packing(v.Type, v.Shape).Bytes}
		}
	}
	for v := range l.mirrors {
		storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Coherent}
	}
	for _, v := range p.Outputs {
		if v.Bytes() <= maxCoherentOutput && !read[v] {
			storage[v] = backend.Storage{Bytes: v.Bytes(), Kind: backend.Coherent}
		}
	}
	for _, n := range p.Nodes {
		for i, v := range n.In {
			if op.KeepsFileType(n.Op, i, v) {
				if packing := matrix.Packing(v.Type, v.Shape); packing.Name != "" {
					storage[v] = backend.Storage{Bytes: packing.Bytes, Layout: backend.Layout(packing.Name)}
				}
			}
		}
	}
	for v, packing := range dense.Packings(p, l.fused, l.target) {
		storage[v] = backend.Storage{Bytes: packing.Bytes, Layout: backend.Layout(packing.Name)}
	}
	for v := range p.Streamed {
		delete(storage, v)
	}
	return storage
}
