// Package partition settles where each node of a program runs, and cuts the
// program into one for each stretch that a device can run without waiting.
package partition

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Placement gives the device of each node, and the home of each state that a
// node needs in its own memory.
type Placement struct {
	Nodes  map[*op.Node]backend.Device
	States map[*op.Value]backend.Device
}

// Place puts each node on its preferred device or, if that does not support it, on
// the first fallback that does. The nodes that are tied to a state go together.
func Place(p *op.Program, preferred map[*op.Node]backend.Device, fallback []backend.Device) (Placement, error) {
	placed := Placement{map[*op.Node]backend.Device{}, map[*op.Value]backend.Device{}}
	together := func(nodes ...*op.Node) error {
		devices := append([]backend.Device{preferred[nodes[0]]}, fallback...)
		for _, d := range devices {
			if !slices.ContainsFunc(nodes, func(n *op.Node) bool { return !supports(d, n) }) {
				for _, n := range nodes {
					placed.Nodes[n] = d
				}
				return nil
			}
		}
		return unsupported(nodes, devices)
	}

	tied := map[*op.Value][]*op.Node{}
	for _, n := range p.Nodes {
		for _, v := range n.In {
			// Only its device can interpret an opaque state; others can be copied.
			if op.IsOpaque(v) || v.State != nil && n.Writes(v.State) {
				tied[v.State] = append(tied[v.State], n)
			}
		}
	}
	for _, state := range p.States {
		if nodes := tied[state]; nodes != nil {
			if err := together(nodes...); err != nil {
				return placed, err
			}
			placed.States[state] = placed.Nodes[nodes[0]]
		}
	}
	for _, n := range p.Nodes {
		if placed.Nodes[n] == nil {
			if err := together(n); err != nil {
				return placed, err
			}
		}
		for _, v := range n.In {
			if v.State != nil && placed.States[v.State] == nil {
				placed.States[v.State] = preferred[n]
			}
		}
	}
	return placed, nil
}

// supports takes an AllReduce for granted: only a device that can team is given one.
func supports(d backend.Device, n *op.Node) bool {
	_, sums := n.Op.(op.AllReduce)
	return sums || d.Supports(n)
}

func unsupported(nodes []*op.Node, devices []backend.Device) error {
	var work, names []string
	for _, n := range nodes {
		if !slices.Contains(work, n.String()) {
			work = append(work, n.String())
		}
	}
	for _, d := range devices {
		names = append(names, d.Info().Name)
	}
	return fmt.Errorf("none of the devices (%s) supports %s", strings.Join(names, ", "), strings.Join(work, " with "))
}
