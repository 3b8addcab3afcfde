package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// ConvBlock computes Output = Activation((Conv(Input, Filters) + Bias) × Scale + Shift + Residual).
// Every part but the convolution is optional. Bias, Scale and Shift are weights with one element
// for each channel. A lone bias is the Shift.
//
// Only [Patterns.AnyConv] gives a Bias, a transposed convolution, an Output that is a signal
// [batch, channels, length], or the Floor and Ceiling that clamp the result last, as in ReLU6.
type ConvBlock struct {
	op.Conv
	Transposed         bool
	Input, Filters     *op.Value
	Bias, Scale, Shift *op.Value
	Residual           *op.Value // of Output's shape
	Activation         op.Func
	Floor, Ceiling     *op.Value // weights of one element
	Output             *op.Value
}

// BareConv returns the block that is only the node n, if that is a convolution.
func BareConv(n *op.Node) (b ConvBlock, ok bool) {
	switch o := n.Op.(type) {
	case op.Conv:
		b.Conv = o
	case op.ConvTranspose:
		b.Conv, b.Transposed = o.Conv, true
	default:
		return b, false
	}
	b.Input, b.Filters, b.Output = n.In[0], n.In[1], n.Out[0]
	return b, true
}

// Size returns the height and width of the output's images.
func (b ConvBlock) Size() [2]int {
	width := b.Output.Shape.RowLength()
	return [2]int{b.Output.Shape[2:].Elements() / width, width}
}

// ConvBlock is the rule for [ConvBlock]. It leaves no Conv unmatched.
func (p Patterns) ConvBlock(m *Match, n *op.Node) (op.Op, []*op.Value) {
	b, ok := BareConv(n)
	if !ok || b.Transposed && !p.AnyConv {
		return nil, nil
	}
	m.Take(n)
	if slices.ContainsFunc(n.In, isState) {
		return b, n.Out
	}
	if p.AnyConv {
		b.Bias = takeOperand(m, &b.Output, op.Add, isPerChannel)
		takeSignal(m, &b.Output)
	}
	b.Scale = takeOperand(m, &b.Output, op.Mul, isPerChannel)
	if b.Shift = takeOperand(m, &b.Output, op.Add, isPerChannel); b.Scale == nil && b.Shift == nil {
		b.Bias, b.Shift = nil, b.Bias
	}
	b.Residual = takeOperand(m, &b.Output, op.Add, sameShape)
	b.Activation = p.takeActivation(m, &b.Output)
	if p.AnyConv {
		b.Floor, b.Ceiling = takeOperand(m, &b.Output, op.Max, isScalar), takeOperand(m, &b.Output, op.Min, isScalar)
	}
	return b, []*op.Value{b.Output}
}

// takeSignal takes the Reshape that drops the height of images that are one row high, and advances *y.
func takeSignal(m *Match, y **op.Value) {
	n, _ := Consumer[op.Reshape](m, *y)
	if shape := (*y).Shape; n != nil && n.Out[0].Dim == (*y).Dim && slices.Equal(n.Out[0].Shape, []int{shape[0], shape[1], shape[3]}) {
		m.Take(n)
		*y = n.Out[0]
	}
}

func isPerChannel(w, y *op.Value) bool {
	channels, axis := y.Shape[1], len(w.Shape)-len(y.Shape)+1
	return w.Source != nil && axis >= 0 && w.Shape[axis] == channels && w.Shape.Elements() == channels
}
