package openai

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

type tokenizeRequest struct {
	// These are llama-server's, which adds no BOS unless it is asked to.
	Content      *string `json:"content"`
	AddSpecial   *bool   `json:"add_special"`
	ParseSpecial bool    `json:"parse_special"`
	WithPieces   bool    `json:"with_pieces"`

	// These are vLLM's, which does.
	Prompt           *string `json:"prompt"`
	AddSpecialTokens *bool   `json:"add_special_tokens"`
	WithStrings      bool    `json:"return_token_strs"`
	conversationFields
}

func (r *tokenizeRequest) tokens(x *service.Exchange) ([]llm.Token, error) {
	text, addSpecial := cmp.Or(r.Content, r.Prompt), cmp.Or(r.AddSpecial, r.AddSpecialTokens)
	if len(setNames(map[string]bool{"content": r.Content != nil, "prompt": r.Prompt != nil, "messages": r.Messages != nil})) != 1 {
		return nil, service.Invalid("", "the request must have one of content, prompt and messages")
	}
	if err := x.HoldToTokenize(); err != nil {
		return nil, err
	}
	if text != nil {
		options := &llm.TokenizeOptions{Bare: !service.ValueOr(addSpecial, r.Prompt != nil), Special: r.ParseSpecial}
		return x.Model.TokenizeAtMost(x.Context, *text, math.MaxInt32, options)
	}
	if r.ParseSpecial || service.ValueOr(addSpecial, false) {
		return nil, service.Invalid("messages", "the special tokens of messages are the chat template's alone")
	}
	var g service.Generation
	if err := r.converse(x.Model, &g); err != nil {
		return nil, err
	}
	return x.Model.TokenizeChat(x.Context, g.Prompts[0].Messages, &g.GenerateOptions)
}

func tokenize(x *service.Exchange) error {
	var r tokenizeRequest
	if err := x.Read(&r, service.Unsupported{"chat_template": nil}); err != nil {
		return err
	}
	tokens, err := r.tokens(x)
	if err != nil {
		return err
	}
	list := func(item func(llm.Token) any) iter.Seq[any] {
		return func(yield func(any) bool) {
			for i := 0; i < len(tokens) && yield(item(tokens[i])); i++ {
			}
		}
	}
	body := object{"count": len(tokens), "max_model_len": x.Model.Info().Context}
	body["tokens"] = list(func(token llm.Token) any {
		if !r.WithPieces {
			return token
		} else if text := x.Model.TokenText(token); !utf8.ValidString(text) {
			return object{"id": token, "piece": byteList(text)}
		}
		return object{"id": token, "piece": x.Model.TokenText(token)}
	})
	if r.WithStrings {
		body["token_strs"] = list(func(token llm.Token) any { return x.Model.TokenText(token) })
	}
	return x.JSON(body)
}

func detokenize(x *service.Exchange) error {
	var r struct {
		Tokens []*llm.Token `json:"tokens"`
	}
	if err := x.Read(&r); err != nil {
		return err
	}
	if r.Tokens == nil || slices.Contains(r.Tokens, nil) {
		return service.Invalid("tokens", "tokens must be a list of numbers")
	}
	tokens, size := make([]llm.Token, len(r.Tokens)), 0
	for i, token := range r.Tokens {
		tokens[i], size = *token, size+len(x.Model.TokenText(*token))
	}
	if err := x.HoldText(size); err != nil {
		return err
	}
	text, err := x.Model.Detokenize(tokens)
	if err != nil {
		return err
	}
	return x.JSON(object{"content": text, "prompt": text}) // as llama-server and vLLM name it
}
