package chat

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

// adapt returns the request in a form of which the template will drop nothing.
func (f *Format) adapt(r Request) (Request, error) {
	r.Messages = slices.Clone(r.Messages)
	toolNames := map[string]string{} // by the id of a call
	for i := range r.Messages {
		m := &r.Messages[i]
		if m.Role == "developer" { // OpenAI's newer name
			m.Role = "system"
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j := range m.ToolCalls {
			c := &m.ToolCalls[j]
			toolNames[c.ID], c.ID = c.Name, f.callID(c.ID)
		}
		if m.Role == "tool" {
			if m.Name == "" {
				m.Name = toolNames[m.ToolCallID]
			}
			m.ToolCallID = f.callID(m.ToolCallID)
		}
	}
	if !f.hasLaterSystem {
		r.Messages = gatherSystem(r.Messages)
	}
	if f.calls.Silent {
		silenceCalls(r.Messages)
	}
	if f.oneCall {
		r.Messages = separateCalls(r.Messages)
	}
	// A template that is only for requests with tools may be the only one that shows calls.
	if !f.native || len(r.Tools) == 0 && f.plain != f.withTools {
		var err error
		if r.Messages, err = spellOutTools(r.Messages, r.Tools); err != nil {
			return r, err
		}
		r.Tools = nil
	}
	if m := r.Messages; !f.hasSystem && len(m) > 1 && m[0].Role == "system" && m[1].Role == "user" {
		m[1].Content, r.Messages = m[0].Content+"\n\n"+m[1].Content, m[1:]
	}
	return r, nil
}

// paragraphs joins the texts that are not empty.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// gatherSystem makes all the system messages one, which comes first.
func gatherSystem(messages []Message) (out []Message) {
	var texts []string
	for _, m := range messages {
		if m.Role == "system" {
			texts = append(texts, m.Content)
		} else {
			out = append(out, m)
		}
	}
	if texts == nil {
		return out
	}
	return slices.Insert(out, 0, Message{Role: "system", Content: paragraphs(texts...)})
}

// silenceCalls makes the text that came with calls part of their reasoning. Before
// the user's last message, where templates show no reasoning, it keeps the text instead.
func silenceCalls(messages []Message) {
	current := true
	for i := range slices.Backward(messages) {
		switch m := &messages[i]; {
		case m.Role == "user":
			current = false
		case len(m.ToolCalls) == 0:
		case current:
			m.Reasoning, m.Content = paragraphs(m.Reasoning, m.Content), ""
		default:
			m.Reasoning = ""
		}
	}
}

// separateCalls gives each call a message of its own, and puts its result after it.
func separateCalls(messages []Message) (out []Message) {
	for len(messages) > 0 {
		m, end := messages[0], 1
		for len(m.ToolCalls) > 1 && end < len(messages) && messages[end].Role == "tool" {
			end++
		}
		results := messages[1:end]
		if messages = messages[end:]; len(m.ToolCalls) <= 1 {
			out = append(out, m)
			continue
		}
		position := map[string]int{} // of a call, by its id
		for i, c := range slices.Backward(m.ToolCalls) {
			position[c.ID] = i
		}
		slices.SortStableFunc(results, func(a, b Message) int { return position[a.ToolCallID] - position[b.ToolCallID] })
		for call := range slices.Chunk(m.ToolCalls, 1) {
			m.ToolCalls = call
			out, m = append(out, m), Message{Role: m.Role}
			if len(results) > 0 && position[results[0].ToolCallID] == position[call[0].ID] {
				out, results = append(out, results[0]), results[1:]
			}
		}
		out = append(out, results...)
	}
	return out
}

var shortID = regexp.MustCompile(fmt.Sprintf(`^[[:alnum:]]{%d}$`, toolcall.IDLength))

// callID turns an id from elsewhere into one that the template takes.
func (f *Format) callID(id string) string {
	if !f.calls.ShortIDs || shortID.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:toolcall.IDLength]
}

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
	callText = mustParse("<tool_call>\n{{ {'name': name, 'arguments': arguments} | tojson }}\n</tool_call>")
)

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
			arguments, err := argumentsOf(c)
			if err != nil {
				return nil, fmt.Errorf("message %d: %w", i, err)
			}
			text, err := callText.Render(object("name", c.Name, "arguments", arguments), time.Time{})
			if err != nil {
				return nil, err
			}
			parts = append(parts, text.String())
		}
		if m.Role == "tool" { // results make one turn, since roles may have to alternate
			for m = (Message{Role: "user"}); i < len(messages) && messages[i].Role == "tool"; i++ {
				parts = append(parts, "<tool_response>\n"+messages[i].Content+"\n</tool_response>")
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
