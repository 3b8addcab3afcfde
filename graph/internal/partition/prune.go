package partition

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Prune drops the nodes that neither an output nor a write to a state needs.
// The members of a team stay or go together.
func Prune(p *op.Program, teams map[*op.Node][]*op.Node) {
	needed := map[*op.Value]bool{}
	for _, v := range p.Outputs {
		needed[v] = true
	}
	live := func(n *op.Node) bool {
		return slices.ContainsFunc(n.Out, func(v *op.Value) bool { return needed[v] || v.State != nil })
	}
	var kept []*op.Node
	for _, n := range slices.Backward(p.Nodes) {
		if live(n) || slices.ContainsFunc(teams[n], live) {
			kept = append(kept, n)
			for _, v := range n.In {
				needed[v] = true
			}
		}
	}
	slices.Reverse(kept)
	p.Nodes = kept
}
