package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

type chatRequest struct {
	common
	Messages            oneOrMore[message] `json:"messages"`
	MaxCompletionTokens *int               `json:"max_completion_tokens"`
	LogProbs            bool               `json:"logprobs"`
	TopLogProbs         int                `json:"top_logprobs"`

	Tools             oneOrMore[tool] `json:"tools"`
	ToolChoice        toolChoice      `json:"tool_choice"`
	ParallelToolCalls *bool           `json:"parallel_tool_calls"`

	ReasoningEffort string         `json:"reasoning_effort"`
	Variables       map[string]any `json:"chat_template_kwargs"`

	Modalities   []string `json:"modalities"`
	Audio        raw      `json:"audio"`
	Functions    raw      `json:"functions"`
	FunctionCall raw      `json:"function_call"`
	Moderation   raw      `json:"moderation"`
	WebSearch    raw      `json:"web_search_options"`
}

var reasoningEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

type message struct {
	Role       string              `json:"role"`
	Content    oneOrMore[part]     `json:"content"`
	Name       string              `json:"name"`
	Reasoning  string              `json:"reasoning_content"`
	ToolCallID string              `json:"tool_call_id"`
	ToolCalls  oneOrMore[toolCall] `json:"tool_calls"`
	Refusal    string              `json:"refusal"`

	Audio        raw `json:"audio"`
	FunctionCall raw `json:"function_call"`
}

// A part of a message's content may be written as its text.
type part struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Refusal string `json:"refusal"`
}

func (p *part) UnmarshalJSON(data []byte) error {
	type fields part
	if data[0] == '{' {
		return json.Unmarshal(data, (*fields)(p))
	}
	p.Type = "text"
	return json.Unmarshal(data, &p.Text)
}

func (h *handler) chat(out *response, r *http.Request) error {
	var request chatRequest
	model, err := h.read(r, &request)
	if err != nil {
		return err
	}
	messages, err := request.messages()
	if err != nil {
		return err
	}
	options, n, err := request.options()
	if err != nil {
		return err
	}
	begun, calls := make([]bool, n), make([]int, n) // what each choice's events have said
	g := &generation{
		common: &request.common, model: model, choices: n, perPrompt: n,
		idPrefix: "chatcmpl-", wholeKind: "chat.completion", chunkKind: "chat.completion.chunk",
		start: func(ctx context.Context, i int) stream {
			s := model.Chat(ctx, messages, request.seeded(options, i))
			if !valueOr(request.ParallelToolCalls, true) {
				return untilFirstCall(s)
			}
			return s
		},
		whole: func(_ int, r llm.Reply) object {
			m := messageObject(r.Content, r.Reasoning, r.ToolCalls)
			if m["role"], m["refusal"] = r.Role, nil; r.Content == "" && r.ToolCalls != nil {
				m["content"] = nil
			}
			return object{"message": m, "logprobs": chatLogProbs(r.LogProbs)}
		},
		chunk: func(i int, p llm.Piece) object {
			delta := messageObject(p.Text, p.Reasoning, p.ToolCalls)
			if !begun[i] {
				delta["role"], begun[i] = llm.RoleAssistant, true
			}
			for j := range p.ToolCalls {
				delta["tool_calls"].([]object)[j]["index"] = calls[i]
				calls[i]++
			}
			return object{"delta": delta, "logprobs": chatLogProbs(logProbsOf(p))}
		},
	}
	return g.serve(r.Context(), out)
}

func (r *chatRequest) messages() (messages []llm.Message, err error) {
	for i, m := range r.Messages {
		if m.Audio != nil || m.FunctionCall != nil {
			return nil, invalid(fmt.Sprintf("messages[%d]", i), "audio and function_call are not supported")
		}
		var texts []string
		for _, p := range m.Content {
			if p.Type != "text" && p.Type != "refusal" {
				return nil, invalid(fmt.Sprintf("messages[%d].content", i), "content of the type %.40q is not supported, only text", p.Type)
			}
			texts = append(texts, p.Text+p.Refusal)
		}
		message := llm.Message{
			Role: llm.Role(m.Role), Content: cmp.Or(strings.Join(texts, "\n"), m.Refusal), Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID,
		}
		for j, c := range m.ToolCalls {
			if c.Function.Name == "" {
				return nil, invalid(fmt.Sprintf("messages[%d].tool_calls[%d]", i, j), "a call must name a function")
			}
			message.ToolCalls = append(message.ToolCalls, llm.ToolCall{ID: c.ID, Name: c.Function.Name, Arguments: json.RawMessage(c.Function.Arguments)})
		}
		messages = append(messages, message)
	}
	return messages, nil
}

func (r *chatRequest) options() (o llm.GenerateOptions, n int, err error) {
	if err := refuseFields(map[string]bool{
		"audio": r.Audio != nil, "functions": r.Functions != nil, "moderation": r.Moderation != nil, "web_search_options": r.WebSearch != nil,
		"function_call": r.FunctionCall != nil, "modalities": slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }),
	}); err != nil {
		return o, 0, err
	}
	r.MaxTokens = cmp.Or(r.MaxCompletionTokens, r.MaxTokens)
	if o, n, err = r.common.options(); err != nil {
		return o, 0, err
	}
	if o.LogProbs, o.TopLogProbs = r.LogProbs, r.TopLogProbs; r.TopLogProbs < 0 || r.TopLogProbs > maxTopLogProbs {
		return o, 0, invalid("top_logprobs", "top_logprobs must be from 0 to %d", maxTopLogProbs)
	}
	o.Variables = map[string]any{}
	if r.ReasoningEffort != "" {
		if !slices.Contains(reasoningEfforts, r.ReasoningEffort) {
			return o, 0, invalid("reasoning_effort", "reasoning_effort must be one of %s", strings.Join(reasoningEfforts, ", "))
		}
		o.Variables["reasoning_effort"], o.Variables["enable_thinking"] = r.ReasoningEffort, r.ReasoningEffort != "none"
	}
	maps.Copy(o.Variables, r.Variables)

	err = r.offerTools(&o)
	return o, n, err
}

func messageObject(text, reasoning string, calls []llm.ToolCall) object {
	m := object{"content": text}
	if reasoning != "" {
		m["reasoning_content"] = reasoning
	}
	var list []object
	for _, c := range calls {
		list = append(list, object{"id": c.ID, "type": "function", "function": object{"name": c.Name, "arguments": string(c.Arguments)}})
		m["tool_calls"] = list
	}
	return m
}

func chatLogProbs(logProbs []llm.LogProb) object {
	if logProbs == nil {
		return nil
	}
	entry := func(p llm.LogProb) object {
		bytes := make([]int, len(p.Text))
		for i := range bytes {
			bytes[i] = int(p.Text[i])
		}
		return object{"token": p.Text, "logprob": finite(p), "bytes": bytes}
	}
	logProbs = spoken(logProbs)
	content := make([]object, len(logProbs))
	for i, p := range logProbs {
		top := make([]object, len(p.Top))
		for j := range top {
			top[j] = entry(p.Top[j])
		}
		content[i] = entry(p)
		content[i]["top_logprobs"] = top
	}
	return object{"content": content, "refusal": nil}
}
