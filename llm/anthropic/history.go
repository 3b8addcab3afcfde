package anthropic

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

type message struct {
	Role    llm.Role `json:"role"`
	Content content  `json:"content"`

	// These are a system message's.
	OutputConfig outputConfig `json:"output_config"`
	ClearAt      string       `json:"clear_at"`
}

type content = service.List[block]

// A block may be written as its text.
type block struct {
	Type string  `json:"type"`
	Text *string `json:"text"`

	Source struct {
		Type string `json:"type"`
		Data string `json:"data"`
		URL  string `json:"url"`
	} `json:"source"`

	Thinking  string `json:"thinking"`
	Signature string `json:"signature"`

	ID    string      `json:"id"`
	Name  string      `json:"name"`
	Input service.Raw `json:"input"`

	CallID  string `json:"tool_use_id"`
	IsError bool   `json:"is_error"`
	// Result is left as it is, since decoding blocks within blocks would read the innermost once for each level.
	Result   service.Raw `json:"content"`
	ToolName string      `json:"tool_name"`

	Tool struct {
		Name       string `json:"name"`
		Definition *tool  `json:"definition"`
	} `json:"tool"`
}

func (b *block) UnmarshalJSON(data []byte) error {
	type fields block
	if data[0] != '{' {
		b.Type = "text"
	}
	return service.ObjectOrString(data, (*fields)(b), &b.Text)
}

func (b *block) addImage(to *service.Content, param string) (err error) {
	var m image.Image
	switch param += ".source"; b.Source.Type {
	case "base64":
		m, err = service.ImageOfBase64(param, b.Source.Data)
	case "url":
		m, err = service.ImageOfURL(param, b.Source.URL)
	default:
		err = service.Invalid(param, `the source of an "image" must be base64 or a data: URL`)
	}
	to.AddImage(m)
	return err
}

// A history is a request's messages, and what they say of its other fields.
type history struct {
	messages []llm.Message
	effort   string
	offered  map[string]bool // the tools that were added or removed, by name
	defined  []tool
}

// stamp begins Claude Code's system prompt. It is for Anthropic's billing, and changes
// from one request to the next, so that with it no prefix would be reused.
var stamp = regexp.MustCompile(`^x-anthropic-billing-header:(?: *\w+=[^;\s]*;)*\s*`)

func (r *request) history() (*history, error) {
	h := &history{messages: []llm.Message{}, offered: map[string]bool{}}
	if len(r.Messages) == 0 {
		return nil, service.Invalid("messages", "a chat needs a message")
	}
	if err := h.add(llm.RoleSystem, r.System, "system"); err != nil {
		return nil, err
	}
	lastUser := -1
	for i, m := range r.Messages {
		if m.Role == llm.RoleUser {
			lastUser = i
		}
	}
	for i, m := range r.Messages {
		param := fmt.Sprintf("messages[%d]", i)
		h.effort = cmp.Or(m.OutputConfig.Effort, h.effort)
		switch {
		case !slices.Contains([]llm.Role{llm.RoleUser, llm.RoleAssistant, llm.RoleSystem}, m.Role):
			return nil, service.Invalid(param+".role", "it must be user, assistant or system")
		case m.Role == llm.RoleUser && len(m.Content) == 0:
			return nil, service.Invalid(param+".content", "it is missing")
		case m.ClearAt == "next_user_message" && i < lastUser:
			continue
		}
		if err := h.add(m.Role, m.Content, param+".content"); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// add appends a message, after one for each result that it has.
func (h *history) add(role llm.Role, blocks content, param string) error {
	m := llm.Message{Role: role}
	parts := service.Content{Separator: "\n\n"}
	var thoughts []string
	for i, b := range blocks {
		param, assistant := fmt.Sprintf("%s[%d]", param, i), role == llm.RoleAssistant
		switch {
		case b.Type == "text" && b.Text == nil:
			return service.Invalid(param, "it has no text")
		case b.Type == "text" && role == llm.RoleSystem:
			if text := stamp.ReplaceAllString(*b.Text, ""); text != "" {
				parts.AddText(text)
			}
		case b.Type == "text":
			parts.AddText(*b.Text)
		case b.Type == "image":
			if err := b.addImage(&parts, param); err != nil {
				return err
			}
		case assistant && b.Type == "thinking":
			thoughts = append(thoughts, cmp.Or(b.Thinking, unseal(b.Signature)))
		case assistant && b.Type == "redacted_thinking": // only the model that wrote it can read it
		case assistant && b.Type == "tool_use" && b.Name != "":
			m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: b.ID, Name: b.Name, Arguments: json.RawMessage(b.Input)})
		case role == llm.RoleUser && b.Type == "tool_result":
			if err := h.addResult(b, param+".content"); err != nil {
				return err
			}
		case b.Type == "tool_addition" && b.Tool.Definition != nil:
			h.defined, h.offered[b.Tool.Definition.Name] = append(h.defined, *b.Tool.Definition), true
		case (b.Type == "tool_addition" || b.Type == "tool_removal") && b.Tool.Name != "":
			h.offered[b.Tool.Name] = b.Type == "tool_addition"
		default:
			return service.Invalid(param, "a block of the type %.40q is not supported here", b.Type)
		}
	}
	parts.Fill(&m)
	if m.Reasoning = strings.Join(thoughts, "\n\n"); !parts.Empty() || role == llm.RoleAssistant {
		h.messages = append(h.messages, m)
	}
	return nil
}

func (h *history) addResult(result block, param string) error {
	var blocks content
	if result.Result != nil && json.Unmarshal(result.Result, &blocks) != nil {
		return service.Invalid(param, "it must be a string or a list of blocks")
	}
	parts := service.Content{Separator: "\n\n"}
	if result.IsError {
		parts.Lead("Error: ")
	}
	for i, b := range blocks {
		switch param := fmt.Sprintf("%s[%d]", param, i); {
		case b.Type == "text" && b.Text != nil:
			parts.AddText(*b.Text)
		case b.Type == "image":
			if err := b.addImage(&parts, param); err != nil {
				return err
			}
		case b.Type == "tool_reference":
			parts.AddText("The tool " + b.ToolName + " can be called now.")
			h.offered[b.ToolName] = true
		default:
			return service.Invalid(param, "a block of the type %.40q is not supported here, or has no text", b.Type)
		}
	}
	m := llm.Message{Role: llm.RoleTool, ToolCallID: result.CallID}
	parts.Fill(&m)
	h.messages = append(h.messages, m)
	return nil
}

// endsInAnswer reports whether the last message is the start of the reply.
func (h *history) endsInAnswer() bool {
	if len(h.messages) == 0 {
		return false
	}
	last := h.messages[len(h.messages)-1]
	return last.Role == llm.RoleAssistant && last.ToolCalls == nil
}

// A client returns a signature without reading it, so it can carry reasoning that is not to be displayed.
const sealPrefix = "heddle."

func seal(reasoning string) string {
	return sealPrefix + base64.StdEncoding.EncodeToString([]byte(reasoning))
}

func unseal(signature string) string {
	encoded, ours := strings.CutPrefix(signature, sealPrefix)
	reasoning, err := base64.StdEncoding.DecodeString(encoded)
	if !ours || err != nil {
		return ""
	}
	return strings.ToValidUTF8(string(reasoning), "\uFFFD")
}
