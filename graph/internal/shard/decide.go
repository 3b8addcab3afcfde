// Package shard rewrites a program for devices that divide its tensors.
//
// Each value is whole on every device of a group, cut along an axis, or a sum of
// a term from each. A product with a weight starts a cut, which passes through
// every op that has a rule for it, until another product turns it into terms.
// Anything else gets its operands whole.
package shard

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Group is one device, or several that divide tensors in the given proportions.
type Group struct {
	Devices []backend.Device
	Shares  []float64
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
	cut   *cut     // of the results, for divided, lookedUp and normalized
	cuts  []*cut   // of each operand, for divided
}

type kind uint8

const (
	once       kind = iota // on the first device
	replicated             // on each device
	divided                // by an op.Split
	lookedUp               // a Gather in which each device has some rows of the table
	addedTo                // an Add of a whole value to one term of a sum, or of two sums term by term
	normalized             // an RMSNorm of rows that are cut, whose squares the devices add up
)

// decide chooses a node's method, and records the sharding of its results.
func (s *sharder) decide(n *op.Node, g *Group) method {
	m, axis := s.choose(n, g), op.Whole
	switch m.kind {
	case divided:
		axis = m.split.Out
	case normalized:
		axis = len(n.Out[0].Shape) - 1
	case lookedUp, addedTo:
		axis = op.Summed
	}
	for i, v := range n.In {
		if held, ok := s.shardings[v]; op.IsOpaque(v) && !ok {
			held = sharding{g, op.Whole, m.cut}
			if m.kind == divided {
				held.axis, held.cut = m.split.In[i], m.cuts[i]
			}
			s.shardings[v] = held
		}
	}
	for _, v := range n.Out {
		s.shardings[v] = sharding{g, axis, m.cut}
		if op.IsOpaque(v) && v.State != v {
			s.shardings[v] = s.shardings[v.State]
		}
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
	if _, ok := n.Op.(op.RMSNorm); ok && axisOf(n.In[0]) == len(n.In[0].Shape)-1 && s.uses[n.In[0]] == 1 {
		return method{kind: normalized, cut: s.shardings[n.In[0]].cut}
	}
	// A cache that is in use cannot be rearranged, so the other operands follow it if it is cut.
	state := slices.IndexFunc(n.In, func(v *op.Value) bool { return op.IsOpaque(v) && s.shardings[v].group != nil })
	lead := state
	if lead < 0 || axisOf(n.In[lead]) == op.Whole {
		lead = slices.IndexFunc(n.In, func(v *op.Value) bool { return axisOf(v) != op.Whole })
	}
	splits := slices.DeleteFunc(op.Splits(n), func(split op.Sectioned) bool {
		follows := lead >= 0 && split.In[lead] != op.Whole && split.In[lead] == axisOf(n.In[lead])
		starts := lead < 0 && split.In[0] == op.Whole && s.startsCut(n)
		return !follows && !starts || state >= 0 && split.In[state] != axisOf(n.In[state]) || s.flat && split.Sections != nil
	})
	if len(splits) == 0 {
		return method{kind: replicated}
	}
	// An operand that has sections keeps them, if a split allows for that.
	chosen := slices.IndexFunc(splits, func(split op.Sectioned) bool {
		return lead >= 0 && split.Sections != nil && split.Sections[lead] == s.sectionsSoFar(s.shardings[n.In[lead]].cut)
	})
	split := splits[max(chosen, 0)]
	cuts := slices.Repeat([]*cut{{units: split.Units}}, len(n.In)+1)
	for i, sections := range split.Sections {
		cuts[i] = s.within(cuts[i], sections)
	}
	for i, v := range n.In {
		if split.In[i] != op.Whole && split.In[i] == axisOf(v) {
			cuts[i].join(s.shardings[v].cut)
		}
	}
	return method{divided, split.Split, cuts[len(n.In)], cuts}
}

// maxExperts is far above any real mixture's, and far below any vocabulary.
const maxExperts = 1024

// routes reports whether v scores or chooses among experts, if there are so many.
func (s *sharder) routes(v *op.Value, experts int) bool { return s.routing[v] && experts <= maxExperts }

// maxRepeated is the most rows of a product that each device computes, if each needs them all.
const maxRepeated = 2048

// lowRank reports whether a Linear has few inputs for its many outputs.
func lowRank(n *op.Node) bool {
	return n.In[1].Shape[1] <= maxRepeated/4 && n.In[1].Shape[0] >= 8*n.In[1].Shape[1]
}

// noteWholes marks the operands of n that every device needs all of, given the marks of its results.
func (s *sharder) noteWholes(n *op.Node) {
	switch o := n.Op.(type) {
	case op.RMSNorm:
		s.neededWhole[n.In[0]] = len(n.In[0].Shape) == 2 || s.neededWhole[n.Out[0]]
	case op.IndexWrite:
		s.neededWhole[n.In[1]] = true
	case op.TopGroups:
		s.neededWhole[n.In[0]] = true
	case op.Reduce: // over residual streams
		s.neededWhole[n.In[0]] = o.Axis == 1 && len(n.In[0].Shape) == 3
	case op.Linear:
		if s.neededWhole[n.Out[0]] && lowRank(n) {
			s.neededWhole[n.In[0]] = true
		}
	case op.LatentWrite:
		s.neededWhole[n.In[1]], s.neededWhole[n.In[2]] = true, true
	case op.SelectiveScan:
		s.neededWhole[n.In[op.ScanBC]] = o.Sizes(n.In).Groups == 1
	case op.Map, op.Reshape, op.RoPE:
		s.neededWhole[n.In[0]] = s.neededWhole[n.Out[0]]
	case op.ShortConv:
		s.neededWhole[n.In[1]] = s.neededWhole[n.Out[0]]
	}
}

// startsCut reports whether n is a product that is worth dividing. Each device computes
// a router, a few gates or a latent sooner than it could collect the parts.
func (s *sharder) startsCut(n *op.Node) bool {
	switch n.Op.(type) {
	case op.Linear:
		rows := n.In[1].Shape[0]
		repeated := s.neededWhole[n.Out[0]] && s.uses[n.Out[0]] == 1 && (rows <= maxRepeated || lowRank(n))
		return rows > max(n.In[1].Shape[1]/maxRepeated, 1) && !repeated && !s.routes(n.Out[0], rows)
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
	return slices.IndexFunc(n.In, func(v *op.Value) bool { return s.isTerm(v, n.Out[0], g) })
}

func (s *sharder) isTerm(v, sum *op.Value, g *Group) bool {
	held := s.shardings[v]
	return held.group == g && held.axis == op.Summed && s.uses[v] == 1 && v.Dim == sum.Dim && slices.Equal(v.Shape, sum.Shape)
}
