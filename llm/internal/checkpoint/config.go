package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/arch"
)

// A config is config.json.
type config struct {
	ModelType     string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	Quantization  *struct {
		Method string `json:"quant_method"`
	} `json:"quantization_config"`

	architecture string // in GGUF
	wrapped      bool   // in a multimodal model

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
	Original       int     `json:"original_max_position_embeddings"`

	// Layers that are not all alike.
	LayerTypes []string `json:"layer_types"`
	Window     optional `json:"sliding_window"`
	UseWindow  bool     `json:"use_sliding_window"`
	Period     int      `json:"sliding_window_pattern"` // each run of so many layers ends in a global one

	// Mixtures of experts.
	Experts      int  `json:"num_experts"`
	Chosen       int  `json:"num_experts_per_tok"`
	ExpertWidth  int  `json:"moe_intermediate_size"`
	SharedWidth  int  `json:"shared_expert_intermediate_size"`
	Renormalized bool `json:"norm_topk_prob"`

	deltaConfig
	gemmaConfig
	gptOSSConfig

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

// otherNames returns a view of c under some families' names for common settings.
func (c *config) otherNames() any {
	return &struct {
		Layers      *int     `json:"n_layer"`
		Context     *int     `json:"n_positions"`
		Width       *int     `json:"n_embd"`
		FeedForward *int     `json:"n_inner"`
		Heads       *int     `json:"n_head"`
		Activation  *string  `json:"activation_function"`
		Epsilon     *float32 `json:"layer_norm_epsilon"`

		GemmaActivation *string `json:"hidden_activation"`
		Period          *int    `json:"full_attention_interval"`
		Experts         *int    `json:"num_local_experts"`
		Chosen          *int    `json:"top_k_experts"`
		ExpertWidth     *int    `json:"expert_intermediate_size"`
	}{
		&c.Layers, &c.Context, &c.Width, &c.FeedForward, &c.Heads, &c.Activation, &c.Epsilon,
		&c.Activation, &c.Period, &c.Experts, &c.Chosen, &c.ExpertWidth,
	}
}

// An optional is a size that null sets to zero, whatever its default.
type optional int

func (o *optional) UnmarshalJSON(data []byte) error {
	*o = 0
	return json.Unmarshal(data, (*int)(o))
}

// textConfig returns a view of v as the text model's settings in a multimodal config.json.
func textConfig[T any](v T) any {
	return &struct {
		Text T `json:"text_config"`
	}{v}
}

const (
	maxSize       = 1 << 26 // of any setting; it keeps products of two from overflowing
	maxVocabulary = 1 << 22
)

func readConfig(folder fs.FS) (*config, error) {
	const name = "config.json"
	var outer, inner struct {
		ModelType string `json:"model_type"`
	}
	if err := modelfile.ReadJSON(folder, name, &outer, textConfig(&inner)); err != nil {
		return nil, err
	}
	modelType := outer.ModelType
	usual, wrapped := wrappers[modelType]
	if wrapped {
		modelType = cmp.Or(inner.ModelType, usual)
	}
	f, ok := families[modelType]
	if !ok {
		return nil, unsupported(name+": model_type", modelType, slices.Concat(sortedKeys(families), sortedKeys(wrappers))...)
	}
	c := new(f.defaults)
	views := []any{c, c.otherNames()}
	if wrapped {
		views = append(views, textConfig(c), textConfig(c.otherNames()))
	}
	if err := modelfile.ReadJSON(folder, name, views...); err != nil {
		return nil, err
	}
	c.ModelType, c.architecture, c.wrapped = modelType, f.architecture, wrapped
	if c.ModelType == "gpt2" {
		c.FeedForward = cmp.Or(c.FeedForward, 4*c.Width)
	}
	c.FeedForward = cmp.Or(c.FeedForward, c.ExpertWidth)
	c.ExpertWidth = cmp.Or(c.ExpertWidth, c.FeedForward)
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return c, nil
}

// A size is a setting that must be from 1 to a limit.
type size struct {
	key          string
	value, limit int
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.limit {
			return fmt.Errorf("%s is %d, not from 1 to %d", s.key, s.value, s.limit)
		}
	}
	return nil
}

func (c *config) check() error {
	if q := c.Quantization; q != nil && (q.Method != "mxfp4" || c.ModelType != "gpt_oss") {
		return errors.New("the weights are already quantized (quantization_config); convert the original checkpoint")
	}
	err := checkSizes(
		size{"num_hidden_layers", c.Layers, arch.MaxLayers}, size{"max_position_embeddings", c.Context, maxSize},
		size{"hidden_size", c.Width, maxSize}, size{"intermediate_size", c.FeedForward, maxSize},
		size{"num_attention_heads", c.Heads, maxSize}, size{"num_key_value_heads", c.KVHeads, c.Heads},
		size{"head_dim", c.HeadSize, arch.MaxHeadSize}, size{"vocab_size", c.Vocabulary, maxVocabulary},
	)
	if err == nil && c.Heads%c.KVHeads != 0 {
		return fmt.Errorf("num_key_value_heads, %d, does not divide num_attention_heads, %d", c.KVHeads, c.Heads)
	}
	return err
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
