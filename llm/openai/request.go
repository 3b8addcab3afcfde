package openai

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// samplingFields are OpenAI's, and then llama-server's and vLLM's.
type samplingFields struct {
	Temperature      *float32 `json:"temperature"`
	TopP             *float32 `json:"top_p"`
	PresencePenalty  *float32 `json:"presence_penalty"`
	FrequencyPenalty *float32 `json:"frequency_penalty"`

	TopK              *int     `json:"top_k"`
	MinP              *float32 `json:"min_p"`
	RepeatPenalty     *float32 `json:"repeat_penalty"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
	RepeatLastN       *int     `json:"repeat_last_n"`
}

func (f *samplingFields) sampling() llm.Sampling {
	s := llm.Sampling{
		Temperature: f.Temperature, TopP: f.TopP, PresencePenalty: f.PresencePenalty, FrequencyPenalty: f.FrequencyPenalty,
		TopK: f.TopK, MinP: f.MinP, RepeatPenalty: cmp.Or(f.RepeatPenalty, f.RepetitionPenalty), RepeatWindow: f.RepeatLastN,
	}
	if f.RepeatPenalty == nil && f.RepetitionPenalty != nil && f.RepeatLastN == nil {
		s.RepeatWindow = new(-1) // vLLM's penalty has no window
	}
	return s
}

// commonFields are those that chats and completions share.
type commonFields struct {
	samplingFields
	formatFields
	MaxCompletionTokens *int `json:"max_completion_tokens"`
	MaxTokens           *int `json:"max_tokens"`
	N                   *int `json:"n"`
	BestOf              int  `json:"best_of"`
	Stream              bool `json:"stream"`
	StreamOptions       struct {
		IncludeUsage    bool `json:"include_usage"`
		ContinuousUsage bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`
	Stop      service.List[string]  `json:"stop"`
	Seed      *int64                `json:"seed"`
	LogitBias map[llm.Token]float32 `json:"logit_bias"`

	// These are llama-server's and vLLM's.
	NPredict     *int        `json:"n_predict"`
	NCompletions *int        `json:"n_cmpl"`
	MinTokens    int         `json:"min_tokens"`
	IgnoreEOS    bool        `json:"ignore_eos"`
	StopTokens   []llm.Token `json:"stop_token_ids"`
	IncludeStop  bool        `json:"include_stop_str_in_output"`
}

// generation returns the request without its prompts. maxTokens is the default, where -1 is no limit.
func (c *commonFields) generation(maxTokens int) (*service.Generation, error) {
	maxTokens = service.ValueOr(cmp.Or(c.MaxCompletionTokens, c.MaxTokens, c.NPredict), maxTokens)
	g := &service.Generation{
		Choices: service.ValueOr(cmp.Or(c.N, c.NCompletions), 1), Stream: c.Stream, Sampling: c.sampling(),
		GenerateOptions: llm.GenerateOptions{
			MaxTokens: max(maxTokens, 0), PromptOnly: maxTokens == 0, MinTokens: c.MinTokens,
			Stop: c.Stop, StopTokens: c.StopTokens, IgnoreEnd: c.IgnoreEOS, LogitBias: c.LogitBias,
		},
	}
	if seed := service.ValueOr(c.Seed, -1); seed != -1 {
		g.Seed = uint64(seed) + 0x9e3779b97f4a7c15 // since llm's 0 is no seed
	}
	switch {
	case maxTokens < -1:
		return nil, errMaxTokens
	case c.BestOf > max(g.Choices, 1):
		return nil, service.Invalid("best_of", "best_of is not supported")
	}
	return g, c.constrain(g)
}

var errMaxTokens = service.Invalid("max_tokens", "the most tokens to generate must be 1 or more, or -1 for no limit")

// inputs are texts or lists of tokens: one of either, or a list of them.
type inputs struct {
	texts  []string
	tokens [][]llm.Token
}

func (in *inputs) UnmarshalJSON(data []byte) error {
	*in = inputs{}
	var items service.List[json.RawMessage]
	if one := []llm.Token(nil); json.Unmarshal(data, &one) == nil && len(one) > 0 && !hasNull(data) {
		in.tokens = [][]llm.Token{one}
		return nil
	} else if err := json.Unmarshal(data, &items); err != nil || len(items) == 0 {
		return err
	}
	if items[0][0] == '[' && !hasNull(data) {
		return json.Unmarshal(data, &in.tokens)
	}
	in.texts = make([]string, len(items))
	for i, item := range items {
		if string(item) == "null" {
			return &json.UnmarshalTypeError{Value: "list with null"}
		} else if err := json.Unmarshal(item, &in.texts[i]); err != nil {
			return err
		}
	}
	return nil
}

// hasNull is for lists of numbers, in which the decoder would take null for 0.
func hasNull(data []byte) bool { return bytes.Contains(data, []byte("null")) }

func (in *inputs) len() int { return len(in.texts) + len(in.tokens) }
