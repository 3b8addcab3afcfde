package fuse

import "github.com/heddle/heddle/internal/op"

// QKV is the first half of an attention layer. It projects Norm(Input), which is
// [tokens, width], three ways, and then does the [Heads]. Those have no VNorm, and
// both or neither of the other two.
type QKV struct {
	Input   *op.Value
	Norm    *Norm   // optional
	Q, K, V Product // the weights may have different types
	Heads
}

// QKV is the rule for [QKV].
func (p Patterns) QKV(m *Match, write *op.Node) (op.Op, []*op.Value) {
	placed := takePlacement(m, write)
	if placed == nil || (placed.QNorm == nil) != (placed.KNorm == nil) || placed.VNorm != nil {
		return nil, nil
	}
	x, q := takeProduct(m, placed.Q)
	keysInput, k := takeProduct(m, placed.K)
	valuesInput, v := takeProduct(m, placed.V)
	oneInput := x != nil && len(x.Shape) == 2 && x == keysInput && x == valuesInput
	if distinct := q.Weight != k.Weight && q.Weight != v.Weight && k.Weight != v.Weight; !oneInput || !distinct {
		return nil, nil
	}
	f := QKV{Q: q, K: k, V: v, Heads: placed.Heads}
	f.Input, f.Norm = p.takeNorm(m, x)
	return f, []*op.Value{f.Queries, write.Out[0]}
}
