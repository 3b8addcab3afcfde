package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/pipeline"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// Pooling says how the states of a text's tokens become one vector.
type Pooling int

// The poolings. Their values are those of GGUF's pooling_type.
const (
	PoolDefault Pooling = iota // the file's own, or else PoolLast for a decoder and PoolMean for an encoder
	PoolMean
	PoolCLS // the first token, for an encoder
	PoolLast

	poolRank // a scoring head takes the place of pooling
)

// EmbedOptions steer [Model.Embed].
type EmbedOptions struct {
	// Prompt names the model's prompt that goes before each text: "query", "document"
	// or another that it has. The first two are empty for a model that needs none.
	// Without a name, the model's default prompt is used, if it has one.
	Prompt string

	Pooling  Pooling
	Truncate bool // cut a text that is too long, instead of refusing it

	// Dimensions, if not 0, keeps only so many of each vector's first elements, before it is
	// normalized. That suits a model that was trained for it, as Matryoshka models are.
	Dimensions int

	// Vectors have length 1, unless the model's own pipeline leaves them as they are.
	// One of these overrides that.
	Normalized, Unnormalized bool
}

// An embedder holds how a model's file says to embed.
type embedder struct {
	pipeline.Settings
	pooling Pooling
	width   int // of a vector, before it is shortened
	encoder bool
}

func newEmbedder(m *model.Model) embedder {
	e := embedder{m.Pipeline, Pooling(m.Pooling), m.ResultWidth(), m.Encoder}
	switch {
	case PoolMean <= e.pooling && e.pooling <= poolRank:
	case m.Encoder:
		e.pooling = PoolMean
	default:
		e.pooling = PoolLast
	}
	return e
}

func embeddingWidth(m *model.Model) int {
	if len(m.Labels) > 0 {
		return m.Width
	}
	return min(m.ResultWidth(), cmp.Or(m.Pipeline.Dimensions, m.ResultWidth()))
}

// Embed returns a vector of [Info.Width] for each text, as sentence-transformers would.
// Any model can embed but one with a scoring head. A text that has no tokens to pool
// gets a vector of zeros.
func (m *Model) Embed(ctx context.Context, texts []string, options *EmbedOptions) ([][]float32, Usage, error) {
	o, err := m.embedOptions(options)
	if err != nil {
		return nil, Usage{}, err
	}
	prompt, err := m.embedder.Prompt(o.Prompt)
	if err != nil {
		return nil, Usage{}, invalid("%w", err)
	}
	// The prompt is the model's, so unlike the text it may spell control tokens.
	encoding := tokenizer.Options{AddSpecial: true, Allow: func(id int32, _, end int) bool {
		return end <= len(prompt) || !m.tokenizer.IsControl(id)
	}}
	inputs, err := encodeAll(len(texts), func(i int) ([]Token, error) {
		tokens, err := m.encodeText(ctx, prompt+texts[i], encoding, o.Truncate)
		return tokens, numbered("text", i, err)
	})
	if err != nil {
		return nil, Usage{}, err
	}
	skip := 0
	if m.embedder.ExcludePrompt && prompt != "" {
		tokens := m.tokenizer.Encode(nil, prompt, encoding)
		if skip = len(tokens); skip > 0 && m.tokenizer.IsControl(tokens[skip-1]) {
			skip--
		}
	}
	return m.embed(ctx, inputs, skip, o)
}

// EmbedTokens is [Model.Embed] for texts that are tokenized already. It adds no prompt.
func (m *Model) EmbedTokens(ctx context.Context, inputs [][]Token, options *EmbedOptions) ([][]float32, Usage, error) {
	o, err := m.embedOptions(options)
	if err != nil {
		return nil, Usage{}, err
	}
	if o.Prompt != "" {
		return nil, Usage{}, invalid("a prompt can go before texts, but not before tokens")
	}
	inputs = slices.Clone(inputs)
	for i := range inputs {
		if o.Truncate {
			inputs[i] = m.truncate(inputs[i], m.info.Context)
		}
		if err := m.check(inputs[i], 0); err != nil {
			return nil, Usage{}, fmt.Errorf("text %d: %w", i+1, err)
		}
	}
	return m.embed(ctx, inputs, 0, o)
}

// embedOptions fills in the model's defaults, and refuses what would give vectors without meaning.
func (m *Model) embedOptions(options *EmbedOptions) (o EmbedOptions, err error) {
	o = orZero(options)
	switch o.Pooling = cmp.Or(o.Pooling, m.embedder.pooling); {
	case m.info.Transcribes:
		err = invalid("the model transcribes speech, so it has no embeddings of text")
	case len(m.head.Labels) > 0 || m.embedder.pooling == poolRank:
		err = invalid("the model was trained to score texts, so it has no embeddings")
	case o.Pooling < PoolMean || o.Pooling > PoolLast:
		err = invalid("unknown pooling %d", o.Pooling)
	case o.Pooling == PoolCLS && !m.embedder.encoder:
		err = invalid("cls pooling needs an encoder: a decoder's first token sees nothing of the text")
	case o.Dimensions < 0 || o.Dimensions > m.info.Width:
		err = invalid("the model's embeddings have %d dimensions, so they cannot be shortened to %d", m.info.Width, o.Dimensions)
	case o.Normalized && o.Unnormalized:
		err = invalid("vectors cannot be both normalized and unnormalized")
	}
	return o, err
}

// embed pools the tokens of each input but the first skip.
func (m *Model) embed(ctx context.Context, inputs [][]Token, skip int, o EmbedOptions) ([][]float32, Usage, error) {
	vectors, requests := make([][]float32, len(inputs)), make([]engine.Request, 0, len(inputs))
	for i, tokens := range inputs {
		mean := make([]float32, m.embedder.width)
		if vectors[i] = mean; len(tokens) <= skip {
			continue
		}
		r := engine.Request{Prompt: step.Text(tokens), Hidden: true, From: skip, To: len(tokens)}
		switch o.Pooling {
		case PoolCLS:
			r.To = r.From + 1
		case PoolLast:
			r.From = r.To - 1
		}
		if m.head.Pools {
			r.Prompt, r.From, r.To = step.Pooled(tokens, r.From, r.To), 0, 1
		}
		weight := 1 / float32(r.To-r.From)
		r.Row = func(_ int, row []float32) {
			for i, x := range row[:len(mean)] {
				mean[i] += weight * x
			}
		}
		requests = append(requests, r)
	}
	usage, err := m.evaluate(ctx, requests...)
	if err == nil {
		err = checkFinite(vectors...)
	}
	if err != nil {
		return nil, Usage{}, err
	}
	width, normalizes := cmp.Or(o.Dimensions, m.info.Width), !o.Unnormalized && !m.embedder.Unnormalized
	for i, v := range vectors {
		// sentence-transformers shortens a vector after its own normalizing, and before its caller's.
		if vectors[i] = v[:width:width]; o.Normalized || normalizes && o.Dimensions > 0 {
			normalize(vectors[i])
		} else if normalizes {
			normalize(v)
		}
	}
	return vectors, usage, nil
}

// checkFinite keeps a NaN out of the caller's index, where it would do its harm later.
func checkFinite(results ...[]float32) error {
	for _, result := range results {
		if slices.ContainsFunc(result, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
			return errors.New("the model's result is not finite, so its weights are probably damaged")
		}
	}
	return nil
}

// truncate cuts tokens to n, and keeps the marker that the model ends texts with.
func (m *Model) truncate(tokens []Token, n int) []Token {
	if len(tokens) <= n {
		return tokens
	}
	markers, last := m.Tokenize("", nil), tokens[len(tokens)-1]
	if n > 0 && len(markers) > 0 && last == markers[len(markers)-1] {
		return append(slices.Clip(tokens[:n-1]), last)
	}
	return tokens[:n]
}

func normalize(v []float32) {
	var squares float64
	for _, x := range v {
		squares += float64(x) * float64(x)
	}
	if squares == 0 {
		return
	}
	scale := 1 / math.Sqrt(squares)
	for i, x := range v {
		v[i] = float32(float64(x) * scale)
	}
}
