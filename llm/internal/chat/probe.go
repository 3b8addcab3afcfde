package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/toolcall"
)

// A template is a program, so what it shows is learnt by rendering small histories.
// One that it refuses renders as nothing, which shows nothing.

var probeTools = []Tool{{
	Name: toolcall.Probe.Name, Description: "purpose of the probe",
	Parameters: []byte(`{"type":"object","properties":{"a":{"type":"string","description":"a"}},"required":["a"]}`),
}}

// probeCalls learns whether the template shows tools and calls, and in which format.
func (f *Format) probeCalls() {
	if _, err := f.render(Request{Messages: []Message{{Role: "user", Content: "?"}}}); err != nil {
		f.noTools, f.takesFunctions = []any{}, strings.Contains(f.source, "datetime")
	}
	const result = "result of the probe"
	render := func(id, arguments string) string {
		c := Call{ID: id, Name: toolcall.Probe.Name, Arguments: arguments}
		prompt, _ := f.render(Request{Tools: probeTools, Messages: []Message{
			{Role: "user", Content: "?"}, {Role: "assistant", ToolCalls: []Call{c}}, {Role: "tool", Name: c.Name, ToolCallID: c.ID, Content: result},
		}})
		return prompt.String()
	}
	const id = "123456789"
	f.showsCalls = true // for these renderings
	prompt := render(id, toolcall.Probe.Arguments)
	calls := toolcall.Recognize(prompt)
	if calls == nil {
		calls = toolcall.Recognize(render(toolcall.NamedID(toolcall.Probe.Name, 0), toolcall.Probe.Arguments))
	}
	if hinted := toolcall.Hinted(f.source); calls == nil && hinted != nil {
		calls, f.showsCalls = hinted, false
	}
	showsTools := strings.Contains(prompt, probeTools[0].Description)
	if calls != nil && strings.Contains(prompt, result) && (showsTools || f.plain == f.withTools) {
		f.calls, f.native, f.showsTools = calls, true, showsTools
	}
	const cut = `{"a": "canary`
	f.takesString = true // for the next rendering
	f.takesString = strings.Contains(render(id, cut), cut)
}

// histories have a letter for each message: system, user, answer, empty answer, call,
// remark with a call, double call, and a tool's result.
var histories = strings.Fields("su s ssu uss suasu sua suct uu uaau e ueu au sct ctu uctu uc ucu urtau udtt ut t uctat")

// probeRepairs returns the repairs without which the template would lose part of a
// history. It gets no others, so that what it can show it shows as transformers does.
func (f *Format) probeRepairs(tools []Tool) []repair {
	shown := func(with []repair) int {
		return len(slices.DeleteFunc(slices.Clone(histories), func(h string) bool { return !f.shows(h, tools, with) }))
	}
	needed, most := repairs, shown(repairs)
	for i := range slices.Backward(repairs) {
		fewer := slices.Delete(slices.Clone(needed), i, i+1)
		if n := shown(fewer); n >= most {
			needed, most = fewer, n
		}
	}
	return needed
}

// shows reports whether every text of one of histories reaches the prompt.
func (f *Format) shows(history string, tools []Tool, with []repair) bool {
	var texts []string
	text := func() string {
		texts = append(texts, fmt.Sprintf("canary%d", len(texts)))
		return texts[len(texts)-1]
	}
	r := Request{Tools: tools}
	for _, tool := range tools {
		texts = append(texts, tool.Description)
	}
	for _, kind := range history {
		m := Message{Role: map[rune]string{'s': "system", 'u': "user", 't': "tool"}[kind]}
		if m.Role == "" {
			m.Role = "assistant"
		}
		if strings.ContainsRune("suart", kind) {
			m.Content = text()
		}
		for range map[rune]int{'c': 1, 'r': 1, 'd': 2}[kind] {
			m.ToolCalls = append(m.ToolCalls, Call{Name: "probe", Arguments: `{"a":"` + text() + `"}`})
		}
		r.Messages = append(r.Messages, m)
	}
	r, _ = f.adapt(r, with)
	prompt, err := f.render(r)
	return err == nil && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(prompt.String(), text) })
}
