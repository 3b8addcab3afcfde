package openai

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// conversationFields are those that make a chat's prompt.
type conversationFields struct {
	Messages        service.List[message]  `json:"messages"`
	Tools           service.List[chatTool] `json:"tools"`
	ToolChoice      toolChoice             `json:"tool_choice"`
	ReasoningEffort string                 `json:"reasoning_effort"`
	Verbosity       string                 `json:"verbosity"`

	// These are llama-server's and vLLM's.
	Variables           map[string]service.Raw `json:"chat_template_kwargs"`
	Documents           []service.Raw          `json:"documents"`
	Continue            bool                   `json:"continue_final_message"`
	AddGenerationPrompt *bool                  `json:"add_generation_prompt"`
}

func (c *conversationFields) converse(model *llm.Model, g *service.Generation) (err error) {
	messages := make([]llm.Message, len(c.Messages))
	for i := range messages {
		if messages[i], err = c.Messages[i].convert(fmt.Sprintf("messages[%d]", i)); err != nil {
			return err
		}
	}
	if messages, err = withVerbosity(messages, "verbosity", c.Verbosity); err != nil {
		return err
	}
	g.Prompts, g.Continue = []llm.Prompt{{Messages: messages}}, c.Continue
	if g.Tools, err = chatTools(c.Tools); err != nil {
		return err
	}
	if err := cmp.Or(c.ToolChoice.apply(g), g.SetEffort("reasoning_effort", c.ReasoningEffort)); err != nil {
		return err
	}
	if c.AddGenerationPrompt != nil {
		if g.SetVariable("add_generation_prompt", *c.AddGenerationPrompt); *c.AddGenerationPrompt && c.Continue {
			return service.Invalid("continue_final_message", "continue_final_message cannot be combined with add_generation_prompt")
		}
	}
	for name, value := range c.Variables {
		g.SetVariable(name, value)
	}
	return c.addDocuments(model, g)
}

// addDocuments refuses documents that the template would leave out, as most do.
func (c *conversationFields) addDocuments(model *llm.Model, g *service.Generation) error {
	if len(c.Documents) == 0 {
		return nil
	}
	without, _ := model.RenderChat(g.Prompts[0].Messages, &g.GenerateOptions) // a template may insist on them
	g.SetVariable("documents", c.Documents)
	with, err := model.RenderChat(g.Prompts[0].Messages, &g.GenerateOptions)
	if err == nil && with == without {
		return service.Invalid("documents", "the chat template has no place for documents; put them in a message")
	}
	return err
}

type chatRequest struct {
	commonFields
	conversationFields
	LogProbs          bool     `json:"logprobs"`
	TopLogProbs       int      `json:"top_logprobs"`
	ParallelToolCalls *bool    `json:"parallel_tool_calls"`
	Modalities        []string `json:"modalities"`
	IncludeReasoning  *bool    `json:"include_reasoning"`
}

func chat(x *service.Exchange) error {
	var r chatRequest
	if err := x.Read(&r, unsupportedInBoth, unsupportedInChat); err != nil {
		return err
	}
	g, err := r.generation(-1)
	switch {
	case err != nil:
		return err
	case g.PromptOnly:
		return errMaxTokens
	case slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }):
		return service.Invalid("modalities", "modalities is not supported")
	}
	g.LogProbs, g.TopLogProbs, g.OneCall = r.LogProbs || r.TopLogProbs > 0, r.TopLogProbs, !service.ValueOr(r.ParallelToolCalls, true)
	if err := r.converse(x.Model, g); err != nil {
		return err
	}
	a := answerer{&r.commonFields, "chatcmpl-", "chat.completion", r.whole}
	if r.Stream {
		a.kind, a.choice = "chat.completion.chunk", r.chunker()
	}
	return a.answer(x, g)
}

func (r *chatRequest) message(p llm.Piece) object {
	m := object{"content": p.Text}
	if p.Reasoning != "" && service.ValueOr(r.IncludeReasoning, true) {
		m["reasoning_content"] = p.Reasoning
	}
	return m
}

func callObject(c llm.ToolCall) object {
	return object{"id": c.ID, "type": "function", "function": object{"name": c.Name, "arguments": string(c.Arguments)}}
}

func (r *chatRequest) whole(p llm.Piece, logProbs logProbs) object {
	m := r.message(p)
	m["role"], m["refusal"] = llm.RoleAssistant, nil
	var calls []object
	for _, c := range p.ToolCalls {
		calls = append(calls, callObject(c))
		m["content"], m["tool_calls"] = service.OrNull(p.Text), calls
	}
	return object{"message": m, "logprobs": chatLogProbs(logProbs)}
}

func (r *chatRequest) chunker() func(llm.Piece, logProbs) object {
	type progress struct {
		calls    int
		lastCall string
	}
	choices := map[int]progress{}
	return func(p llm.Piece, logProbs logProbs) object {
		delta := r.message(p)
		sent, begun := choices[p.Choice]
		if !begun {
			delta["role"] = llm.RoleAssistant
		}
		var calls []object
		for _, part := range p.ToolParts {
			call := object{"function": object{"arguments": string(part.Arguments)}}
			if part.ID != sent.lastCall {
				call, sent = callObject(part), progress{sent.calls + 1, part.ID}
			}
			call["index"], calls = sent.calls-1, append(calls, call)
			delta["tool_calls"] = calls
		}
		choices[p.Choice] = sent
		return object{"delta": delta, "logprobs": chatLogProbs(logProbs)}
	}
}
