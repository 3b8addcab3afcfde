package ops

import "github.com/heddle/heddle/internal/op"

// rowwise adds a step that computes each row of the result from that of the operand.
func (b builder) rowwise(do func(dst, x []float32)) {
	x, out, n := b.floats(b.In[0]), b.floats(b.Out[0]), b.In[0].Shape.RowLength()
	b.eachRow(b.In[0].Rows, n, func(_, row int) { do(rowOf(out, row, n), rowOf(x, row, n)) })
}

func (b builder) softmax() { b.rowwise(b.k.Softmax) }

func (b builder) rmsNorm(o op.RMSNorm) {
	weight := b.floats(b.In[1])
	b.rowwise(func(dst, x []float32) { b.k.RMSNorm(dst, x, weight, o.Epsilon) })
}

func (b builder) layerNorm(o op.LayerNorm) {
	weight, bias := b.floats(b.In[1]), b.floats(b.In[2])
	b.rowwise(func(dst, x []float32) { b.k.LayerNorm(dst, x, weight, bias, o.Epsilon) })
}

func (b builder) groupNorm(o op.GroupNorm) {
	x, weight, bias, out := b.floats(b.In[0]), b.floats(b.In[1]), b.floats(b.In[2]), b.floats(b.Out[0])
	_, channels, area := op.Around(b.In[0].Shape, 1)
	members := channels / o.Groups
	b.eachRow(runsOf(b.In[0], members*area), members*area, func(_, group int) {
		all := rowOf(x, group, members*area)
		mean := b.k.Mean(all)
		scale := b.k.InverseStdDev(all, mean, o.Epsilon)
		for plane := group * members; plane < (group+1)*members; plane++ {
			b.k.Affine(rowOf(out, plane, area), rowOf(x, plane, area), mean, scale*weight[plane%channels], bias[plane%channels])
		}
	})
}
