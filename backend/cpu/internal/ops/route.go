package ops

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

func (b builder) route(o op.Route) {
	logits, shares, chosen, experts := b.floats(b.In[0]), b.floats(b.Out[0]), b.ints(b.Out[1]), b.In[0].Shape[1]
	var bias []float32
	if o.Biased {
		bias = b.floats(b.In[1])
	}
	size := experts / o.Groups
	floats, ranks := b.workerScratch(2*experts+o.Groups), step.WorkerScratch[rank](b.Builder, o.K+o.ChosenGroups+o.Leaders())
	b.eachRow(b.In[0].Rows, 4*experts, func(worker, token int) {
		scores, biased := floats[worker][:experts], floats[worker][experts:][:experts]
		if o.Sigmoid {
			b.k.Unary(op.Sigmoid, scores, rowOf(logits, token, experts))
		} else {
			b.k.Softmax(scores, rowOf(logits, token, experts))
		}
		if copy(biased, scores); o.Biased {
			b.k.Binary(op.Add, biased, scores, bias)
		}

		// The chosen groups move to the front, in their order.
		best, groups := ranks[worker][:o.K], ranks[worker][o.K:][:o.ChosenGroups]
		if groups[0] = 0; o.Groups > 1 {
			b.bestGroups(groups, ranks[worker][o.K+o.ChosenGroups:][:o.Leaders()], floats[worker][2*experts:][:o.Groups], biased)
			for i, g := range groups {
				copy(biased[i*size:], rowOf(biased, int(g), size))
			}
		}
		b.topFew(best, biased[:o.ChosenGroups*size])

		own, total := rowOf(shares, token, o.K), float32(op.RouteEpsilon)
		for i, r := range best {
			expert := int(groups[int(r.index())/size])*size + int(r.index())%size
			own[i], chosen[token*o.K+i] = scores[expert], int32(expert)
			total += own[i]
		}
		if !o.Normalize {
			total = 1
		}
		b.k.Scale(own, own, o.Scale/total)
	})
}

// bestGroups leaves the numbers of the best groups, in order. leaders and sums are scratch.
func (b builder) bestGroups(best, leaders []rank, sums, scores []float32) {
	for g := range sums {
		group := rowOf(scores, g, len(scores)/len(sums))
		b.topFew(leaders, group)
		sums[g] = 0
		for _, r := range leaders {
			sums[g] += group[r.index()]
		}
	}
	b.topFew(best, sums)
	for i, r := range best {
		best[i] = rank(r.index())
	}
	slices.Sort(best)
}
