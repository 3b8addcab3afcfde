package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"image"
	"slices"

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

	Image  imageURL `json:"image_url"`
	FileID string   `json:"file_id"`
}

// An imageURL may be written as its URL. Its detail is only a hint, and the model's own stands.
type imageURL struct {
	URL string `json:"url"`
}

func (u *imageURL) UnmarshalJSON(data []byte) error {
	type fields imageURL
	return service.ObjectOrString(data, (*fields)(u), &u.URL)
}

func (p part) image(param string) (image.Image, error) {
	if p.FileID != "" {
		return nil, service.Invalid(param, "file_id is not supported; send the image as a data: URL")
	}
	return service.ImageOfURL(param, p.Image.URL)
}

func (p *part) UnmarshalJSON(data []byte) error {
	type fields part
	return service.ObjectOrString(data, (*fields)(p), &p.Text)
}

var textTypes = []string{"", "text", "refusal", "input_text", "output_text", "reasoning_text", "summary_text"}

func (p part) text(param string) (string, error) {
	if !slices.Contains(textTypes, p.Type) {
		return "", service.Invalid(param, "content of the type %.40q is not supported, only text and images", p.Type)
	}
	text := cmp.Or(p.Text, p.Refusal)
	if text == nil {
		return "", service.Invalid(param, "%s has no text", param)
	}
	return *text, nil
}

// fill gives a message the parts of the content that its role wrote. Only an assistant or a tool may have none.
func fill(m *llm.Message, c content, param string) error {
	if len(c) == 0 && slices.Contains([]llm.Role{"user", "system", "developer"}, m.Role) {
		return service.Invalid(param, "%s is missing", param)
	}
	parts := service.Content{Separator: "\n"}
	for i, p := range c {
		if p.Type == "image_url" || p.Type == "input_image" {
			image, err := p.image(fmt.Sprintf("%s[%d]", param, i))
			if err != nil {
				return err
			}
			parts.AddImage(image)
		} else if text, err := p.text(param); err != nil {
			return err
		} else {
			parts.AddText(text)
		}
	}
	parts.Fill(m)
	return nil
}

func (m *message) convert(param string) (out llm.Message, err error) {
	if m.Audio != nil || m.FunctionCall != nil {
		return out, service.Invalid(param, "audio and function_call are not supported")
	}
	out = llm.Message{Role: llm.Role(m.Role), Name: m.Name, Reasoning: cmp.Or(m.ReasoningContent, m.Reasoning), ToolCallID: m.ToolCallID}
	err = fill(&out, m.Content, param+".content")
	out.Content = cmp.Or(out.Content, m.Refusal)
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
