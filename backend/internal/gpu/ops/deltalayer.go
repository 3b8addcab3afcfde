package ops

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// Up to here the time of a recurrent layer goes to its launches, and beyond to its states.
const mostDeltaLayerTokens = 8

func usualDeltaLayer(f fuse.DeltaLayer) bool {
	d, recent, taps := f.Delta, f.Conv.In[0], f.Conv.In[2]
	s := d.Sizes(d.State.Shape, d.Rows.Shape)
	return s.KeySize == usualKeySize && s.ValueSize == usualKeySize && taps.Shape[1] == 4 && f.Conv.Op == op.ShortConv{SiLU: true} &&
		recent.Shape[0] == d.State.Shape[0] && untouched(recent) && untouched(d.State) && taps.Source != nil && f.Norm.Scale.Source != nil
}

func (l lowering) deltaLayer(f fuse.DeltaLayer) {
	tokens := l.axis(f.Delta.Rows, 0)
	if tokens.bound > mostDeltaLayerTokens {
		part := func(o op.Op, out *op.Value, in ...*op.Value) lowering {
			return lowering{l.Builder, &op.Node{Op: o, In: in, Out: []*op.Value{out}}}
		}
		lowering{l.Builder, f.Conv}.emitter()()
		part(f.Delta, f.Delta.Output, f.Delta.Rows, f.Delta.Steps, f.Delta.Rates).gatedDelta(f.Delta)
		part(f.Norm, f.Norm.Output, f.Norm.Input, f.Norm.Gate).postNorm(f.Norm)
		return
	}
	d, at := l.deltaParams(f.Delta), func(v *op.Value) launch.Pointer { return launch.Address(l, v) }
	d.Rows, d.Out = at(f.Conv.In[1]), at(f.Norm.Output)
	p := deltaLayerParams{
		Delta: d, Recent: l.slots(f.Conv.In[0]), Taps: at(f.Conv.In[2]), Norm: at(f.Norm.Scale), Gate: at(f.Norm.Gate),
		Readers: l.Counters(tokens.bound * int(d.KeyHeads)), Tokens: tokens.Count, Epsilon: f.Norm.Epsilon, Activation: int32(f.Norm.Activation),
	}
	l.Launch(launch.Launch{
		Module: "ops/delta_layer", Kernel: "delta_layer", Grid: launch.Grid{int(d.Heads), tokens.bound}, Threads: deltaLayerThreads, Params: p,
		Bytes: stateTraffic(d.State, tokens.bound) + stateTraffic(p.Recent, tokens.bound),
	})
}
