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

type responsesTool struct {
	Type string `json:"type"`
	functionFields
	Tools []responsesTool `json:"tools"` // of a namespace
	// Format is that of a custom tool's input.
	Format struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"`
}

// A custom tool takes any text, so the model sees a function of one string.
type customArguments struct {
	Input string `json:"input"`
}

var customParameters = json.RawMessage(`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`)

// A toolbox has the tools of a response as the client knows them, by their flat names.
type toolbox map[string]declared

type declared struct {
	namespace, name string
	custom          bool
}

// hostedTools begin the types of those that OpenAI runs, or has trained its models for.
var hostedTools = []string{
	"apply_patch", "clock", "code_interpreter", "computer", "file_search", "image_generation", "local_shell",
	"mcp", "programmatic_tool_calling", "shell", "tool_search", "web_search",
}

// offerTools gives g the functions. Agents send hosted tools unasked, so those are left out and not refused.
func (r *responsesRequest) offerTools(x *service.Exchange, g *service.Generation) error {
	all := slices.Clone(r.Tools.value)
	for _, it := range r.Input {
		all = append(all, it.Tools...)
	}
	r.tools = toolbox{}
	leftOut := map[string]bool{}
	for i, t := range all {
		switch t.Type {
		case "":
			return service.Invalid(fmt.Sprintf("tools[%d].type", i), "a tool must have a type")
		case "function", "custom":
			g.Tools = append(g.Tools, r.tools.add(responsesTool{}, t))
		case "namespace":
			// Each of its tools repeats its name and its description.
			if err := x.HoldText(len(t.Tools) * (len(t.Name) + len(t.Description))); err != nil {
				return err
			}
			for _, inner := range t.Tools {
				g.Tools = append(g.Tools, r.tools.add(t, inner))
			}
		default:
			name := "other" // the log has no text of a client's
			if i := slices.IndexFunc(hostedTools, func(start string) bool { return strings.HasPrefix(t.Type, start) }); i >= 0 {
				name = hostedTools[i]
			}
			leftOut[name] = true
		}
	}
	if len(leftOut) > 0 {
		x.Logger().WarnContext(x.Context, "hosted tools were left out of the prompt", "tools", strings.Join(setNames(leftOut), ","))
	}
	choice := r.ToolChoice.value
	r.tools.qualify(&choice.namingFields)
	for i := range choice.Tools {
		r.tools.qualify(&choice.Tools[i])
	}
	return choice.apply(g)
}

func (b toolbox) add(namespace, t responsesTool) llm.Tool {
	tool := t.tool()
	tool.Name = flatName(namespace.Name, t.Name)
	tool.Description = strings.TrimSpace(namespace.Description + "\n\n" + t.Description)
	if t.Type == "custom" {
		if tool.Parameters = customParameters; t.Format.Definition != "" {
			tool.Description += fmt.Sprintf("\n\nThe input must match this %s grammar:\n%s", t.Format.Syntax, t.Format.Definition)
		}
	}
	b[tool.Name] = declared{namespace.Name, t.Name, t.Type == "custom"}
	if _, taken := b[t.Name]; !taken { // models and clients may leave the namespace out
		b[t.Name] = b[tool.Name]
	}
	return tool
}

func (b toolbox) qualify(n *namingFields) { n.Namespace = cmp.Or(n.Namespace, b[n.Name].namespace) }
