package linear

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// headLinear multiplies a bucket of rows for each head, and puts the results back in the tokens' order.
func headLinear(b *step.Builder, n *op.Node) {
	x, w := n.In[0], n.In[1]
	heads, outputs, group := w.Shape[0], w.Shape[1], productKernels(b, w).Geometry().TokenGroup
	buckets, tokens, apart := step.Scratch[bucket](b, heads), 0, 0
	in := &input{
		x: step.Value[float32](b, x), length: w.Shape[2], maxRows: heads * vec.RoundUp(x.Shape[0], group), maxBuckets: heads,
		planBuckets: func(counts []int) ([]bucket, bool) {
			tokens = x.Size(0, counts)
			apart = vec.RoundUp(tokens, group)
			for h := range buckets {
				buckets[h] = bucket{h, h * apart, tokens}
			}
			return buckets[:min(tokens, 1)*heads], false
		},
		source: func(row int) int {
			if row%apart >= tokens {
				return -1
			}
			return row%apart*heads + row/apart
		},
	}
	results := &target{weight: in.weight(b, fuse.Product{Weight: w}), out: step.Scratch[float32](b, in.maxRows*outputs)}
	addProducts(b, "HeadLinear", in, results)

	k, out := vec.New(b.ISA), vec.Matrix{Data: step.Value[float32](b, n.Out[0]), Stride: outputs}
	b.Add(step.Step{
		Name:  "HeadLinear order",
		Begin: func([]int) step.Work { return step.Work{Items: tokens, Bytes: 2 * 4 * int64(tokens*heads*outputs)} },
		Task: func(_, token int) {
			k.Copy(out.From(token*heads, 0), vec.Matrix{Data: results.out[token*outputs:], Stride: apart * outputs}, heads, outputs)
		},
	})
}
