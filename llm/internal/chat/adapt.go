package chat

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

// adapt returns the request in a form of which the template will drop nothing,
// given the repairs that it needs.
func (f *Format) adapt(r Request, needed []repair) (_ Request, err error) {
	r.Messages = slices.Clone(r.Messages)
	// A result belongs to the latest call with its id, or else to the latest of all.
	calls, last, count := map[string]Call{}, Call{}, 0
	for i := range r.Messages {
		m := &r.Messages[i]
		if m.Role == "developer" { // OpenAI's newer name
			m.Role = "system"
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j := range m.ToolCalls {
			c := &m.ToolCalls[j]
			last = Call{ID: f.callID(c.ID), Name: c.Name}
			if f.calls.IDs == toolcall.NamedIDs {
				last.ID = toolcall.NamedID(c.Name, count)
			}
			calls[c.ID], c.ID, count = last, last.ID, count+1
		}
		if m.Role == "tool" {
			c := calls[m.ToolCallID]
			m.Name, m.ToolCallID = cmp.Or(m.Name, c.Name, last.Name), cmp.Or(c.ID, f.callID(m.ToolCallID))
		}
	}
	// A template that is only for requests with tools may be the only one that shows calls.
	if !f.native || len(r.Tools) == 0 && f.plain != f.withTools {
		if r.Messages, err = spellOutCalls(r.Messages); err != nil {
			return r, err
		}
	}
	if len(r.Tools) > 0 && !f.showsTools {
		if r.Messages, err = f.describeTools(r.Messages, r.Tools); err != nil {
			return r, err
		}
		r.Tools = nil
	}
	if f.calls.Silent {
		silenceCalls(r.Messages)
	}
	for _, repair := range needed {
		r.Messages = repair(r.Messages)
	}
	return r, nil
}

// paragraphs joins the texts that are not empty.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// silenceCalls makes the text that came with calls part of their reasoning. Before
// the last message without calls, where templates show no reasoning, it keeps the text.
func silenceCalls(messages []Message) {
	current := true
	for i := range slices.Backward(messages) {
		switch m := &messages[i]; {
		case m.Role == "tool":
		case len(m.ToolCalls) == 0:
			current = false
		case current:
			m.Reasoning, m.Content = paragraphs(m.Reasoning, m.Content), ""
		default:
			m.Reasoning = ""
		}
	}
}

// argumentsOf returns a call's arguments as a template's value. Those that are no
// JSON object, as when a reply was cut short, are shown as they were written: alone
// if the template takes a string, and otherwise as the only argument.
func argumentsOf(c Call, takesString bool) any {
	text := strings.TrimSpace(c.Arguments)
	if text == "" || text == "null" {
		return ordered.Object{}
	}
	if arguments, _ := ordered.Parse([]byte(text)); text[0] == '{' && arguments != nil {
		return arguments
	}
	if takesString {
		return text
	}
	return object("arguments", text)
}

// simplified returns the tools for a template that fails on their schemas, as some do on a list of types
// or without a description. Each parameter keeps at most a scalar type, and is described by its whole schema.
func simplified(tools []Tool) []Tool {
	member := func(v any, name string) any {
		o, _ := v.(ordered.Object)
		value, _ := o.Get(name)
		return value
	}
	tools = slices.Clone(tools)
	for i, t := range tools {
		schema, err := ordered.Parse(t.parameters())
		if err != nil {
			continue
		}
		properties, _ := member(schema, "properties").(ordered.Object)
		required, _ := member(schema, "required").([]any)
		for j, p := range properties {
			simple := object("description", ordered.Encode(p.Value))
			if kind, _ := member(p.Value, "type").(string); slices.Contains([]string{"string", "number", "integer", "boolean"}, kind) {
				simple = append(simple, object("type", kind)...)
			}
			properties[j].Value = simple
		}
		tools[i].Parameters = []byte(ordered.Encode(object("type", "object", "properties", properties, "required", required)))
	}
	return tools
}

var shortID = regexp.MustCompile(fmt.Sprintf(`^[[:alnum:]]{%d}$`, toolcall.IDLength))

// callID turns an id from elsewhere into one that the template takes.
func (f *Format) callID(id string) string {
	if f.calls.IDs != toolcall.ShortIDs || shortID.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:toolcall.IDLength]
}
