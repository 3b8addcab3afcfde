// Package hf holds what the families share to convert a checkpoint of Hugging Face
// transformers: its config.json becomes GGUF's keys, and its weights GGUF's tensors.
//
// What a GGUF file cannot express is refused, so that nothing runs wrongly.
package hf

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// A Format describes the checkpoints of one model_type.
type Format struct {
	ModelType    string
	Wrapper      string // the model_type of the multimodal model that usually holds it
	Architecture string // GGUF's name for it

	// When, if set, tells its checkpoints from those of a later format with the same ModelType.
	When func(Settings) bool

	Defaults map[string]any    // as in transformers, for what config.json leaves out
	Aliases  map[string]string // the usual name of each key that config.json may name otherwise
	Convert  func(*Config)     // writes the keys that not every family has

	// ConvertConstants, if set, writes the keys whose values are among the weights.
	ConvertConstants func(*Config, *Weights)

	Prefix       string   // of tensor names, in a checkpoint that has a head; "model." by default
	OldNames     []string // pairs of a part of tensor names and the schema's name for it, replaced in turn
	Quantization string   // the quant_method that its schema can read, if any
	MTP          string   // a tensor of the block for multi-token prediction, which a checkpoint may lack whatever its settings say
	RankedMerges bool     // its tokenizer merges by rank, although it looks like SentencePiece
	Speech       bool     // it transcribes, and makes its own prompts
}

// A Config is a config.json, and the GGUF keys that have been made from it.
type Config struct {
	Settings
	Format
	Metadata *gguf.Metadata

	// These go by GGUF's names. Computed holds the tensors that follow from the settings,
	// and Expected the optional ones that the settings call for.
	Computed map[string]tensor.Source
	Expected map[string]bool

	Layers, Context, Width, FeedForward, Vocabulary int
	Heads, KVHeads, HeadSize                        int
	Tied                                            bool // the embedding also gives the logits

	classes []string // of transformers, that saved it
	wrapped bool     // in a multimodal model

	firstPosition int
}

// Convert turns the keys of a config.json in one of the formats into GGUF's.
func Convert(values map[string]json.RawMessage, formats []Format) (*Config, error) {
	c := &Config{
		Settings: Settings{values: values, err: new(error)}, Metadata: new(gguf.Metadata),
		Computed: map[string]tensor.Source{}, Expected: map[string]bool{},
	}
	if c.selectFormat(formats); c.Failed() {
		return nil, *c.err
	}
	if q, ok := c.Object("quantization_config"); ok && (c.Quantization == "" || q.String("quant_method") != c.Quantization) {
		c.Fail("the weights are already quantized (quantization_config); convert the original checkpoint")
	}
	c.Layers, c.Context = c.Size("num_hidden_layers", limit.Layers), c.Size("max_position_embeddings", limit.Size)
	c.Width, c.Vocabulary = c.Size("hidden_size", limit.Size), c.Size("vocab_size", limit.Vocabulary)
	c.FeedForward = c.Size("intermediate_size", limit.Size, c.Int("moe_intermediate_size"), 4*c.Width)
	c.Heads = c.Size("num_attention_heads", limit.Size)
	c.KVHeads, c.HeadSize = c.Size("num_key_value_heads", c.Heads, c.Heads), c.Size("head_dim", limit.HeadSize, c.Width/c.Heads)
	if c.Heads%c.KVHeads != 0 {
		c.Fail("num_key_value_heads, %d, does not divide num_attention_heads, %d", c.KVHeads, c.Heads)
	}
	c.Tied, c.classes = c.Bool("tie_word_embeddings"), Get[[]string](c.Settings, "architectures")
	c.Metadata.Set("general.architecture", c.Architecture)
	c.Set("block_count", c.Layers)
	c.Set("context_length", c.Context)
	c.Set("embedding_length", c.Width)
	c.Set("feed_forward_length", c.FeedForward)
	c.Set("attention.head_count", c.Heads)
	c.Convert(c)
	return c, *c.err
}

// selectFormat finds the format, and gives every setting its usual name and place.
func (c *Config) selectFormat(formats []Format) {
	modelType := c.String("model_type")
	if i := slices.IndexFunc(formats, func(f Format) bool { return f.Wrapper == modelType }); i >= 0 && modelType != "" {
		text, _ := c.Object("text_config")
		modelType, c.wrapped = cmp.Or(text.String("model_type"), formats[i].ModelType), true
		for key, value := range text.values {
			if !isNull(value) || c.values[key] == nil {
				c.values[key] = value
			}
		}
	}
	i := slices.IndexFunc(formats, func(f Format) bool { return f.ModelType == modelType && (f.When == nil || f.When(c.Settings)) })
	if i < 0 {
		known := map[string]bool{}
		for _, f := range formats {
			known[f.ModelType], known[cmp.Or(f.Wrapper, f.ModelType)] = true, true
		}
		c.Fail("%w", Unsupported("model_type", modelType, slices.Sorted(maps.Keys(known))...))
		return
	}
	c.Format, c.defaults = formats[i], formats[i].Defaults
	for alias, key := range c.Aliases {
		if value := c.values[alias]; value != nil && !isNull(value) {
			c.values[key] = value
		}
	}
}

// Set stores a key that is named after the architecture.
func (c *Config) Set(key string, value any) { SetKey(c.Metadata, c.Architecture+"."+key, value) }

// SetKey stores an int or a float64 in 32 bits, as llama.cpp requires, and any other value as it is.
func SetKey(m *gguf.Metadata, key string, value any) {
	switch v := value.(type) {
	case int:
		value = uint32(v)
	case float64:
		value = float32(v)
	}
	m.Set(key, value)
}

// The values of pooling_type.
const (
	PoolMean uint32 = iota + 1
	PoolCLS
	PoolLast
	PoolRank
)

// HasHead reports whether the class that saved the checkpoint has one of the suffixes.
func (c *Config) HasHead(suffixes ...string) bool {
	return slices.ContainsFunc(c.classes, func(class string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(class, suffix) })
	})
}

// Unsupported is the error for a name that is none of those supported.
func Unsupported(what, value string, supported ...string) error {
	return fmt.Errorf("%s %.200q is not supported, only %s", what, value, strings.Join(supported, ", "))
}
