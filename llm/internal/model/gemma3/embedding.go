package gemma3

import (
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// Embedding is the family of EmbeddingGemma: Gemma 3 as an encoder.
var Embedding = model.Family{
	Architectures: []string{"gemma-embedding"},
	Encoder:       true,
	RoPE:          model.Halves,
	Read: func(k *model.Keys) model.Definition {
		k.ReadHead(hf.PoolMean)
		return embedding{Read(k)}
	},
	Formats: []hf.Format{{
		ModelType: format.ModelType, Architecture: "gemma-embedding", Defaults: format.Defaults,
		When: func(s hf.Settings) bool { return hf.Get[any](s, bidirectional) == true },
		Convert: func(c *hf.Config) {
			convert(c)
			c.Encoder()
		},
	}},
	Tiny: []model.Example{{
		Name: "gemma-embedding", Sizes: model.Sizes{HeadSize: 256, KVHeads: 1, Tied: true}, With: "dense_2.weight dense_3.weight",
		Keys: map[string]any{"attention.sliding_window": model.TinyWindow, "attention.sliding_window_pattern": 2, "dense_2_feat_out": 512, "dense_3_feat_out": 256},
	}},
}

const bidirectional = "use_bidirectional_attention"

type embedding struct{ Gemma }

func (embedding) Tensors(s model.Schema) {
	declareLayers(s)
	s.Head("")
}

func (e embedding) Forward(b model.Builder) model.Outputs {
	return b.Conclude(b.RMSNorm("output_norm", e.layers(b)), nil)
}
