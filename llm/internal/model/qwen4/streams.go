package qwen4

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// streams are the residuals of a token, [tokens, count, width], which the model's authors call
// hyper-connections. A GPU fuses these ops as they are written here: see fuse.Streams.
type streams struct {
	count, rank int
	ones        tensor.Source // the weight of a norm that has none
}

const maxStreams = 64

func readStreams(k *model.Keys) streams {
	one := derive.Scalar(math.Float32bits(1))
	k.Streams = k.Between("hyper_connection.count", 0, 2, maxStreams)
	return streams{
		k.Streams, k.Count("hyper_connection.low_rank", 0, limit.Size),
		derive.Assemble(tensor.F32, tensor.Shape{k.Width}, func(at int) (tensor.Source, int, int) { return one, at % 4, 4 - at%4 }),
	}
}

func (s streams) tensors(l model.Schema, name, from string, injects bool) {
	all := s.count * l.Width
	l.RMSNorm(name+"_norm", from+".hc_norm", all, hf.PlusOne)
	down := l.Linear(name+"_down", from+".input_mix_weight_down", s.rank, all)
	l.Linear(name+"_up", from+".input_mix_weight_up", all, s.rank)
	if injects {
		l.MayJoin(name+"_down_inject", down, l.Linear(name+"_inject", from+".block_inject_weight", s.count, all))
	}
}

// copies starts every stream as x [tokens, width].
func (s streams) copies(x graph.Value) graph.Value {
	return x.Reshape(-1, 1, x.Size(1)).Expand(1, s.count, x.Size(1))
}

// norm normalizes each stream alone, with weights of its own.
func (s streams) norm(l model.Builder, name string, x graph.Value) graph.Value {
	weights := l.PartOf(name+".weight", func(src tensor.Source) tensor.Source { return derive.Reshape(src, tensor.Shape{s.count, l.Width}) })
	return x.RMSNorm(l.Graph.Weight(s.ones), l.Epsilon).Mul(weights)
}

// mix gives the input of half a layer, and each stream's share of its result, if it has one.
func (s streams) mix(l model.Builder, name string, x graph.Value) (mixed, shares graph.Value) {
	scale := 1 / float32(s.count)
	normed := s.norm(l, name+"_norm", x).Reshape(-1, s.count*l.Width)
	gates := l.Linear(name+"_up", l.Linear(name+"_down", normed).Scale(scale).SiLU()).Sigmoid()
	mixed = gates.Mul(normed).Reshape(-1, s.count, l.Width).Mean(1)
	if l.Has(name + "_inject.weight") {
		// Its few rows would be mostly padding in a packed form.
		shares = l.PartOfLinear(name+"_inject", normed, derive.Widen).Scale(scale).Sigmoid().Scale(2)
	}
	return mixed, shares
}

// inject adds each stream's share of y.
func inject(x, y, shares graph.Value) graph.Value {
	return x.Add(y.Reshape(-1, 1, x.Size(2)).Mul(shares.Reshape(-1, x.Size(1), 1)))
}
