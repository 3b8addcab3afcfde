package whisper

import (
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var format = hf.Format{
	ModelType: "whisper", Architecture: "whisper", Convert: convert, Speech: true,
	Defaults: map[string]any{
		"num_hidden_layers": 4, "max_position_embeddings": 448, "hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6,
		"encoder_layers": 4, "max_source_positions": 1500, "encoder_ffn_dim": 1536, "encoder_attention_heads": 6,
		"vocab_size": 51865, "num_mel_bins": 80, "eos_token_id": 50256, "tie_word_embeddings": true,
	},
	Aliases: map[string]string{
		"decoder_layers": "num_hidden_layers", "max_target_positions": "max_position_embeddings", "d_model": "hidden_size",
		"decoder_ffn_dim": "intermediate_size", "decoder_attention_heads": "num_attention_heads",
	},
	OldNames: []string{"proj_out", hf.Head},
}

func convert(c *hf.Config) {
	c.Require("activation_function", "gelu")
	c.Require("scale_embedding", false)
	c.Set("attention.layer_norm_epsilon", 1e-5)
	c.Set("audio.num_mel_bins", c.Size("num_mel_bins", maxBands))
	c.Set("audio.context_length", c.Size("max_source_positions", maxPositions))
	c.Set("audio.block_count", c.Size("encoder_layers", limit.Layers))
	c.Set("audio.feed_forward_length", c.Size("encoder_ffn_dim", limit.Size))
	c.Set("audio.attention.head_count", c.Size("encoder_attention_heads", c.Width))
	c.Set("end_token_id", c.Size("eos_token_id", c.Vocabulary))
}
