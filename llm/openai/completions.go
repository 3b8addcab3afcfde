package openai

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/heddle/heddle/llm"
)

// defaultCompletionTokens is OpenAI's default, for completions alone.
const defaultCompletionTokens = 16

type completionRequest struct {
	common
	Prompt   inputs `json:"prompt"`
	LogProbs *int   `json:"logprobs"`
	Echo     bool   `json:"echo"`
	Suffix   string `json:"suffix"`
	BestOf   int    `json:"best_of"`
}

func (r *completionRequest) options() (o llm.GenerateOptions, n int, err error) {
	if o, n, err = r.common.options(); err != nil {
		return o, 0, err
	}
	o.MaxTokens = cmp.Or(o.MaxTokens, defaultCompletionTokens)
	o.LogProbs, o.TopLogProbs = r.LogProbs != nil, valueOr(r.LogProbs, 0)
	switch {
	case r.Prompt.len() == 0 || r.Prompt.len()*n > maxChoices:
		return o, 0, invalid("prompt", "the number of prompts, times n, must be from 1 to %d", maxChoices)
	case o.TopLogProbs < 0 || o.TopLogProbs > maxTopLogProbs:
		return o, 0, invalid("logprobs", "logprobs must be from 0 to %d", maxTopLogProbs)
	case o.LogProbs && r.Echo:
		return o, 0, invalid("echo", "echo is not supported together with logprobs")
	}
	return o, n, refuseFields(map[string]bool{"suffix": r.Suffix != "", "best_of": r.BestOf > n})
}

func (h *handler) complete(out *response, r *http.Request) error {
	var request completionRequest
	model, err := h.read(r, &request)
	if err != nil {
		return err
	}
	options, n, err := request.options()
	if err != nil {
		return err
	}
	texts, tokens := request.Prompt.texts, request.Prompt.tokens
	for _, prompt := range tokens {
		text, err := model.Detokenize(prompt)
		if err != nil {
			return err
		}
		texts = append(texts, text)
	}
	// For each choice: what its text has yet to begin with, and how many characters came before.
	echoes, offsets := make([]string, n*len(texts)), make([]int, n*len(texts))
	for i := range offsets {
		if offsets[i] = utf8.RuneCountInString(texts[i/n]); request.Echo {
			echoes[i] = texts[i/n]
		}
	}
	fields := func(i int, text string, logProbs []llm.LogProb) object {
		text, echoes[i] = echoes[i]+text, ""
		return object{"text": text, "logprobs": completionLogProbs(logProbs, &offsets[i])}
	}
	g := &generation{
		common: &request.common, model: model, choices: len(offsets), perPrompt: n,
		idPrefix: "cmpl-", wholeKind: "text_completion", chunkKind: "text_completion",
		start: func(ctx context.Context, i int) stream {
			if tokens != nil {
				return model.GenerateTokens(ctx, tokens[i/n], request.seeded(options, i%n))
			}
			return model.Generate(ctx, texts[i/n], request.seeded(options, i%n))
		},
		whole: func(i int, r llm.Reply) object { return fields(i, r.Content, r.LogProbs) },
		chunk: func(i int, p llm.Piece) object { return fields(i, p.Text, logProbsOf(p)) },
	}
	return g.serve(r.Context(), out)
}

// completionLogProbs advances offset past the tokens.
func completionLogProbs(logProbs []llm.LogProb, offset *int) object {
	if logProbs == nil {
		return nil
	}
	tokens, values, tops, offsets := []any{}, []any{}, []any{}, []any{}
	for _, p := range spoken(logProbs) {
		top := object{}
		for _, other := range slices.Backward(p.Top) { // of tokens that read alike, the likeliest stays
			top[string([]rune(other.Text))] = finite(other)
		}
		top[string([]rune(p.Text))] = finite(p) // the chosen token is always there
		tokens, values, tops, offsets = append(tokens, p.Text), append(values, finite(p)), append(tops, top), append(offsets, *offset)
		for _, b := range []byte(p.Text) {
			if utf8.RuneStart(b) {
				*offset++
			}
		}
	}
	return object{"tokens": tokens, "token_logprobs": values, "top_logprobs": tops, "text_offset": offsets}
}
