// Package bert covers BERT and its near kin: RoBERTa, XLM-RoBERTa and DistilBERT, which
// GGUF files all call bert, and MPNet, which adds a bias by distance to attention.
package bert

import (
	"math/bits"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/step"
)

const mpnet = "mpnet"

var Family = model.Family{
	Architectures: []string{"bert", mpnet},
	Encoder:       true,
	Read:          func(k *model.Keys) model.Definition { return bert{Read(k)} },
	Formats:       formats,
	Tiny: []model.Example{
		{Name: "bert", Sizes: model.Sizes{HeadSize: 64}, With: "token_types.weight attn_q.bias attn_k.bias attn_v.bias cls.weight cls.output.weight"},
		{Name: mpnet, Architecture: mpnet, Sizes: model.Sizes{HeadSize: 64}},
	},
}

// Segments is the number of embeddings that tell the texts of a pair apart.
type Segments int

const segmentsKey = "tokenizer.ggml.token_type_count"

// Read takes the settings that nomic-bert has too.
func Read(k *model.Keys) Segments {
	k.ReadHead(hf.PoolCLS)
	segments, err := gguf.GetOr(k.Metadata, segmentsKey, 2)
	k.Check(err)
	return Segments(segments)
}

// Embeddings declares the tables of tokens and segments, and the norm after them.
func (n Segments) Embeddings(s model.Schema, norm string) {
	s.Embedding("embeddings.word_embeddings")
	s.Optional("token_types.weight", "embeddings.token_type_embeddings.weight", s.Size("token_types.weight", -2, int(n)), s.Width)
	s.LayerNorm("token_embd_norm", norm)
}

// AddSegments adds the embedding of each token's segment to x, and normalizes that.
func AddSegments(b model.Builder, x graph.Value) graph.Value {
	switch {
	case !b.Has("token_types.weight"):
	case b.Shape("token_types.weight")[0] == 1:
		x = x.Add(b.Weight("token_types.weight"))
	default:
		x = x.Add(b.Lookup("token_types", step.Segments))
	}
	return b.LayerNorm("token_embd_norm", x)
}

type bert struct{ Segments }

func (m bert) Tensors(s model.Schema) {
	m.Embeddings(s, "embeddings.LayerNorm")
	s.Tensor("position_embd.weight", "embeddings.position_embeddings.weight", s.Context, s.Width).Via(hf.Positions)
	if s.Architecture == mpnet {
		s.Tensor("attn_rel_b.weight", "encoder.relative_attention_bias.weight", buckets, s.Attentions[0].Heads).Random(0, 1)
	}
	for l := range s.Blocks("encoder.layer") {
		l.QKV("attention.self.query", "attention.self.key", "attention.self.value")
		l.Linear("attn_output", "attention.output.dense", s.Width, l.QueryWidth())
		l.LayerNorm("attn_output_norm", "attention.output.LayerNorm")
		l.Linear("ffn_up", "intermediate.dense", l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_down", "output.dense", s.Width, l.FeedForwardWidth())
		l.LayerNorm("layer_output_norm", "output.LayerNorm")
	}
	if len(s.Labels) > 0 && s.Has("cls.weight") {
		s.Linear("cls", "pooler.dense", s.Width, s.Width)
	}
	s.Head("classifier")
	// The pooler, cls and lm_head serve the tasks of pre-training, not embeddings.
	s.Skip("embeddings.position_ids", "embeddings.token_type_ids", "pooler.", "cls.", "lm_head.")
}

func (bert) Forward(b model.Builder) model.Outputs {
	x := AddSegments(b, b.Embed(1).Add(b.Lookup("position_embd", step.Positions)))
	radius, relative := max(b.Longest-1, 1), graph.LocalOptions{}
	if b.Architecture == mpnet {
		relative.Bias = b.Weight("attn_rel_b.weight").Gather(0, graph.Const(b.Graph, bucketsWithin(radius), 2*radius+1)).Transpose(1, 0)
	}
	for l := range b.Blocks() {
		if q, k, v := l.QKV(x); b.Architecture == mpnet {
			x = l.AddOutput(x, "attn_output", q.LocalAttention(k, v, b.Input(step.Ends), radius, &relative).Reshape(-1, l.QueryWidth()))
		} else {
			x = l.AddAttention(x, q, k, v)
		}
		x = l.LayerNorm("attn_output_norm", x)
		x = l.LayerNorm("layer_output_norm", x.Add(l.FeedForward(x, graph.Value.GELU)))
	}
	return b.Conclude(x, func(x graph.Value) graph.Value {
		switch {
		case !b.Has("cls.weight"):
			return x
		case b.Architecture != mpnet && !b.Has("token_types.weight"): // DistilBERT, which no key tells from BERT
			return b.Linear("cls", x).ReLU()
		}
		return b.Linear("cls", x).Tanh()
	})
}

// MPNet has a bias for each of so many ranges of distance, half of them on each side.
const buckets = 32

// bucketsWithin returns the bucket of each key, from radius before a token to radius after it.
// The nearest have one each, and then each doubling of the distance has two.
func bucketsWithin(radius int) []int32 {
	const side, exact = buckets / 2, buckets / 4
	list := make([]int32, 2*radius+1)
	for distance := 1; distance <= radius; distance++ {
		bucket := distance
		if distance >= exact {
			bucket = min(exact+bits.Len(uint(distance*distance/(exact*exact)))-1, side-1)
		}
		list[radius-distance], list[radius+distance] = int32(bucket), int32(side+bucket)
	}
	return list
}
