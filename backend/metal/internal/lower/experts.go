package lower

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/op"
)

const (
	bucketWords = 3
	ungated     = -1
)

// A mixture is an Experts node, with the places in its scratch memory that choices.h
// describes. They count words.
type mixture struct {
	fuse.Mixture
	experts                           int
	hiddenAt, orderAt, bucketsAt, end int
}

func newMixture(n *op.Node) mixture {
	m := mixture{Mixture: fuse.BareMixture(n)}
	choices, shape := m.Chosen.Shape.Elements(), m.Up.Weight.Shape
	m.experts = shape[0]
	m.hiddenAt = choices * shape[2]
	m.orderAt = m.hiddenAt + choices*shape[1]
	m.bucketsAt = m.orderAt + choices
	m.end = m.bucketsAt + m.buckets(choices)*bucketWords
	return m
}

func (m mixture) buckets(choices int) int { return choices/tileRows + m.experts }

type choicesParams struct{ choices, experts, orderAt, bucketsAt int32 }

// choices also reports whether a run has enough of them to group them by expert.
func (m mixture) choices(counts []int) (p choicesParams, grouped bool) {
	choices := m.Chosen.Elements(counts)
	return choicesParams{int32(choices), int32(m.experts), int32(m.orderAt), int32(m.bucketsAt)}, choices > maxVectorTokens*m.experts
}

func (m mixture) dispatches() []Dispatch {
	type blendParams struct{ count, width, k int32 }
	group := dispatch("group_choices", []*op.Value{m.Chosen, Scratch, Fault}, func(counts []int) (choicesParams, Grid) {
		p, grouped := m.choices(counts)
		return p, Grid{m.experts, int(flag(grouped)), 1}
	}).withThreads(lanes)
	blend := dispatch("blend_results", []*op.Value{Scratch, m.Shares, m.Output}, func(counts []int) (blendParams, Grid) {
		count := m.Output.Elements(counts)
		return blendParams{int32(count), int32(m.Output.Shape[1]), int32(m.K)}, threadEach(count)
	})
	toHidden := expertParams{sharing: int32(m.K), outAt: int32(m.hiddenAt)}
	return slices.Concat(
		[]Dispatch{group},
		m.product(m.Input, m.Up, ungated, toHidden),
		m.product(m.Input, m.Gate, int32(m.Gating), toHidden),
		m.product(Scratch, m.Down, ungated, expertParams{sharing: 1, xAt: int32(m.hiddenAt)}),
		[]Dispatch{blend},
	)
}

type expertParams struct {
	choices                    choicesParams
	outputs, columns, rowBytes int32
	sharing, xAt, outAt        int32
	hasShift, gating           int32
}

// product completes p, which says where its rows are. Of its two dispatches, a run uses one.
func (m mixture) product(x *op.Value, w fuse.Product, gating int32, p expertParams) []Dispatch {
	outputs, columns := w.Weight.Shape[1], w.Weight.Shape[2]
	p.outputs, p.columns, p.rowBytes = int32(outputs), int32(columns), int32(RowBytes(w.Weight.Type, columns))
	p.hasShift, p.gating = flag(w.Bias != nil), gating
	variant := func(kernel string, threads int, forGroups bool, operands ...*op.Value) Dispatch {
		d := dispatch(kernel, append([]*op.Value{x, w.Weight, cmp.Or(w.Bias, x)}, operands...), func(counts []int) (expertParams, Grid) {
			var grouped bool
			switch p.choices, grouped = m.choices(counts); {
			case grouped != forGroups:
				return p, Grid{}
			case grouped:
				return p, Grid{m.buckets(int(p.choices.choices)), covering(outputs, tileColumns), 1}
			}
			return p, Grid{int(p.choices.choices), covering(outputs, vectorRows), 1}
		})
		d.Library = kernels.ForWeights(w.Weight.Type)
		return d.withThreads(threads)
	}
	return []Dispatch{
		variant("multiply_choice", vectorThreads, false, m.Chosen, Scratch, Fault).withWork(vectorRows * columns),
		variant("multiply_bucket", tileThreads, true, Scratch, Scratch).withWork(tileRows * tileColumns * columns),
	}
}

func route(n *op.Node, o op.Route) Dispatch {
	type params struct {
		experts, k, sigmoid, normalize, biased, groups, chosenGroups int32
		scale, epsilon                                               float32
	}
	logits := n.In[0]
	p := params{
		int32(logits.Shape[1]), int32(o.K), flag(o.Sigmoid), flag(o.Normalize), flag(o.Biased), int32(o.Groups), int32(o.ChosenGroups), o.Scale, op.RouteEpsilon,
	}
	return dispatch("route_tokens", []*op.Value{logits, n.In[len(n.In)-1], n.Out[0], n.Out[1]}, func(counts []int) (params, Grid) {
		return p, Grid{logits.Rows(counts), 1, 1}
	}).withThreads(lanes)
}
