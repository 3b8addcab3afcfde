package openai

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/heddle/heddle/llm"
)

type tool struct {
	Type     string `json:"type"`
	Function struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		Parameters  raw    `json:"parameters"`
		Strict      bool   `json:"strict"`
	} `json:"function"`
}

type toolCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// A toolChoice may be written as its type.
type toolChoice struct {
	Type     string `json:"type"`
	Function struct {
		Name string `json:"name"`
	} `json:"function"`
	Allowed struct {
		Mode  string          `json:"mode"`
		Tools oneOrMore[tool] `json:"tools"`
	} `json:"allowed_tools"`
}

func (c *toolChoice) UnmarshalJSON(data []byte) error {
	type fields toolChoice
	if data[0] == '{' {
		return json.Unmarshal(data, (*fields)(c))
	}
	return json.Unmarshal(data, &c.Type)
}

// offerTools puts the request's tools, and its choice among them, in o.
func (r *chatRequest) offerTools(o *llm.GenerateOptions) error {
	for i, t := range r.Tools {
		if t.Type != "function" {
			return invalid(fmt.Sprintf("tools[%d].type", i), "a tool's type must be function")
		}
		f := t.Function
		o.Tools = append(o.Tools, llm.Tool{Name: f.Name, Description: f.Description, Parameters: json.RawMessage(f.Parameters), Strict: f.Strict})
	}
	switch choice := r.ToolChoice; {
	case choice.Type == "" || choice.Type == "auto":
	case choice.Type == "none":
		o.Tools = nil
	case choice.Type == "required":
		o.RequireTool = true
	case choice.Type == "function" && choice.Function.Name != "":
		o.ForceTool = choice.Function.Name
	case choice.Type == "allowed_tools":
		return choice.allow(o)
	default:
		return invalid("tool_choice", "tool_choice must be auto, none, required, a function by name or allowed_tools")
	}
	return nil
}

// allow keeps only the tools that c lists.
func (c *toolChoice) allow(o *llm.GenerateOptions) error {
	if o.RequireTool = c.Allowed.Mode == "required"; !o.RequireTool && c.Allowed.Mode != "auto" {
		return invalid("tool_choice.allowed_tools.mode", "the mode must be auto or required")
	}
	allowed := map[string]bool{} // has every tool
	for _, t := range o.Tools {
		allowed[t.Name] = false
	}
	for _, t := range c.Allowed.Tools {
		if _, ok := allowed[t.Function.Name]; !ok {
			return invalid("tool_choice.allowed_tools.tools", "the function %.80q is not among the tools", t.Function.Name)
		}
		allowed[t.Function.Name] = true
	}
	o.Tools = slices.DeleteFunc(o.Tools, func(t llm.Tool) bool { return !allowed[t.Name] })
	return nil
}

func untilFirstCall(s stream) stream {
	return func(yield func(llm.Piece, error) bool) {
		for p, err := range s {
			if len(p.ToolCalls) > 0 {
				p.ToolCalls, p.Finish = p.ToolCalls[:1], llm.FinishToolCalls
			}
			if !yield(p, err) || p.Finish != "" {
				return
			}
		}
	}
}
