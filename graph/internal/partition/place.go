// Package partition decides where each node of a program runs, and cuts the
// program into one for each stretch on a device.
package partition

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Placement gives the device of each node, and the home of each state.
type Placement struct {
	Nodes  map[*op.Node]backend.Device
	States map[*op.Value]backend.Device
}

// Place puts each node on the first of the devices that supports it. The nodes
// that must touch a state's own memory go to one device together.
func Place(p *op.Program, devices []backend.Device) (Placement, error) {
	placed := Placement{map[*op.Node]backend.Device{}, map[*op.Value]backend.Device{}}
	together := func(nodes ...*op.Node) (backend.Device, error) {
		for _, d := range devices {
			if !slices.ContainsFunc(nodes, func(n *op.Node) bool { return !d.Supports(n) }) {
				for _, n := range nodes {
					placed.Nodes[n] = d
				}
				return d, nil
			}
		}
		return nil, unsupported(nodes, devices)
	}

	tied := map[*op.Value][]*op.Node{}
	for _, n := range p.Nodes {
		for _, v := range n.In {
			// Only its device can interpret a cache; other states can be copied.
			if op.IsCache(v) || v.State != nil && n.Writes(v.State) {
				tied[v.State] = append(tied[v.State], n)
			}
		}
	}
	for _, state := range p.States {
		home, err := together(tied[state]...)
		if err != nil {
			return placed, err
		}
		placed.States[state] = home
	}
	for _, n := range p.Nodes {
		if placed.Nodes[n] == nil {
			if _, err := together(n); err != nil {
				return placed, err
			}
		}
	}
	return placed, nil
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
