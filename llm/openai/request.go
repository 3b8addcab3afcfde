package openai

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/heddle/heddle/llm"
)

// The limits on a request, which are OpenAI's but for the last two.
const (
	maxChoices     = 128
	maxInputs      = 2048
	maxTopLogProbs = 20
	maxStops       = 64
	// maxItems is of any list but one of tokens. An item can take forty times the memory of its JSON.
	maxItems = 1 << 16
)

// common holds the fields that chats and completions share.
type common struct {
	named
	MaxTokens     *int `json:"max_tokens"`
	N             *int `json:"n"`
	Stream        bool `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	Stop           oneOrMore[string] `json:"stop"`
	ResponseFormat struct {
		Type       string `json:"type"`
		JSONSchema *struct {
			Schema raw `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`

	Temperature      *float32              `json:"temperature"`
	TopP             *float32              `json:"top_p"`
	Seed             *int64                `json:"seed"`
	PresencePenalty  float32               `json:"presence_penalty"`
	FrequencyPenalty float32               `json:"frequency_penalty"`
	LogitBias        map[llm.Token]float32 `json:"logit_bias"`

	// These are llama.cpp's and vLLM's.
	TopK              int     `json:"top_k"`
	MinP              float32 `json:"min_p"`
	RepeatPenalty     float32 `json:"repeat_penalty"`
	RepetitionPenalty float32 `json:"repetition_penalty"`
	RepeatLastN       int     `json:"repeat_last_n"`
	IgnoreEOS         bool    `json:"ignore_eos"`
}

var anyObject = json.RawMessage(`{"type":"object"}`)

func valueOr[T any](given *T, otherwise T) T { return *cmp.Or(given, &otherwise) }

// options returns what each of the request's n choices is generated with, but for its seed.
func (c *common) options() (o llm.GenerateOptions, n int, err error) {
	o = llm.GenerateOptions{
		MaxTokens: valueOr(c.MaxTokens, 0), Stop: c.Stop, IgnoreEnd: c.IgnoreEOS,
		Temperature: valueOr(c.Temperature, 1), TopK: max(c.TopK, 0), TopP: valueOr(c.TopP, 1), MinP: c.MinP,
		RepeatPenalty: cmp.Or(c.RepeatPenalty, c.RepetitionPenalty), RepeatWindow: c.RepeatLastN,
		PresencePenalty: c.PresencePenalty, FrequencyPenalty: c.FrequencyPenalty, LogitBias: c.LogitBias,
	}
	if o.TopP == 0 { // which keeps the likeliest token, where llm's zero keeps all
		o.TopK = 1
	}
	switch format := c.ResponseFormat; format.Type {
	case "", "text":
	case "json_object":
		o.Schema = anyObject
	case "json_schema":
		if format.JSONSchema == nil {
			return o, 0, invalid("response_format.json_schema", "json_schema is missing")
		}
		if o.Schema = json.RawMessage(format.JSONSchema.Schema); o.Schema == nil {
			o.Schema = anyObject
		}
	default:
		return o, 0, invalid("response_format.type", "the format must be text, json_object or json_schema")
	}
	switch n = valueOr(c.N, 1); {
	case n < 1 || n > maxChoices:
		err = invalid("n", "n must be from 1 to %d", maxChoices)
	case c.MaxTokens != nil && o.MaxTokens < 1:
		err = invalid("max_tokens", "the most tokens to generate must be 1 or more")
	case o.Temperature < 0 || o.Temperature > 2:
		err = invalid("temperature", "temperature must be from 0 to 2")
	case o.TopP < 0 || o.TopP > 1:
		err = invalid("top_p", "top_p must be from 0 to 1")
	case beyond(2, o.PresencePenalty):
		err = invalid("presence_penalty", "presence_penalty must be from -2 to 2")
	case beyond(2, o.FrequencyPenalty):
		err = invalid("frequency_penalty", "frequency_penalty must be from -2 to 2")
	case beyond(100, slices.Collect(maps.Values(o.LogitBias))...):
		err = invalid("logit_bias", "a bias must be from -100 to 100")
	case len(c.Stop) > maxStops:
		err = invalid("stop", "there may be at most %d stop strings", maxStops)
	}
	return o, n, err
}

// beyond reports whether any of the values is further from zero than limit.
func beyond(limit float32, values ...float32) bool {
	return slices.ContainsFunc(values, func(v float32) bool { return max(v, -v) > limit })
}

// seeded returns o with the seed of a choice.
func (c *common) seeded(o llm.GenerateOptions, choice int) *llm.GenerateOptions {
	if c.Seed != nil {
		// An odd stride keeps choices apart, and the seed 0 from meaning "none".
		const stride = 0x9e3779b97f4a7c15
		o.Seed = uint64(*c.Seed) + uint64(choice+1)*stride
	}
	return &o
}

// refuseFields blames the first of the fields that is set.
func refuseFields(set map[string]bool) error {
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if set[name] {
			return invalid(name, "%s is not supported", name)
		}
	}
	return nil
}

// A raw is JSON that is passed on as it is. Null is as good as absent.
type raw []byte

func (r *raw) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*r = slices.Clone(data)
	}
	return nil
}

// A oneOrMore is a list, which may be written as its only item.
type oneOrMore[T any] []T

func (l *oneOrMore[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || string(data) == "null" {
		var items []skipped
		if json.Unmarshal(data, &items) == nil && len(items) > maxItems {
			return invalid("", "a list has %d items, over the limit of %d", len(items), maxItems)
		}
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make([]T, 1)
	return json.Unmarshal(data, &(*l)[0])
}

// skipped is any JSON value, and takes no memory.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// inputs are texts or lists of tokens: one of either, or a list of them.
type inputs struct {
	texts  oneOrMore[string]
	tokens oneOrMore[[]llm.Token]
}

func (in *inputs) UnmarshalJSON(data []byte) error {
	var one []llm.Token
	if json.Unmarshal(data, &one) == nil && len(one) > 0 {
		*in = inputs{tokens: [][]llm.Token{one}}
		return nil
	}
	if *in = (inputs{}); json.Unmarshal(data, &in.tokens) == nil {
		return nil
	}
	in.tokens = nil
	return json.Unmarshal(data, &in.texts)
}

func (in *inputs) len() int { return len(in.texts) + len(in.tokens) }
