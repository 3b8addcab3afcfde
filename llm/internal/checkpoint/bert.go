package checkpoint

import (
	"errors"
	"fmt"
	"strconv"
)

var bert = family{
	architecture: "bert",
	defaults: config{
		Layers: 12, Context: 512, Width: 768, FeedForward: 3072, Heads: 12, Vocabulary: 30522,
		Activation: "gelu", Epsilon: 1e-12, TokenTypes: 2, Positions: "absolute",
	},
	prefix:   "bert.",
	describe: describeBERT,
	tensors:  bertTensors,
}

// labels names the outputs of a cross-encoder, and is nil for a plain encoder.
func (c *config) labels() []string {
	if !c.hasHead("ForSequenceClassification") {
		return nil
	}
	if len(c.Labels) == 0 {
		return []string{"LABEL_0", "LABEL_1"}
	}
	labels := make([]string, len(c.Labels))
	for i := range labels {
		labels[i] = c.Labels[strconv.Itoa(i)]
	}
	return labels
}

func describeBERT(m *Model) error {
	c := m.config
	if c.Positions != "absolute" {
		return unsupported("position_embedding_type", c.Positions, "absolute")
	}
	if c.Decoder {
		return errors.New("is_decoder is not supported")
	}
	m.set("attention.layer_norm_epsilon", c.Epsilon)
	m.set("attention.causal", false)
	m.set("pooling_type", poolMean)
	if labels := c.labels(); labels != nil {
		m.set("pooling_type", poolRank)
		m.set("classifier.output_labels", labels)
	}
	m.Metadata.Set("tokenizer.ggml.token_type_count", uint32(c.TokenTypes))
	return c.checkActivation("gelu")
}

func bertTensors(c *config, m *mapper) {
	m.weight("embeddings.word_embeddings", "token_embd", c.Vocabulary, c.Width)
	m.weight("embeddings.token_type_embeddings", "token_types", c.TokenTypes, c.Width)
	m.weight("embeddings.position_embeddings", "position_embd", c.Context, c.Width)
	m.affine("embeddings.LayerNorm", "token_embd_norm", c.Width)
	for layer := 0; layer < c.Layers && m.err == nil; layer++ {
		from, to := fmt.Sprintf("encoder.layer.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		m.affine(from+"attention.self.query", to+"attn_q", c.Width, c.Width)
		m.affine(from+"attention.self.key", to+"attn_k", c.Width, c.Width)
		m.affine(from+"attention.self.value", to+"attn_v", c.Width, c.Width)
		m.affine(from+"attention.output.dense", to+"attn_output", c.Width, c.Width)
		m.affine(from+"attention.output.LayerNorm", to+"attn_output_norm", c.Width)
		m.affine(from+"intermediate.dense", to+"ffn_up", c.FeedForward, c.Width)
		m.affine(from+"output.dense", to+"ffn_down", c.Width, c.FeedForward)
		m.affine(from+"output.LayerNorm", to+"layer_output_norm", c.Width)
	}
	if labels := c.labels(); labels != nil {
		m.affine("pooler.dense", "cls", c.Width, c.Width)
		m.affine("classifier", "cls.output", len(labels), c.Width)
	}
	// The pooler and cls serve the tasks of pre-training, not embeddings.
	m.ignore("embeddings.position_ids", "embeddings.token_type_ids", "pooler.", "cls.")
}
