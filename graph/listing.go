package graph

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// String lists the graph's inputs, states and operations, with their shapes.
func (g *Graph) String() string {
	return list(&op.Program{Inputs: g.inputs, States: g.states, Nodes: g.nodes}, nil)
}

// String lists the program as [Graph.String] does, with each operation's device.
func (p *Program) String() string {
	return list(p.whole, p.placed.Nodes)
}

// list prints a line for each value that is not a weight. devices may be nil.
func list(p *op.Program, devices map[*op.Node]backend.Device) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	names := map[*op.Value]string{}
	define := func(values ...*op.Value) string {
		var defined, shapes []string
		for _, v := range values {
			names[v] = fmt.Sprint("%", len(names))
			defined, shapes = append(defined, names[v]), append(shapes, v.String())
		}
		return strings.Join(defined, ", ") + "\t" + strings.Join(shapes, ", ") + "\t"
	}
	use := func(values []*op.Value) string {
		used := make([]string, len(values))
		for i, v := range values {
			if used[i] = names[v]; v.Source != nil {
				used[i] = v.String()
			}
		}
		return strings.Join(used, ", ")
	}

	deviceNames := map[backend.Device]string{}
	for _, d := range devices {
		if _, ok := deviceNames[d]; !ok {
			deviceNames[d] = d.Info().Name
		}
	}

	for _, v := range p.Inputs {
		fmt.Fprintln(table, define(v)+"Input")
	}
	for _, v := range p.States {
		fmt.Fprintln(table, define(v)+"State")
	}
	for _, n := range p.Nodes {
		fmt.Fprintf(table, "%s%s(%s)", define(n.Out...), op.Name(n.Op), use(n.In))
		if devices != nil {
			fmt.Fprint(table, "\t", deviceNames[devices[n]])
		}
		fmt.Fprintln(table)
	}
	table.Flush()
	if len(p.Outputs) > 0 {
		fmt.Fprintln(&text, "outputs:", use(p.Outputs))
	}
	return text.String()
}
