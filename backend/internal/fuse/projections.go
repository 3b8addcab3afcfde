package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Projections computes several products of Norm(Input), each with its own result.
type Projections struct {
	Input    *op.Value
	Norm     *Norm // optional
	Products []Product
	Outputs  []*op.Value
}

// Projections returns the rule for [Projections] with from two up to most of the
// weights that a backend accepts. List it after Placements and Gated, and before Dense.
func (p Patterns) Projections(most int, accept func(weight *op.Value) bool) Rule {
	return func(m *Match, last *op.Node) (op.Op, []*op.Value) {
		sibling := func(n *op.Node) bool {
			_, linear := n.Op.(op.Linear)
			return linear && n.In[0] == last.In[0] && m.position[n] <= m.position[last] && accept(n.In[1])
		}
		if !sibling(last) || isState(last.In[0]) {
			return nil, nil
		}
		var f Projections
		for _, n := range slices.Backward(m.consumers[last.In[0]]) {
			if sibling(n) && len(f.Products) < most {
				m.Take(n)
				y := n.Out[0]
				f.Products = append(f.Products, Product{n.In[1], takeOperand(m, &y, op.Add, isBias)})
				f.Outputs = append(f.Outputs, y)
			}
		}
		if len(f.Products) < 2 {
			return nil, nil
		}
		f.Input, f.Norm = p.takeNorm(m, last.In[0])
		return f, f.Outputs
	}
}
