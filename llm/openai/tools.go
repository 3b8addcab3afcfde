package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

type functionFields struct {
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Parameters  service.Raw `json:"parameters"`
	Strict      bool        `json:"strict"`
}

func (f functionFields) tool() llm.Tool {
	return llm.Tool{Name: f.Name, Description: f.Description, Parameters: json.RawMessage(f.Parameters), Strict: f.Strict}
}

type chatTool struct {
	Type     string         `json:"type"`
	Function functionFields `json:"function"`
}

func chatTools(offered []chatTool) (tools []llm.Tool, err error) {
	for i, t := range offered {
		if t.Type != "function" {
			return nil, service.Invalid(fmt.Sprintf("tools[%d].type", i), "a tool's type must be function")
		}
		tools = append(tools, t.Function.tool())
	}
	return tools, nil
}

// A toolChoice may be written as its type. Chat completions nest what responses have at the top.
type toolChoice struct {
	Type string `json:"type"`
	namingFields
	allowingFields
	Allowed allowingFields `json:"allowed_tools"`
}

type namingFields struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Function  struct {
		Name string `json:"name"`
	} `json:"function"`
}

func (n namingFields) name() string { return flatName(n.Namespace, cmp.Or(n.Function.Name, n.Name)) }

// flatName returns the name under which the model sees a tool.
func flatName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "__" + name
}

type allowingFields struct {
	Mode  string         `json:"mode"`
	Tools []namingFields `json:"tools"`
}

func (c *toolChoice) UnmarshalJSON(data []byte) error {
	type fields toolChoice
	return service.ObjectOrString(data, (*fields)(c), &c.Type)
}

// apply puts the choice in g, which has all the tools.
func (c *toolChoice) apply(g *service.Generation) error {
	switch {
	case cmp.Or(c.Type, c.name(), "auto") == "auto":
	case c.Type == "none":
		g.Tools = nil
	case c.Type == "required":
		g.RequireTool = true
	case (c.Type == "function" || c.Type == "custom") && c.name() != "":
		g.ForceTool = c.name()
	case c.Type == "allowed_tools":
		return allow(g, cmp.Or(c.Allowed.Mode, c.Mode), slices.Concat(c.Allowed.Tools, c.Tools))
	default:
		return service.Invalid("tool_choice", "tool_choice must be auto, none, required, a function by name or allowed_tools")
	}
	return nil
}

// allow keeps only the tools that are listed. One without a name is hosted, and is not among them.
func allow(g *service.Generation, mode string, listed []namingFields) error {
	if g.RequireTool = mode == "required"; !g.RequireTool && mode != "auto" {
		return service.Invalid("tool_choice.allowed_tools.mode", "the mode must be auto or required")
	}
	allowed := map[string]bool{"": false} // has every tool
	for _, t := range g.Tools {
		allowed[t.Name] = false
	}
	for _, t := range listed {
		if _, ok := allowed[t.name()]; !ok {
			return service.Invalid("tool_choice.allowed_tools.tools", "the function %.80q is not among the tools", t.name())
		}
		allowed[t.name()] = true
	}
	g.Tools = slices.DeleteFunc(g.Tools, func(t llm.Tool) bool { return !allowed[t.Name] })
	return nil
}
