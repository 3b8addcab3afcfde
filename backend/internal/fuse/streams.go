package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Streams is what lies between two halves of a layer that has several residual streams.
// Input, Sum and n are [tokens, streams, width], and products take a token's streams as one row:
//
//	Sum = Input + Shares × Addend
//	n = Norm(Sum) × Gains
//	Mixed = the mean over the streams of n × sigmoid(SiLU(n·Downᵀ × DownScale)·Upᵀ)
//	NextShares = sigmoid(n·Injectᵀ × InjectScale) × ShareScale
type Streams struct {
	Input               *op.Value
	Addend, Shares, Sum *op.Value // optional: [tokens, width], [tokens, streams] and a result

	Norm
	Gains, Down, Up *op.Value // weights
	DownScale       float32
	Mixed           *op.Value // [tokens, width]

	Inject, NextShares      *op.Value // optional: a weight, and [tokens, streams]
	InjectScale, ShareScale float32
}

// has reports whether v has the same leading axis as x, and the given ones after it.
func has(v, x *op.Value, inner ...int) bool {
	return v.Dim == x.Dim && slices.Equal(v.Shape, append([]int{x.Shape[0]}, inner...)) && !isState(v)
}

// MixedStreams is the rule for [Streams]. List it before any that takes products.
func MixedStreams(m *Match, last *op.Node) (op.Op, []*op.Value) {
	if _, o := as[op.Reduce](last); o.Kind != op.ReduceMean || o.Axis != 1 || len(last.In[0].Shape) != 3 {
		return nil, nil
	}
	add, mul, sigmoid := op.Map{Func: op.Add}, op.Map{Func: op.Mul}, op.Map{Func: op.Sigmoid}
	t, f := &trail{Match: m}, Streams{Mixed: last.Out[0]}
	m.Take(last)
	gates, normed := t.operands(t.operand(last.In[0], op.Reshape{}), mul)
	low, up := t.operands(t.operand(gates, sigmoid), op.Linear{})
	low, f.DownScale = t.scaled(t.operand(low, op.Map{Func: op.SiLU}))
	projected, down := t.operands(low, op.Linear{})
	unit, gains := t.operands(t.operand(normed, op.Reshape{}), mul)
	f.Input, f.Scale = t.operands(unit, op.RMSNorm{})
	streams, width := last.In[0].Shape[1], last.In[0].Shape[2]
	if t.lost || projected != normed || !has(f.Input, f.Mixed, streams, width) || !has(normed, f.Mixed, streams*width) || !sameShape(gates, normed) ||
		!slices.Equal(gains.Shape, f.Input.Shape[1:]) || gains.Source == nil || f.Scale.Source == nil || down.Source == nil || up.Source == nil {
		return nil, nil
	}
	f.Epsilon, f.Gains, f.Down, f.Up = m.producer[unit].Op.(op.RMSNorm).Epsilon, gains, down, up
	results := []*op.Value{f.Mixed}

	if i := slices.IndexFunc(m.consumers[normed], m.outside); i >= 0 {
		shares := m.consumers[normed][i].Out[0]
		for range 3 { // a scale, the sigmoid and another scale
			if n, _ := Consumer[op.Map](m, shares); n != nil {
				shares = n.Out[0]
			}
		}
		var scores *op.Value
		scores, f.ShareScale = t.scaled(shares)
		scores, f.InjectScale = t.scaled(t.operand(scores, sigmoid))
		if projected, f.Inject = t.operands(scores, op.Linear{}); t.lost || projected != normed || !has(shares, f.Mixed, streams) || f.Inject.Source == nil {
			return nil, nil
		}
		f.NextShares, results = shares, append(results, shares)
	}

	var input, addend, shares *op.Value
	if !t.try(func() bool {
		var terms *op.Value
		input, terms = t.operands(f.Input, add)
		y, weights := t.operands(terms, mul)
		addend, shares = t.operand(y, op.Reshape{}), t.operand(weights, op.Reshape{})
		return !t.lost && has(input, f.Mixed, streams, width) && has(y, input, 1, width) && has(weights, input, streams, 1)
	}) {
		return f, results
	}
	f.Input, f.Sum, f.Addend, f.Shares = input, f.Input, addend, shares
	return f, append(results, f.Sum)
}
