package hf

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// Classifier is GGUF's name for the matrix that gives a model's labels their logits.
const Classifier = "cls.output.weight"

// DenseNames are GGUF's names for the Dense modules of sentence-transformers, in order.
var DenseNames = []string{"dense_2", "dense_3"}

// The suffixes of the classes of transformers that label texts and tokens.
const ForTexts, ForTokens = "ForSequenceClassification", "ForTokenClassification"

// Encoder writes the keys of every encoder, with those of any classifier.
func (c *Config) Encoder() {
	c.Require("is_decoder", false)
	c.Set("attention.causal", false)
	if !c.HasHead(ForTexts, ForTokens) {
		c.Set("pooling_type", PoolMean)
		return
	}
	if c.HasHead(ForTexts) {
		c.Set("pooling_type", PoolRank)
	}
	names := Get[map[string]string](c.Settings, "id2label")
	labels := make([]string, c.Within("num_labels", cmp.Or(len(names), c.Int("num_labels"), 2), limit.Labels))
	for i := range labels {
		name, ok := names[strconv.Itoa(i)]
		if !ok && len(names) > 0 {
			c.Fail("id2label has %d labels, but none for %d", len(names), i)
		}
		labels[i] = cmp.Or(name, "LABEL_"+strconv.Itoa(i))
	}
	c.Set("classifier.output_labels", labels)
	c.Expected[Classifier] = true
}

// PlainRoPE writes the keys of a rotary embedding that turns whole heads, with no scaling.
func (c *Config) PlainRoPE() {
	r := c.RoPE()
	if r.RequireType("default", "dynamic"); r.Fraction != 1 {
		c.Fail("a partial_rotary_factor of %v is not supported", r.Fraction)
	}
	c.convertRoPE(r, nil)
}

// SkipPositions is for a model whose positions count from first. GGUF drops the rows before it.
func (c *Config) SkipPositions(first int) {
	if c.firstPosition = first; first < 0 || first >= c.Context {
		c.Fail("pad_token_id leaves none of the %d max_position_embeddings", c.Context)
	}
	c.Set("context_length", c.Context-first)
}

// Positions reads the table of positions, less those that [Config.SkipPositions] drops.
func Positions(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
	first, stored := w.config.firstPosition, slices.Clone(shape)
	stored[0] += first
	return derive.Sliced{Source: read(name, stored), Start: first, End: stored[0]}
}
