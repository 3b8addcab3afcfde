package linear

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// experts gives each of a token's choices a row, sorted by expert, and then does
// two products that each cover all the chosen experts. A single token therefore
// meets two barriers, as it does in a dense layer.
func experts(b *step.Builder, n *op.Node, o op.Experts) {
	gate, up, down := fuse.Product{Weight: n.In[op.ExpertsGate]}, fuse.Product{Weight: n.In[op.ExpertsUp]}, fuse.Product{Weight: n.In[op.ExpertsDown]}
	if o.Biased {
		gate.Bias, up.Bias = n.In[op.ExpertsGateBias], n.In[op.ExpertsUpBias]
	}
	hidden, width := gate.Weight.Shape[1], gate.Weight.Shape[2]
	r := newRouting(b, n)

	in := &input{
		x: step.Value[float32](b, n.In[op.ExpertsInput]), length: width, maxRows: r.maxRows, maxBuckets: r.experts,
		planBuckets: r.sort, source: func(row int) int { return r.tokens[row] },
	}
	gated := &target{weight: in.weight(b, gate), factor: in.weight(b, up), out: step.Scratch[float32](b, r.maxRows*hidden)}
	switch o.Gating {
	case op.GateSiLU:
		gated.activation = op.SiLU
	case op.GateGELUTanh:
		gated.activation = op.GELUTanh
	case op.GateReLU:
		if gated.activation = op.ReLU; !o.Biased && gate.Weight.Source == up.Weight.Source {
			gated.factor, gated.squared = nil, true
		}
	case op.GateClamped:
		gated.gate = vec.New(b.ISA).GateClamped
	}
	addProducts(b, "Experts gated", in, gated)

	in = &input{
		x: gated.out, length: hidden, maxRows: r.maxRows, maxBuckets: r.experts,
		planBuckets: func([]int) ([]bucket, bool) { return r.buckets, false }, source: r.ownRow,
	}
	results := &target{weight: in.weight(b, down), out: step.Scratch[float32](b, r.maxRows*width)}
	addProducts(b, "Experts down", in, results)
	r.addSum(b, n, results.out)
}

// A routing places the tokens' choices of experts in rows.
type routing struct {
	choices           *op.Value
	chosen            []int32
	experts, perToken int
	group, maxRows    int // each expert's rows begin at a multiple of group

	// The current run.
	buckets []bucket
	next    []int // for each expert: its count of choices, and then its next free row
	rows    []int // for each choice
	tokens  []int // for each row, or -1 between two buckets
}

func newRouting(b *step.Builder, n *op.Node) *routing {
	choices := n.In[op.ExpertsChosen]
	r := &routing{
		choices: choices, chosen: step.Value[int32](b, choices),
		experts: n.In[op.ExpertsGate].Shape[0], perToken: choices.Shape[1], group: 1,
	}
	for _, w := range n.In[op.ExpertsGate : op.ExpertsDown+1] {
		r.group = commonMultiple(r.group, productKernels(b, w).Geometry().TokenGroup)
	}
	most := choices.Shape.Elements()
	r.maxRows = most + min(most, r.experts)*(r.group-1)
	r.buckets, r.next = step.Scratch[bucket](b, r.experts), step.Scratch[int](b, r.experts)
	r.rows, r.tokens = step.Scratch[int](b, most), step.Scratch[int](b, r.maxRows)
	return r
}

// sort checks a run's choices, and returns a bucket for each expert among them.
func (r *routing) sort(counts []int) (buckets []bucket, sameToken bool) {
	chosen := r.chosen[:r.choices.Elements(counts)]
	clear(r.next)
	for _, expert := range chosen {
		r.next[step.Index(expert, r.experts)]++
	}
	r.buckets, r.tokens = r.buckets[:0], r.tokens[:0]
	for expert, count := range r.next {
		if count > 0 {
			r.next[expert] = len(r.tokens)
			r.buckets = append(r.buckets, bucket{expert, len(r.tokens), count})
			for range vec.RoundUp(count, r.group) {
				r.tokens = append(r.tokens, -1)
			}
		}
	}
	for i, expert := range chosen {
		r.rows[i], r.tokens[r.next[expert]] = r.next[expert], i/r.perToken
		r.next[expert]++
	}
	return r.buckets, len(chosen) == r.perToken && len(r.buckets) == r.perToken
}

// ownRow is the source of an input that is in the routing's rows already.
func (r *routing) ownRow(row int) int {
	if r.tokens[row] < 0 {
		return -1
	}
	return row
}

// addSum adds the step that weighs each token's rows of results, in the order of its choices.
func (r *routing) addSum(b *step.Builder, n *op.Node, results []float32) {
	k, width := vec.New(b.ISA), n.Out[0].Shape[1]
	shares, out := step.Value[float32](b, n.In[op.ExpertsShares]), step.Value[float32](b, n.Out[0])
	b.Add(step.Step{
		Name: "Experts sum",
		Begin: func(counts []int) step.Work {
			tokens := r.choices.Rows(counts)
			return step.Work{Items: tokens, Bytes: 4 * int64(tokens*(r.perToken+1)*width)}
		},
		Task: func(_, token int) {
			sum, first := out[token*width:][:width], token*r.perToken
			k.Scale(sum, results[r.rows[first]*width:], shares[first])
			for i := first + 1; i < first+r.perToken; i++ {
				k.Mix(sum, sum, results[r.rows[i]*width:], 1, shares[i])
			}
		},
	})
}
