package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
)

// A config is config.json.
type config struct {
	ModelType     string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	Quantization  any      `json:"quantization_config"`

	Layers      int    `json:"num_hidden_layers"`
	Context     int    `json:"max_position_embeddings"`
	Width       int    `json:"hidden_size"`
	FeedForward int    `json:"intermediate_size"`
	Heads       int    `json:"num_attention_heads"`
	KVHeads     int    `json:"num_key_value_heads"`
	HeadSize    int    `json:"head_dim"`
	Vocabulary  int    `json:"vocab_size"`
	Activation  string `json:"hidden_act"`
	Tied        bool   `json:"tie_word_embeddings"`

	// Decoders with rotary positions.
	RMSEpsilon     float32 `json:"rms_norm_eps"`
	Theta          float64 `json:"rope_theta"`
	RotaryFraction float64 `json:"partial_rotary_factor"`
	Scaling        *rope   `json:"rope_scaling"`
	Rope           *rope   `json:"rope_parameters"` // both of the above, since transformers 5
	SlidingWindow  bool    `json:"use_sliding_window"`

	// BERT.
	Epsilon    float32           `json:"layer_norm_eps"`
	TokenTypes int               `json:"type_vocab_size"`
	Positions  string            `json:"position_embedding_type"`
	Decoder    bool              `json:"is_decoder"`
	Labels     map[string]string `json:"id2label"`

	// GPT-2.
	ScaledScores bool `json:"scale_attn_weights"`
	LayerScaled  bool `json:"scale_attn_by_inverse_layer_idx"`
}

// gpt2Names returns a view of c under GPT-2's names for the common settings.
func (c *config) gpt2Names() any {
	return &struct {
		Layers      *int     `json:"n_layer"`
		Context     *int     `json:"n_positions"`
		Width       *int     `json:"n_embd"`
		FeedForward *int     `json:"n_inner"`
		Heads       *int     `json:"n_head"`
		Activation  *string  `json:"activation_function"`
		Epsilon     *float32 `json:"layer_norm_epsilon"`
	}{&c.Layers, &c.Context, &c.Width, &c.FeedForward, &c.Heads, &c.Activation, &c.Epsilon}
}

const (
	maxSize       = 1 << 26 // of any setting; it keeps products of two from overflowing
	maxVocabulary = 1 << 22
	maxHeadSize   = 1 << 12
)

func readConfig(folder fs.FS) (*config, error) {
	const name = "config.json"
	var kind struct {
		ModelType string `json:"model_type"`
	}
	if err := modelfile.ReadJSON(folder, name, &kind); err != nil {
		return nil, err
	}
	f, ok := families[kind.ModelType]
	if !ok {
		return nil, unsupported(name+": model_type", kind.ModelType, sortedKeys(families)...)
	}
	c := new(f.defaults)
	if err := modelfile.ReadJSON(folder, name, c, c.gpt2Names()); err != nil {
		return nil, err
	}
	if c.ModelType == "gpt2" {
		c.FeedForward = cmp.Or(c.FeedForward, 4*c.Width)
	}
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return c, nil
}

func (c *config) check() error {
	if c.Quantization != nil {
		return errors.New("the weights are already quantized (quantization_config); convert the original checkpoint")
	}
	for _, size := range []struct {
		key          string
		value, limit int
	}{
		{"num_hidden_layers", c.Layers, maxSize}, {"max_position_embeddings", c.Context, maxSize},
		{"hidden_size", c.Width, maxSize}, {"intermediate_size", c.FeedForward, maxSize},
		{"num_attention_heads", c.Heads, maxSize}, {"num_key_value_heads", c.KVHeads, c.Heads},
		{"head_dim", c.HeadSize, maxHeadSize}, {"vocab_size", c.Vocabulary, maxVocabulary},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("%s is %d, not from 1 to %d", size.key, size.value, size.limit)
		}
	}
	if c.Heads%c.KVHeads != 0 {
		return fmt.Errorf("num_key_value_heads, %d, does not divide num_attention_heads, %d", c.KVHeads, c.Heads)
	}
	return nil
}

// hasHead reports whether the class that saved the checkpoint has one of the suffixes.
func (c *config) hasHead(suffixes ...string) bool {
	return slices.ContainsFunc(c.Architectures, func(class string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(class, suffix) })
	})
}

func (c *config) checkActivation(supported ...string) error {
	if !slices.Contains(supported, c.Activation) {
		return unsupported("the activation", c.Activation, supported...)
	}
	return nil
}
