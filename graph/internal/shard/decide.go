// Package shard rewrites a program for devices that divide its tensors.
//
// Each value is whole on every device of a group, cut along an axis, or a sum of
// a term from each. A product with a weight starts a cut, which passes through
// every op that has a rule for it, until another product turns it into terms.
// Anything else gets its operands whole.
package shard

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Group is one device, or several that divide tensors in the given proportions.
type Group struct {
	Devices []backend.Device
	Shares  []float64
}

// A cut is shared by all the axes that must be divided alike. Its units are known
// only when the whole program has been seen: a later product's blocks, or an
// attention's heads, decide where an earlier product may be cut.
type cut struct {
	joined *cut
	units  int
}

func (c *cut) root() *cut {
	for c.joined != nil {
		c = c.joined
	}
	return c
}

func (c *cut) join(other *cut) {
	if c, other := c.root(), other.root(); c != other {
		other.joined, c.units = c, op.CommonUnits(c.units, other.units)
	}
}

// bounds returns a device's part of an axis, which may be empty.
func (g *Group) bounds(c *cut, size, rank int) (start, end int) {
	units, before, total := c.root().units, 0.0, 0.0
	for i, share := range g.Shares {
		if total += share; i < rank {
			before = total
		}
	}
	edge := func(share float64) int { return int(math.Round(share/total*float64(units))) * (size / units) }
	return edge(before), edge(before + g.Shares[rank])
}

// A sharding says how a group holds a value.
type sharding struct {
	group *Group
	axis  int // or op.Whole, or op.Summed
	cut   *cut
}

// A method says how a group computes a node.
type method struct {
	kind  kind
	split op.Split // for divided
	cut   *cut     // for divided and lookedUp
}

type kind uint8

const (
	once       kind = iota // on the first device
	replicated             // on each device
	divided                // by an op.Split
	lookedUp               // a Gather in which each device has some rows of the table
	addedTo                // an Add of a whole value to one term of a sum
)

// decide chooses a node's method, and records the sharding of its results.
func (s *sharder) decide(n *op.Node, g *Group) method {
	m, axis := s.choose(n, g), op.Whole
	switch m.kind {
	case divided:
		axis = m.split.Out
	case lookedUp, addedTo:
		axis = op.Summed
	}
	for i, v := range n.In {
		if held, ok := s.shardings[v]; op.IsOpaque(v) && !ok {
			held = sharding{g, op.Whole, m.cut}
			if m.kind == divided {
				held.axis = m.split.In[i]
			}
			s.shardings[v] = held
		}
	}
	for _, v := range n.Out {
		s.shardings[v] = sharding{g, axis, m.cut}
	}
	return m
}

func (s *sharder) choose(n *op.Node, g *Group) method {
	// A user's function runs once, and a state that the host can read has one home.
	if len(g.Devices) == 1 || !op.IsPrimitive(n.Op) || n.Out[0].State != nil && !op.IsOpaque(n.Out[0]) {
		return method{kind: once}
	}
	if s.term(n, g) >= 0 {
		return method{kind: addedTo}
	}
	if _, ok := n.Op.(op.Gather); ok && op.KeepsFileType(n.Op, 0, n.In[0]) && !s.routes(n.In[1], n.In[0].Shape[0]) {
		return method{kind: lookedUp, cut: &cut{units: n.In[0].Shape[0]}}
	}

	axisOf := func(v *op.Value) int {
		if held := s.shardings[v]; held.group == g {
			return max(held.axis, op.Whole)
		}
		return op.Whole
	}
	// A cache that is in use cannot be rearranged, so the other operands follow it.
	lead := slices.IndexFunc(n.In, func(v *op.Value) bool { return op.IsOpaque(v) && s.shardings[v].group != nil })
	if lead < 0 {
		lead = slices.IndexFunc(n.In, func(v *op.Value) bool { return axisOf(v) != op.Whole })
	}
	for _, split := range op.Splits(n) {
		follows := lead >= 0 && split.In[lead] != op.Whole && split.In[lead] == axisOf(n.In[lead])
		starts := lead < 0 && split.In[0] == op.Whole && s.startsCut(n)
		if !follows && !starts {
			continue
		}
		c := &cut{units: split.Units}
		for i, v := range n.In {
			if split.In[i] != op.Whole && split.In[i] == axisOf(v) {
				c.join(s.shardings[v].cut)
			}
		}
		return method{divided, split, c}
	}
	return method{kind: replicated}
}

// maxExperts is far above any real mixture's, and far below any vocabulary.
const maxExperts = 1024

// routes reports whether v scores or chooses among experts, if there are so many.
func (s *sharder) routes(v *op.Value, experts int) bool { return s.routing[v] && experts <= maxExperts }

// startsCut reports whether n is a product that is worth dividing. Each device
// computes a router or a single gate sooner than it could collect the parts.
func (s *sharder) startsCut(n *op.Node) bool {
	switch n.Op.(type) {
	case op.Linear:
		rows := n.In[1].Shape[0]
		return rows > 1 && !s.routes(n.Out[0], rows)
	case op.Conv:
		return n.In[1].Source != nil
	case op.Experts:
		return true
	}
	return false
}

// term returns the operand of an Add that is a sum with no other use, or -1.
// A bias or a residual can join one of its terms, and so fuse with the product.
func (s *sharder) term(n *op.Node, g *Group) int {
	if o, ok := n.Op.(op.Map); !ok || o.Func != op.Add {
		return -1
	}
	return slices.IndexFunc(n.In, func(v *op.Value) bool {
		held, out := s.shardings[v], n.Out[0]
		return held.group == g && held.axis == op.Summed && s.uses[v] == 1 && v.Dim == out.Dim && slices.Equal(v.Shape, out.Shape)
	})
}
