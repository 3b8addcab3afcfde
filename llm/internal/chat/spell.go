package chat

import (
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

var (
	toolsText = mustParse(`You can call these functions:
<tools>
{% for tool in tools %}
{{ tool | tojson }}
{% endfor %}
</tools>
To call one, reply in this form:
{{ example }}
Its result will come back{{ '' if native else ' within <tool_response></tool_response>' }}. Use it to answer.`)
	jsonArguments   = mustParse(`{{ arguments if arguments is string else arguments | tojson }}`)
	pythonArguments = mustParse(`({% for name, v in arguments.items() %}{{ name }}={{ v | tojson if v is iterable else v }}{{ ', ' if not loop.last }}{% endfor %})`)
	functionsJSON   = mustParse(`{{ tools | map(attribute='function') | list | tojson(indent=2) }}`)
	joined          = mustParse(`{{ pieces | join }}`)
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

// writeCalls returns text, followed by calls in a format. Only what the format itself writes is trusted.
func writeCalls(format *toolcall.Format, text string, calls []Call) (none template.Text, err error) {
	calls = slices.Clone(calls)
	for i, c := range calls {
		t := jsonArguments
		if format.Notation == grammar.Python {
			t = pythonArguments
		}
		arguments, err := t.Render(object("arguments", argumentsOf(c, t == jsonArguments)), time.Time{})
		if err != nil {
			return none, err
		}
		calls[i].Arguments = arguments.String()
	}
	pieces := []any{text}
	format.Write(calls, func(piece string, own bool) {
		if pieces = append(pieces, piece); own {
			pieces[len(pieces)-1] = template.Trust(piece)
		}
	})
	return joined.Render(object("pieces", pieces), time.Time{})
}

// spellOutCalls rewrites calls and results as the text of ordinary messages, in
// Hermes' format, for a template that ignores them or writes calls that we cannot read.
func spellOutCalls(messages []Message) (out []Message, err error) {
	for i := 0; i < len(messages); i++ {
		m := messages[i]
		if len(m.ToolCalls) > 0 {
			calls, err := writeCalls(toolcall.Hermes, "", m.ToolCalls)
			if err != nil {
				return nil, err
			}
			m.Content, m.ToolCalls = paragraphs(m.Content, calls.String()), nil
		}
		if m.Role == "tool" { // results make one turn, since roles may have to alternate
			var results []string
			for ; i < len(messages) && messages[i].Role == "tool"; i++ {
				results = append(results, resultText(messages[i]))
			}
			m, i = Message{Role: "user", Content: strings.Join(results, "\n")}, i-1
		}
		out = append(out, m)
	}
	return out, nil
}

// describeTools adds the tools to the system message, with the form of a call.
func (f *Format) describeTools(messages []Message, tools []Tool) ([]Message, error) {
	values, err := toolValues(tools)
	if err != nil {
		return nil, err
	}
	var example strings.Builder
	f.calls.Write([]Call{{ID: "0", Name: "<function name>", Arguments: "<JSON object>"}}, func(piece string, _ bool) { example.WriteString(piece) })
	text, err := toolsText.Render(object("tools", values, "example", example.String(), "native", f.native), time.Time{})
	if messages[0].Role != "system" {
		messages = slices.Insert(messages, 0, Message{Role: "system"})
	}
	messages[0].Content = paragraphs(messages[0].Content, text.String())
	return messages, err
}

// functionsText returns the tools as a list in JSON.
func functionsText(tools []Tool) (string, error) {
	values, err := toolValues(tools)
	if err != nil {
		return "", err
	}
	text, err := functionsJSON.Render(object("tools", values), time.Time{})
	return text.String(), err
}
