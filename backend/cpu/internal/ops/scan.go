package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

// selectiveScan has the layout and the items of [builder.gatedDelta].
func (b builder) selectiveScan(o op.SelectiveScan) {
	r, s := b.recurrence(), o.Sizes(b.In)
	inner, width := s.Heads*s.HeadSize, b.k.DeltaWidth()
	x, gates, out := matrix(b.floats(b.In[op.ScanX]), inner), matrix(b.floats(b.In[op.ScanGates]), inner), matrix(b.floats(b.Out[0]), inner)
	bc, skips := matrix(b.floats(b.In[op.ScanBC]), 2*s.Groups*s.StateSize), b.floats(b.In[op.ScanD])
	steps, decays := b.discretize(s.Heads)
	panels, staged := step.Ceil(s.HeadSize, width), b.workerScratch(2*stagedTokens*width)
	b.Add(step.Step{
		Name: b.name, Begin: r.work(s.Heads*panels, 3*inner, 5),
		Task: func(worker, item int) {
			segment, head, own := r.segments[item/panels/s.Heads], item/panels%s.Heads, part(item%panels, s.HeadSize, width)
			column, n, group := head*s.HeadSize+own.lo, own.len(), head/(s.Heads/s.Groups)
			state := r.resume(segment, interval{column * s.StateSize, (column + n) * s.StateSize})
			ys, zs := matrix(staged[worker], n), matrix(staged[worker][stagedTokens*n:], n)
			for first := segment.lo; first < segment.hi; first += stagedTokens {
				tokens := min(stagedTokens, segment.hi-first)
				b.k.Copy(ys, x.From(first, column), tokens, n)
				b.k.Copy(zs, gates.From(first, column), tokens, n)
				for i := range tokens {
					row, at := bc.From(first+i, group*s.StateSize).Data, (first+i)*s.Heads+head
					b.k.Scan(state, ys.Row(i, n), ys.Row(i, n), row[:s.StateSize], row[s.Groups*s.StateSize:], decays[at], steps[at], skips[head])
				}
				b.k.Unary(op.SiLU, zs.Data[:tokens*n], zs.Data)
				b.k.BinaryBlock(op.Mul, out.From(first, column), ys, zs, tokens, n)
			}
		},
	})
}

// discretize adds the step that gives each token's heads their Δ and their decay.
func (b builder) discretize(heads int) (steps, decays []float32) {
	given, a := b.floats(b.In[op.ScanSteps]), b.floats(b.In[op.ScanA])
	steps, decays = b.scratch(b.In[op.ScanSteps].Shape.Elements()), b.scratch(b.In[op.ScanSteps].Shape.Elements())
	b.name += " steps"
	b.eachRow(b.In[op.ScanSteps].Rows, 2*heads, func(_, token int) {
		own, decay := rowOf(steps, token, heads), rowOf(decays, token, heads)
		b.k.Unary(op.Softplus, own, rowOf(given, token, heads))
		b.k.Binary(op.Mul, decay, own, a)
		b.k.Unary(op.Exp, decay, decay)
	})
	return steps, decays
}
