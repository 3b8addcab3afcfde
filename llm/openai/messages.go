package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

type message struct {
	Role             string                 `json:"role"`
	Content          content                `json:"content"`
	Name             string                 `json:"name"`
	Reasoning        string                 `json:"reasoning"`
	ReasoningContent string                 `json:"reasoning_content"`
	ToolCallID       string                 `json:"tool_call_id"`
	ToolCalls        service.List[toolCall] `json:"tool_calls"`
	Refusal          string                 `json:"refusal"`

	Audio        service.Raw `json:"audio"`
	FunctionCall service.Raw `json:"function_call"`
}

type toolCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string         `json:"name"`
		Arguments service.Quoted `json:"arguments"`
	} `json:"function"`
}

type content = service.List[part]

// A part of a message's content may be written as its text.
type part struct {
	Type    string  `json:"type"`
	Text    *string `json:"text"`
	Refusal *string `json:"refusal"`
}

func (p *part) UnmarshalJSON(data []byte) error {
	type fields part
	return service.ObjectOrString(data, (*fields)(p), &p.Text)
}

var textTypes = []string{"", "text", "refusal", "input_text", "output_text", "reasoning_text", "summary_text"}

func (p part) text(param string) (string, error) {
	if !slices.Contains(textTypes, p.Type) {
		return "", service.Invalid(param, "content of the type %.40q is not supported, only text", p.Type)
	}
	text := cmp.Or(p.Text, p.Refusal)
	if text == nil {
		return "", service.Invalid(param, "%s has no text", param)
	}
	return *text, nil
}

// textOf joins the parts of the content that a role wrote. Only an assistant or a tool may have none.
func textOf(c content, role, param string) (_ string, err error) {
	if len(c) == 0 && slices.Contains([]string{"user", "system", "developer"}, role) {
		return "", service.Invalid(param, "%s is missing", param)
	}
	texts := make([]string, len(c))
	for i, p := range c {
		if texts[i], err = p.text(param); err != nil {
			return "", err
		}
	}
	return strings.Join(texts, "\n"), nil
}

func (m *message) convert(param string) (out llm.Message, err error) {
	if m.Audio != nil || m.FunctionCall != nil {
		return out, service.Invalid(param, "audio and function_call are not supported")
	}
	text, err := textOf(m.Content, m.Role, param+".content")
	out = llm.Message{
		Role: llm.Role(m.Role), Content: cmp.Or(text, m.Refusal), Name: m.Name,
		Reasoning: cmp.Or(m.ReasoningContent, m.Reasoning), ToolCallID: m.ToolCallID,
	}
	for i, c := range m.ToolCalls {
		if c.Function.Name == "" {
			return out, service.Invalid(fmt.Sprintf("%s.tool_calls[%d]", param, i), "a call must name a function")
		}
		out.ToolCalls = append(out.ToolCalls, llm.ToolCall{ID: c.ID, Name: c.Function.Name, Arguments: json.RawMessage(c.Function.Arguments)})
	}
	return out, err
}

// withVerbosity asks for a length of answer in the system message, since no template has a variable for it.
func withVerbosity(messages []llm.Message, param, verbosity string) ([]llm.Message, error) {
	wish, ok := map[string]string{"": "", "medium": "", "low": "Keep your answers brief.", "high": "Answer in full detail."}[verbosity]
	switch {
	case !ok:
		return nil, service.Invalid(param, "%s must be low, medium or high", param)
	case wish == "" || len(messages) == 0:
	case messages[0].Role == llm.RoleSystem || messages[0].Role == "developer":
		messages[0].Content += "\n\n" + wish
	default:
		messages = slices.Insert(messages, 0, llm.Message{Role: llm.RoleSystem, Content: wish})
	}
	return messages, nil
}
