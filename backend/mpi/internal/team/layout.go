// Package team runs a program with AllReduce nodes on a device that knows nothing
// of them. The program is cut at each one, and the host exchanges the terms.
package team

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/backend"
)

// A step is a piece of the program, or a sum.
type step struct {
	piece *backend.Program
	sum   *backend.Node
}

// A layout is a program as steps, with the memory that they need.
type layout struct {
	steps   []step
	plan    backend.Plan
	slots   []int64                // the sizes of the buffers that pass values between steps
	slotOf  map[*backend.Value]int // for each such value that the program does not bind
	longest int                    // elements in a sum
}

// IsSum reports whether a node is an AllReduce.
func IsSum(n *backend.Node) bool {
	_, ok := n.Op.(backend.AllReduce)
	return ok
}

// Plan is the device's Plan, for a program that may hold sums.
func Plan(device backend.Device, p *backend.Program) (backend.Plan, error) {
	if !slices.ContainsFunc(p.Nodes, IsSum) {
		return device.Plan(p)
	}
	l, err := lay(device, p)
	return l.plan, err
}

// stored returns the value whose buffer holds v.
func stored(v *backend.Value) *backend.Value { return cmp.Or(v.State, v) }

func (s step) bound() []*backend.Value {
	if s.piece != nil {
		return s.piece.Bound()
	}
	values := slices.Clone(s.sum.Out)
	for _, v := range s.sum.In {
		values = append(values, stored(v))
	}
	return values
}

func cut(p *backend.Program) (steps []step) {
	var piece *backend.Program
	maker := make(map[*backend.Value]*backend.Program)
	export := func(v *backend.Value) {
		if from := maker[v]; from != nil && v.State == nil {
			include(&from.Outputs, v)
		}
	}
	for _, n := range p.Nodes {
		if IsSum(n) {
			steps, piece = append(steps, step{sum: n}), nil
			for _, v := range n.In {
				export(v)
			}
			continue
		}
		if piece == nil {
			piece = &backend.Program{Dims: p.Dims}
			steps = append(steps, step{piece: piece})
		}
		for _, v := range n.In {
			switch {
			case v.Source != nil:
				include(&piece.Weights, v)
			case v.State != nil:
				include(&piece.States, v.State)
			case maker[v] != piece:
				include(&piece.Inputs, v)
				export(v)
			}
		}
		for _, v := range n.Out {
			maker[v] = piece
		}
		piece.Nodes = append(piece.Nodes, n)
	}
	for _, v := range p.Outputs {
		export(v)
	}
	return steps
}

func include(set *[]*backend.Value, v *backend.Value) {
	if !slices.Contains(*set, v) {
		*set = append(*set, v)
	}
}

func lay(device backend.Device, p *backend.Program) (layout, error) {
	l := layout{steps: cut(p), slotOf: make(map[*backend.Value]int)}
	storage, lastUse := make(map[*backend.Value]backend.Storage), make(map[*backend.Value]int)
	for i, s := range l.steps {
		for _, v := range s.bound() {
			lastUse[v] = i
		}
		if s.sum != nil {
			l.longest = max(l.longest, s.sum.Out[0].Shape.Elements())
			continue
		}
		plan, err := device.Plan(s.piece)
		if err != nil {
			return l, err
		}
		l.plan.Scratch += plan.Scratch
		for v, wanted := range plan.Storage {
			if wanted.Bytes >= storage[v].Bytes {
				storage[v] = wanted
			}
		}
	}
	storageOf := func(v *backend.Value) backend.Storage { return cmp.Or(storage[v], backend.Storage{Bytes: v.Bytes()}) }
	l.plan.Storage = make(map[*backend.Value]backend.Storage)
	for _, v := range p.Bound() {
		l.plan.Storage[v] = storageOf(v)
	}

	// Layers are alike, so a few buffers serve them all.
	var busyUntil []int
	for i, s := range l.steps {
		for _, v := range s.bound() {
			_, isBound := l.plan.Storage[v]
			if _, hasSlot := l.slotOf[v]; isBound || hasSlot {
				continue
			}
			size, slot := storageOf(v).Bytes, 0
			for slot < len(l.slots) && (l.slots[slot] != size || busyUntil[slot] >= i) {
				slot++
			}
			if slot == len(l.slots) {
				l.slots, busyUntil = append(l.slots, size), append(busyUntil, 0)
				l.plan.Scratch += size
			}
			l.slotOf[v], busyUntil[slot] = slot, lastUse[v]
		}
	}
	return l, nil
}
