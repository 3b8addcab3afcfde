package lower

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

const (
	deltaThreads = 128
	deltaColumns = 4 * deltaThreads / lanes
	maxKeySize   = 8 * lanes

	// The most segments that are stepped at once. One alone nearly fills a GPU, and
	// the threadgroups for the others still look at every token of a prompt.
	maxDeltaTurns = 4
)

// recurrentOperands leaves out the state's next version, which is the same memory.
func recurrentOperands(n *op.Node) []*op.Value { return append(slices.Clone(n.In), n.Out[0], Fault) }

func shortConv(n *op.Node, o op.ShortConv) Dispatch {
	type params struct{ tokens, slots, channels, taps, activation int32 }
	x, weight, activation := n.In[1], n.In[2], op.Identity
	if o.SiLU {
		activation = op.SiLU
	}
	return dispatch("convolve_short", recurrentOperands(n), func(counts []int) (params, Grid) {
		p := params{int32(x.Size(0, counts)), int32(n.In[0].Shape[0]), int32(weight.Shape[0]), int32(weight.Shape[1]), int32(activation)}
		return p, threadEach(x.Elements(counts))
	})
}

func gatedDelta(n *op.Node, o op.GatedDelta) Dispatch {
	type params struct {
		tokens, slots, turns                int32
		heads, keyHeads, keySize, valueSize int32
		epsilon                             float32
	}
	s := o.Sizes(n.In[0].Shape, n.In[1].Shape)
	return dispatch("step_delta", recurrentOperands(n), func(counts []int) (params, Grid) {
		tokens := n.In[1].Size(0, counts)
		turns := min(tokens, maxDeltaTurns)
		p := params{int32(tokens), int32(n.In[0].Shape[0]), int32(turns), int32(s.Heads), int32(s.KeyHeads), int32(s.KeySize), int32(s.ValueSize), o.Epsilon}
		return p, Grid{covering(s.ValueSize, deltaColumns), s.Heads, turns}
	}).withThreads(deltaThreads)
}

func selectiveScan(n *op.Node, o op.SelectiveScan) Dispatch {
	type params struct{ tokens, slots, turns, heads, groups, stateSize, headSize int32 }
	s := o.Sizes(n.In)
	return dispatch("step_scan", recurrentOperands(n), func(counts []int) (params, Grid) {
		tokens := n.In[op.ScanX].Size(0, counts)
		turns := min(tokens, maxDeltaTurns)
		p := params{int32(tokens), int32(n.In[0].Shape[0]), int32(turns), int32(s.Heads), int32(s.Groups), int32(s.StateSize), int32(s.HeadSize)}
		return p, Grid{covering(s.HeadSize, deltaColumns), s.Heads, turns}
	}).withThreads(deltaThreads)
}

func rnn(n *op.Node, o op.RNN) Dispatch {
	type params struct{ steps, batch, size, gates, reverse int32 }
	y := n.Out[0]
	// A GRU has no cell state, and binds its hidden state there too.
	operands := []*op.Value{n.In[0], n.In[1], n.In[2], n.In[3], n.In[len(n.In)-1], y, n.Out[1], n.Out[len(n.Out)-1]}
	return dispatch("run_rnn", operands, func(counts []int) (params, Grid) {
		return params{int32(y.Size(0, counts)), int32(y.Shape[1]), int32(y.Shape[2]), int32(o.Cell.Gates()), flag(o.Reverse)}, Grid{y.Shape[1], 1, 1}
	})
}
