package partition

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Segment is the work of one device in one phase. The segments of a phase need
// nothing from each other, except through a team, and so can run at once.
type Segment struct {
	Device  backend.Device
	Program *op.Program
	Phase   int

	// Team holds the segments, this one among them, that meet in AllReduce nodes.
	Team []*Segment

	// Origin gives the value of the whole program that an input stands for. It is
	// the input itself, except for a copy of another device's state.
	Origin map[*op.Value]*op.Value
}

// Cut splits a placed program into segments, in order of their phases. teams gives,
// for an AllReduce, that of each member. An input that no node reads is in no
// segment, nor is a state that only other devices read.
func Cut(p *op.Program, placed Placement, teams map[*op.Node][]*op.Node) []*Segment {
	c := cutter{
		Placement: placed, whole: p,
		latest: map[backend.Device]*Segment{}, producer: map[*op.Value]*Segment{}, copied: map[*op.Value]int{},
	}
	for _, n := range p.Nodes {
		switch team := teams[n]; {
		case team == nil:
			c.add(n, c.earliest(n))
		case team[0] == n:
			phase := 0
			for _, member := range team {
				phase = max(phase, c.earliest(member))
			}
			segments := make([]*Segment, len(team))
			for i, member := range team {
				segments[i] = c.add(member, phase)
				segments[i].Team = segments
			}
		}
	}
	for _, v := range p.Outputs {
		include(&c.producer[v].Program.Outputs, v)
	}
	slices.SortStableFunc(c.segments, func(a, b *Segment) int { return a.Phase - b.Phase })
	return c.segments
}

type cutter struct {
	Placement
	whole    *op.Program
	segments []*Segment
	latest   map[backend.Device]*Segment
	producer map[*op.Value]*Segment
	copied   map[*op.Value]int // the last phase that starts by copying a state
}

// earliest returns the first phase in which a node can run.
func (c *cutter) earliest(n *op.Node) (phase int) {
	device := c.Nodes[n]
	if s := c.latest[device]; s != nil {
		phase = s.Phase
	}
	for _, v := range n.In {
		if from := c.producer[v]; from != nil && from.Device != device {
			phase = max(phase, from.Phase+1)
		}
		if v.State != nil && n.Writes(v.State) {
			phase = max(phase, c.copied[v.State])
		}
	}
	return phase
}

func (c *cutter) add(n *op.Node, phase int) *Segment {
	device := c.Nodes[n]
	s := c.latest[device]
	if s == nil || s.Phase != phase {
		p := &op.Program{Dims: c.whole.Dims, Precision: c.whole.Precision, BatchDependent: c.whole.BatchDependent}
		s = &Segment{Device: device, Program: p, Phase: phase, Origin: map[*op.Value]*op.Value{}}
		c.segments, c.latest[device] = append(c.segments, s), s
	}
	local := &op.Node{Op: n.Op, In: slices.Clone(n.In), Out: n.Out}
	for i, v := range n.In {
		switch from := c.producer[v]; {
		case v.Source != nil:
			s.Program.Weights = append(s.Program.Weights, v)
		case v.State != nil && c.States[v.State] == device:
			include(&s.Program.States, v.State)
		case v.State != nil:
			local.In[i] = &op.Value{Type: v.Type, Shape: v.Shape}
			s.receive(local.In[i], v.State)
			c.copied[v.State] = max(c.copied[v.State], phase)
		case from != s:
			s.receive(v, v)
			if from != nil {
				include(&from.Program.Outputs, v)
			}
		}
	}
	for _, v := range n.Out {
		c.producer[v] = s
	}
	s.Program.Nodes = append(s.Program.Nodes, local)
	return s
}

func (s *Segment) receive(input, origin *op.Value) {
	include(&s.Program.Inputs, input)
	s.Origin[input] = origin
}

func include(set *[]*op.Value, v *op.Value) {
	if !slices.Contains(*set, v) {
		*set = append(*set, v)
	}
}
