package partition

import (
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Segment is a stretch of nodes on one device. Segments run in order.
type Segment struct {
	Device  backend.Device
	Program *op.Program

	// Origin gives the value of the whole program that an input stands for. It is
	// the input itself, except for a copy of another device's state.
	Origin map[*op.Value]*op.Value
}

// Cut splits a placed program. An input that no node reads is in no segment, nor
// is a state that only other devices read.
func Cut(p *op.Program, placed Placement) []*Segment {
	var segments []*Segment
	producer := map[*op.Value]*Segment{}
	for _, n := range p.Nodes {
		if d := placed.Nodes[n]; len(segments) == 0 || segments[len(segments)-1].Device != d {
			segments = append(segments, &Segment{d, &op.Program{Dims: p.Dims}, map[*op.Value]*op.Value{}})
		}
		s := segments[len(segments)-1]
		local := &op.Node{Op: n.Op, In: slices.Clone(n.In), Out: n.Out}
		for i, v := range n.In {
			switch from := producer[v]; {
			case v.Source != nil:
				s.Program.Weights = append(s.Program.Weights, v)
			case v.State != nil && placed.States[v.State] == s.Device:
				add(&s.Program.States, v.State)
			case v.State != nil:
				local.In[i] = &op.Value{Type: v.Type, Shape: v.Shape}
				s.receive(local.In[i], v.State)
			case from != s:
				s.receive(v, v)
				if from != nil {
					add(&from.Program.Outputs, v)
				}
			}
		}
		for _, v := range n.Out {
			producer[v] = s
		}
		s.Program.Nodes = append(s.Program.Nodes, local)
	}

	for _, v := range p.Outputs {
		add(&producer[v].Program.Outputs, v)
	}
	return segments
}

func (s *Segment) receive(input, origin *op.Value) {
	add(&s.Program.Inputs, input)
	s.Origin[input] = origin
}

func add(set *[]*op.Value, v *op.Value) {
	if !slices.Contains(*set, v) {
		*set = append(*set, v)
	}
}
