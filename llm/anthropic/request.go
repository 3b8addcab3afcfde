package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

var unsupported = service.Unsupported{"container": nil, "mcp_servers": nil, "compaction": nil, "thread": nil, "resumption": nil}

type request struct {
	System    content   `json:"system"`
	Messages  []message `json:"messages"`
	MaxTokens *int      `json:"max_tokens"`
	Stop      []string  `json:"stop_sequences"`
	Stream    bool      `json:"stream"`

	Temperature *float32 `json:"temperature"`
	TopP        *float32 `json:"top_p"`
	TopK        *int     `json:"top_k"`

	Tools      []tool `json:"tools"`
	ToolChoice struct {
		Type    string `json:"type"`
		Name    string `json:"name"`
		OneCall bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`

	Thinking struct {
		Type    string `json:"type"`
		Budget  int    `json:"budget_tokens"`
		Display string `json:"display"`
	} `json:"thinking"`
	OutputConfig      outputConfig `json:"output_config"`
	OutputFormat      *format      `json:"output_format"` // the older place
	ContextManagement struct {
		Edits []struct {
			Type string      `json:"type"`
			Keep service.Raw `json:"keep"`
		} `json:"edits"`
	} `json:"context_management"`
	Variables map[string]service.Raw `json:"chat_template_kwargs"`
}

type outputConfig struct {
	Effort     string      `json:"effort"`
	Format     *format     `json:"format"`
	TaskBudget service.Raw `json:"task_budget"`
}

type format struct {
	Type   string      `json:"type"`
	Schema service.Raw `json:"schema"`
}

type tool struct {
	Type        string      `json:"type"`
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Schema      service.Raw `json:"input_schema"`
	Examples    service.Raw `json:"input_examples"`
	Strict      bool        `json:"strict"`
	Deferred    bool        `json:"defer_loading"`
}

func (r *request) read(x *service.Exchange) (*service.Generation, error) {
	if err := x.Read(r, unsupported); err != nil {
		return nil, err
	}
	h, err := r.history()
	if err != nil {
		return nil, err
	}
	g := &service.Generation{
		Prompts: []llm.Prompt{{Messages: h.messages}}, Choices: 1, Stream: r.Stream, Keeps: true,
		Sampling: llm.Sampling{Temperature: r.Temperature, TopP: r.TopP, TopK: r.TopK},
	}
	g.Stop, g.Continue = r.Stop, h.endsInAnswer()
	if f := cmp.Or(r.OutputConfig.Format, r.OutputFormat); f != nil {
		if g.Schema = json.RawMessage(f.Schema); f.Type != "json_schema" || f.Schema == nil {
			return nil, service.Invalid("output_config.format", "the format must be json_schema, and have a schema")
		}
	}
	if r.OutputConfig.TaskBudget != nil {
		return nil, service.Invalid("output_config.task_budget", "it is not supported")
	}
	for _, edit := range r.ContextManagement.Edits {
		// Claude Code sends the edit that clears nothing.
		if !strings.HasPrefix(edit.Type, "clear_thinking") || !strings.Contains(string(edit.Keep), `"all"`) {
			return nil, service.Invalid("context_management", "the edit %.40q is not supported", edit.Type)
		}
	}
	if err := cmp.Or(r.offerTools(g, h), r.think(g, cmp.Or(h.effort, r.OutputConfig.Effort))); err != nil {
		return nil, err
	}
	for name, value := range r.Variables {
		g.SetVariable(name, value)
	}
	return g, nil
}

// think tells the template whether to reason, and how much. A budget is a target, so it becomes an effort.
func (r *request) think(g *service.Generation, effort string) error {
	t := r.Thinking
	if !slices.Contains([]string{"", "disabled", "enabled", "adaptive"}, t.Type) {
		return service.Invalid("thinking.type", "it must be enabled, adaptive or disabled")
	}
	switch {
	case effort != "" || t.Budget <= 0:
	case t.Budget < 4096:
		effort = "low"
	case t.Budget < 16384:
		effort = "medium"
	default:
		effort = "high"
	}
	err := g.SetEffort("output_config.effort", effort)
	g.SetVariable("enable_thinking", t.Type == "enabled" || t.Type == "adaptive")
	return err
}

func (r *request) offerTools(g *service.Generation, h *history) error {
	for i, t := range slices.Concat(r.Tools, h.defined) {
		if t.Type != "" && t.Type != "custom" {
			return service.Invalid(fmt.Sprintf("tools[%d].type", i), "a tool of the type %.40q is not supported, only one with an input_schema", t.Type)
		}
		offered, changed := h.offered[t.Name]
		if t.Examples != nil {
			t.Description += "\n\nExamples of its input: " + string(t.Examples)
		}
		if offered || !changed && !t.Deferred || t.Name == r.ToolChoice.Name {
			g.Tools = append(g.Tools, llm.Tool{Name: t.Name, Description: t.Description, Parameters: json.RawMessage(t.Schema), Strict: t.Strict})
		}
	}
	g.OneCall = r.ToolChoice.OneCall
	switch choice := r.ToolChoice; {
	case choice.Type == "" || choice.Type == "auto":
	case choice.Type == "none":
		g.Tools = nil
	case choice.Type == "any":
		g.RequireTool = true
	case choice.Type == "tool" && choice.Name != "":
		g.ForceTool = choice.Name
	default:
		return service.Invalid("tool_choice", "it must be auto, any, none, or a tool by name")
	}
	return nil
}
