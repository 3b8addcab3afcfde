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
