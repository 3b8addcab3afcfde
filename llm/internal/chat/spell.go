package chat

import (
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/template"
)

// Tools, calls and results are spelt in Hermes' format, which most models have met in training.
var (
	toolsText = mustParse(`You can call these functions:
<tools>
{% for tool in tools %}
{{ tool | tojson }}
{% endfor %}
</tools>
To call one, reply in this form:
<tool_call>
{"name": <function name>, "arguments": <JSON object>}
</tool_call>
Its result will come back within <tool_response></tool_response>. Use it to answer.`)
	callText = mustParse(`<tool_call>
{"name": {{ name | tojson }}, "arguments": {{ arguments if arguments is string else arguments | tojson }}}
</tool_call>`)
)

const resultOpen = "<tool_response>"

func resultText(m Message) string { return resultOpen + "\n" + m.Content + "\n</tool_response>" }

func mustParse(source string) *template.Template {
	t, err := template.Parse(source)
	if err != nil {
		panic(err)
	}
	return t
}

// spellOutTools rewrites tools, calls and results as the text of ordinary
// messages, for a template that ignores them or writes calls that we cannot read.
func spellOutTools(messages []Message, tools []Tool) (out []Message, err error) {
	for i := 0; i < len(messages); i++ {
		m := messages[i]
		var parts []string
		for _, c := range m.ToolCalls {
			text, err := callText.Render(object("name", c.Name, "arguments", argumentsOf(c, true)), time.Time{})
			if err != nil {
				return nil, err
			}
			parts = append(parts, text.String())
		}
		if m.Role == "tool" { // results make one turn, since roles may have to alternate
			for m = (Message{Role: "user"}); i < len(messages) && messages[i].Role == "tool"; i++ {
				parts = append(parts, resultText(messages[i]))
			}
			i--
		}
		if m.ToolCalls = nil; parts != nil {
			m.Content = paragraphs(m.Content, strings.Join(parts, "\n"))
		}
		out = append(out, m)
	}
	if len(tools) == 0 {
		return out, nil
	}
	values, err := toolValues(tools)
	if err != nil {
		return nil, err
	}
	text, err := toolsText.Render(object("tools", values), time.Time{})
	if out[0].Role != "system" {
		out = slices.Insert(out, 0, Message{Role: "system"})
	}
	out[0].Content = paragraphs(out[0].Content, text.String())
	return out, err
}
