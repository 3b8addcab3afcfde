// Package fuse replaces groups of nodes with the fused ops that a backend has
// kernels for. A backend lists the rules that it wants, its own among them.
//
// A fused op names its operands and results by role. The In and Out of its node
// hold the same values, for the memory plan.
package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// A Rule tries to grow a group from the node n. It takes the group's nodes, and
// returns the fused op with the results that it stores, or a nil op.
//
// A group is dropped if another of its results is needed elsewhere, or if it
// can run in the place of neither its last node nor its first.
type Rule func(m *Match, n *op.Node) (fused op.Op, results []*op.Value)

// Only restricts a rule to the fused ops that a backend accepts.
func Only[Fused any](rule Rule, accept func(Fused) bool) Rule {
	return func(m *Match, n *op.Node) (op.Op, []*op.Value) {
		fused, results := rule(m, n)
		if f, ok := fused.(Fused); ok && accept(f) {
			return fused, results
		}
		return nil, nil
	}
}

// Apply returns the program's nodes after fusion, and leaves the program as it is.
// Each rule in turn is tried on every node, from the last to the first.
func Apply(p *op.Program, rules ...Rule) []*op.Node {
	m := &Match{
		nodes:     slices.Clone(p.Nodes),
		position:  map[*op.Node]int{},
		producer:  map[*op.Value]*op.Node{},
		consumers: map[*op.Value][]*op.Node{},
		outputs:   p.Outputs,
	}
	for i, n := range p.Nodes {
		m.link(n, i)
	}
	for _, rule := range rules {
		for _, n := range slices.Backward(m.nodes) {
			if n == nil {
				continue
			}
			m.taken = m.taken[:0]
			if fused, results := rule(m, n); fused != nil {
				m.replace(fused, results)
			}
		}
	}
	return slices.DeleteFunc(m.nodes, func(n *op.Node) bool { return n == nil })
}

// A Match is a rule's view of the program, with the group that it has taken so far.
type Match struct {
	nodes     []*op.Node // nil where a node was fused into a later one
	position  map[*op.Node]int
	producer  map[*op.Value]*op.Node
	consumers map[*op.Value][]*op.Node
	outputs   []*op.Value
	taken     []*op.Node
}

// Take adds nodes to the group.
func (m *Match) Take(nodes ...*op.Node) { m.taken = append(m.taken, nodes...) }

// Private reports whether only the group needs v.
func (m *Match) Private(v *op.Value) bool {
	return !slices.Contains(m.outputs, v) && !slices.ContainsFunc(m.consumers[v], m.outside)
}

// Producer returns the node that computes v, if its op is an O.
func Producer[O op.Op](m *Match, v *op.Value) (*op.Node, O) {
	return as[O](m.producer[v])
}

// Consumer returns the only node that needs v, if its op is an O.
func Consumer[O op.Op](m *Match, v *op.Value) (*op.Node, O) {
	if len(m.consumers[v]) != 1 || slices.Contains(m.outputs, v) {
		return as[O](nil)
	}
	return as[O](m.consumers[v][0])
}

func as[O op.Op](n *op.Node) (_ *op.Node, none O) {
	if n != nil {
		if o, ok := n.Op.(O); ok {
			return n, o
		}
	}
	return nil, none
}

func (m *Match) outside(n *op.Node) bool { return !slices.Contains(m.taken, n) }

func (m *Match) link(n *op.Node, position int) {
	m.nodes[position], m.position[n] = n, position
	for _, v := range n.Out {
		m.producer[v] = n
	}
	for _, v := range n.In {
		if !slices.Contains(m.consumers[v], n) {
			m.consumers[v] = append(m.consumers[v], n)
		}
	}
}

// inputs returns the values that the group reads and does not compute.
func (m *Match) inputs() (inputs []*op.Value) {
	for _, n := range m.taken {
		for _, v := range n.In {
			if m.outside(m.producer[v]) && !slices.Contains(inputs, v) {
				inputs = append(inputs, v)
			}
		}
	}
	return inputs
}

// replace puts one node in the place of the group's last or else its first, if that is safe.
func (m *Match) replace(fused op.Op, results []*op.Value) {
	node, first, last := &op.Node{Op: fused, In: m.inputs(), Out: results}, len(m.nodes), 0
	for _, n := range m.taken {
		first, last = min(first, m.position[n]), max(last, m.position[n])
		for _, v := range n.Out {
			if !slices.Contains(results, v) && !m.Private(v) {
				return
			}
		}
	}
	position := last
	if !m.canDelay(node.In, node.Out, last) {
		if position = first; !m.canHoist(node.In, first) {
			return
		}
	}
	for _, n := range m.taken {
		m.nodes[m.position[n]] = nil
		for _, v := range n.In {
			m.consumers[v] = slices.DeleteFunc(m.consumers[v], func(c *op.Node) bool { return c == n })
		}
	}
	m.link(node, position)
}

// canDelay reports whether the whole group can wait until the given position:
// nothing before it needs a result, or overwrites a state that the group reads.
func (m *Match) canDelay(in, out []*op.Value, position int) bool {
	early := func(n *op.Node) bool { return m.outside(n) && m.position[n] < position }
	for _, v := range out {
		if slices.ContainsFunc(m.consumers[v], early) {
			return false
		}
	}
	for _, v := range in {
		for _, n := range m.consumers[v] {
			if v.State != nil && early(n) && n.Writes(v.State) {
				return false
			}
		}
	}
	return true
}

// canHoist reports whether a group's operands are all ready before the given position. None may be a state.
func (m *Match) canHoist(in []*op.Value, position int) bool {
	return !slices.ContainsFunc(in, func(v *op.Value) bool {
		return isState(v) || m.producer[v] != nil && m.position[m.producer[v]] >= position
	})
}
