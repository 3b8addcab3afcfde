package graph

import (
	"cmp"
	"errors"

	"github.com/heddle/heddle/internal/op"
)

// A Gating joins the results g and u of an expert's gate and up weights.
type Gating = op.Gating

// The gatings.
const (
	GateSiLU     = op.GateSiLU     // SiLU(g)·u
	GateGELUTanh = op.GateGELUTanh // GELUTanh(g)·u
	GateClamped  = op.GateClamped  // gpt-oss's g·sigmoid(1.702·g)·(u+1), with g and |u| at most 7
	GateReLU     = op.GateReLU     // ReLU(g)·u; for experts that square a ReLU, give one weight as both gate and up
)

// ExpertsOptions holds the variants of a mixture of experts. Nil options are the zero value.
type ExpertsOptions struct {
	Gating Gating

	// GateBias and UpBias are weights [experts, hidden], and come together.
	// DownBias is [experts, width].
	GateBias, UpBias, DownBias Value
}

// Experts sends each row of x [tokens, width] through the gated feed-forward
// networks that it chose, and sums their results by their shares. chosen is I32
// [tokens, k], as [Value.TopK] gives it, and shares is F32 of the same shape. The
// weights gate and up are [experts, hidden, width], and down is [experts, width,
// hidden]. Quantized ones are used as they are stored.
func (x Value) Experts(chosen, shares, gate, up, down Value, options *ExpertsOptions) Value {
	o := cmp.Or(options, &ExpertsOptions{})
	experts := op.Experts{Gating: o.Gating, Biased: o.GateBias != Value{}}
	if experts.Biased != (o.UpBias != Value{}) {
		return x.g.fail(errors.New("Experts: GateBias and UpBias must come together"))
	}
	operands := []Value{chosen, shares, gate, up, down}
	if experts.Biased {
		operands = append(operands, o.GateBias, o.UpBias)
	}
	y := x.apply(experts, operands...)
	if o.DownBias == (Value{}) {
		return y
	}
	// This bias stays outside the op, so that devices can each give a term of its sum.
	return y.Add(shares.Unsqueeze(1).MatMul(o.DownBias.Gather(0, chosen)).Reshape(-1, x.Size(-1)))
}

// RouteOptions holds the variants of routing. Nil options are the zero value.
type RouteOptions struct {
	Sigmoid   bool    // the scores are the logits' sigmoid, rather than their softmax
	Normalize bool    // a token's shares are divided by their sum
	Scale     float32 // then multiplies them; zero means 1

	// Bias [experts] is added to the scores for the choice, but not for the shares.
	Bias Value

	// Unless Groups is zero, the experts are in so many runs, and only those of the ChosenGroups
	// best may be chosen. A group counts as its best score, or with Sigmoid as its best two.
	Groups, ChosenGroups int
}

// Route scores the experts by the logits x [tokens, experts], and gives the k best of each
// token for [Value.Experts], with their scores as the shares.
func (x Value) Route(k int, options *RouteOptions) (shares, chosen Value) {
	o := cmp.Or(options, &RouteOptions{})
	route := op.Route{K: k, Sigmoid: o.Sigmoid, Normalize: o.Normalize, Scale: cmp.Or(o.Scale, 1), Biased: o.Bias != Value{}, Groups: 1, ChosenGroups: 1}
	if o.Groups != 0 {
		route.Groups, route.ChosenGroups = o.Groups, o.ChosenGroups
	}
	operands := []Value{x}
	if route.Biased {
		operands = append(operands, o.Bias)
	}
	results := x.g.apply(route, operands)
	return results[0], results[1]
}
