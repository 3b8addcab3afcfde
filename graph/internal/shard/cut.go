package shard

import (
	"math"

	"github.com/heddle/heddle/internal/op"
)

// A cut is shared by all the axes that must be divided alike. Its units are known
// only when the whole program has been seen: a later product's blocks, or an
// attention's heads, decide where an earlier product may be cut.
type cut struct {
	joined *cut
	units  int
	// nested is set at the end, if a device's part of the axes is not all in one piece.
	nested *nesting
}

// A nesting says that the axes of outer consist of equal sections, each of which inner divides.
type nesting struct {
	outer, inner *cut
	sections     int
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

// sections returns the number of them that the axes of c have.
func (c *cut) sections() int {
	if n := c.root().nested; n != nil {
		return n.sections
	}
	return 1
}

// within returns the cut of axes that have some sections, each of which inner divides.
func (s *sharder) within(inner *cut, sections int) *cut {
	if sections == 1 {
		return inner
	}
	outer := &cut{units: sections * inner.root().units}
	s.nestings = append(s.nestings, nesting{outer, inner, sections})
	return outer
}

// sectionsSoFar is like [cut.sections] before the nestings are settled.
func (s *sharder) sectionsSoFar(c *cut) int {
	for _, n := range s.nestings {
		if n.outer.root() == c.root() {
			return n.sections
		}
	}
	return 1
}

// settleNestings gives each inner cut the units that its outer ones allow. It fails
// if they contradict each other, or if a unit, such as a block of weights, spans two sections.
func (s *sharder) settleNestings() bool {
	inners := map[*cut]*cut{}
	for _, n := range s.nestings {
		if other := inners[n.outer.root()]; other != nil {
			other.join(n.inner)
		}
		inners[n.outer.root()] = n.inner
	}
	for i, n := range s.nestings {
		n.outer.root().nested = &s.nestings[i]
	}
	for _, n := range s.nestings {
		outer, inner := n.outer.root(), n.inner.root()
		if outer.sections() != n.sections || inner.nested != nil || outer.units%n.sections != 0 {
			return false
		}
		inner.units = op.CommonUnits(inner.units, outer.units/n.sections)
	}
	return true
}

// bounds returns a device's part of each section of an axis, which may be empty.
func (g *Group) bounds(c *cut, size, rank int) (start, end int) {
	if n := c.root().nested; n != nil {
		c, size = n.inner, size/n.sections
	}
	units, before, total := c.root().units, 0.0, 0.0
	for i, share := range g.Shares {
		if total += share; i < rank {
			before = total
		}
	}
	edge := func(share float64) int { return int(math.Round(share/total*float64(units))) * (size / units) }
	return edge(before), edge(before + g.Shares[rank])
}
