// Package plan lays out a program's intermediate values in one arena, so that
// values whose lives do not overlap share memory.
package plan

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Options holds what a plan needs to know of a backend.
type Options struct {
	// Align divides every offset and size.
	Align int64

	// Scratch gives the memory that a node needs only while it runs.
	Scratch func(*op.Node) int64
}

// Memory says where a program's values are. A step's results and scratch never
// overlap its operands, except that a state is written in place.
type Memory struct {
	// Steps holds the nodes that are left to run. Most Reshapes only rename
	// memory; one that remains is a copy.
	Steps []*op.Node

	// Size is the arena's.
	Size int64

	home    map[*op.Value]*region
	scratch map[*op.Node]*region
}

// A Place is the start of a bound value's buffer or, if Bound is nil, an offset
// into the arena.
type Place struct {
	Bound  *op.Value
	Offset int64
}

// A region is memory that is in use from one step to another.
type region struct {
	Place
	size        int64
	first, last int
}

// Of returns the place of an operand or result of a step.
func (m *Memory) Of(v *op.Value) Place {
	if v.State != nil {
		return Place{Bound: v.State}
	}
	return m.home[v].Place
}

// Scratch returns the offset of a step's scratch in the arena.
func (m *Memory) Scratch(n *op.Node) int64 { return m.scratch[n].Offset }

// New plans the memory of nodes, which are p's after fusion.
func New(p *op.Program, nodes []*op.Node, o Options) *Memory {
	m := &Memory{home: map[*op.Value]*region{}, scratch: map[*op.Node]*region{}}
	for _, v := range p.Bound() {
		m.home[v] = &region{Place: Place{Bound: v}}
	}
	var regions []*region
	reserve := func(size int64) *region {
		align, step := max(o.Align, 1), len(m.Steps)
		r := &region{size: (size + align - 1) / align * align, first: step, last: step}
		regions = append(regions, r)
		return r
	}
	if o.Scratch == nil {
		o.Scratch = func(*op.Node) int64 { return 0 }
	}

	for _, n := range nodes {
		if _, ok := n.Op.(op.Reshape); ok && m.rename(n.In[0], n.Out[0]) {
			continue
		}
		for _, v := range n.In {
			if v.State == nil {
				m.home[v].last = len(m.Steps)
			}
		}
		for _, v := range n.Out {
			if v.State == nil && m.home[v] == nil {
				m.home[v] = reserve(v.Bytes())
			}
		}
		m.scratch[n] = reserve(o.Scratch(n))
		m.Steps = append(m.Steps, n)
	}
	m.Size = pack(slices.DeleteFunc(regions, func(r *region) bool { return r.Bound != nil || r.size == 0 }))
	return m
}

// rename makes two values share memory, if they can. A state's may change while
// the other name is in use, and two buffers cannot become one.
func (m *Memory) rename(from, to *op.Value) bool {
	switch home := m.home[from]; {
	case from.State != nil:
		return false
	case m.home[to] == nil:
		m.home[to] = home
	case home.Bound == nil:
		home.Bound = to
	default:
		return false
	}
	return true
}

// pack gives each region, largest first, the lowest offset that is free for its
// whole life, and returns the total size.
func pack(regions []*region) (size int64) {
	slices.SortStableFunc(regions, func(a, b *region) int { return cmp.Compare(b.size, a.size) })
	placed := timeline{}
	var rivals []*region
	for _, r := range regions {
		rivals = placed.during(r, rivals[:0])
		slices.SortFunc(rivals, func(a, b *region) int { return cmp.Compare(a.Offset, b.Offset) })
		for _, other := range rivals {
			if r.Offset+r.size <= other.Offset {
				break
			}
			r.Offset = max(r.Offset, other.Offset+other.size)
		}
		placed.add(r)
		size = max(size, r.Offset+r.size)
	}
	return size
}

// A timeline holds the regions that live in each stretch of steps, so that packing
// one does not mean looking at those of every other layer.
type timeline map[int]stretch

type stretch struct{ older, born []*region }

const stretchSteps = 32

func (t timeline) add(r *region) {
	for i := r.first / stretchSteps; i <= r.last/stretchSteps; i++ {
		s := t[i]
		if i == r.first/stretchSteps {
			s.born = append(s.born, r)
		} else {
			s.older = append(s.older, r)
		}
		t[i] = s
	}
}

// during appends the regions whose lives overlap r's.
func (t timeline) during(r *region, found []*region) []*region {
	found = append(found, t[r.first/stretchSteps].older...)
	for i := r.first / stretchSteps; i <= r.last/stretchSteps; i++ {
		found = append(found, t[i].born...)
	}
	return slices.DeleteFunc(found, func(other *region) bool { return other.first > r.last || other.last < r.first })
}
