package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// ConvBlock computes Output = Activation(Conv(Input, Filters) × Scale + Shift + Residual).
// Every part but the convolution is optional. Scale and Shift are weights with
// one element for each channel: a bias, or what is left of a BatchNorm.
type ConvBlock struct {
	op.Conv
	Input, Filters *op.Value
	Scale, Shift   *op.Value
	Residual       *op.Value // of Output's shape
	Activation     op.Func
	Output         *op.Value
}

// ConvBlock is the rule for [ConvBlock]. It leaves no Conv unmatched.
func (p Patterns) ConvBlock(m *Match, n *op.Node) (op.Op, []*op.Value) {
	conv, ok := n.Op.(op.Conv)
	if !ok {
		return nil, nil
	}
	m.Take(n)
	b := ConvBlock{Conv: conv, Input: n.In[0], Filters: n.In[1], Output: n.Out[0]}
	if !slices.ContainsFunc(n.In, isState) {
		b.Scale = takeOperand(m, &b.Output, op.Mul, isPerChannel)
		b.Shift = takeOperand(m, &b.Output, op.Add, isPerChannel)
		b.Residual = takeOperand(m, &b.Output, op.Add, sameShape)
		b.Activation = p.takeActivation(m, &b.Output)
	}
	return b, []*op.Value{b.Output}
}

func isPerChannel(w, images *op.Value) bool {
	channels := images.Shape[1]
	return w.Source != nil && len(w.Shape) >= 3 && w.Shape[len(w.Shape)-3] == channels && w.Shape.Elements() == channels
}
