package chat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// object returns an object with the given names and values.
func object(pairs ...any) (o ordered.Object) {
	for pair := range slices.Chunk(pairs, 2) {
		o = append(o, ordered.Member{Name: pair[0].(string), Value: pair[1]})
	}
	return o
}

// render runs the template, with variables in the form that transformers gives them.
func (f *Format) render(r Request) (none template.Text, err error) {
	var variables ordered.Object
	if len(r.Vars) > 0 {
		data, err := json.Marshal(r.Vars)
		if err != nil {
			return none, fmt.Errorf("the template's variables: %w", err)
		}
		v, err := ordered.Parse(data)
		if err != nil {
			return none, fmt.Errorf("the template's variables: %w", err)
		}
		variables = v.(ordered.Object)
	}
	messages := make([]any, len(r.Messages))
	for i, m := range r.Messages {
		if messages[i], err = m.value(); err != nil {
			return none, fmt.Errorf("message %d: %w", i, err)
		}
	}
	t, tools := f.plain, any(nil)
	if len(r.Tools) > 0 {
		t = f.withTools
		if tools, err = toolValues(r.Tools); err != nil {
			return none, err
		}
	}
	tok := f.tokenizer
	return t.Render(append(variables, object(
		"messages", messages, "tools", tools, "add_generation_prompt", true,
		"bos_token", template.Trust(tok.Spelling(tok.BOS())), "eos_token", template.Trust(tok.Spelling(tok.EOS())),
	)...), f.now())
}

func (m Message) value() (any, error) {
	v := object("role", template.Trust(m.Role), "content", m.Content)
	for _, field := range object("reasoning_content", m.Reasoning, "thinking", m.Reasoning, "name", m.Name, "tool_call_id", m.ToolCallID) {
		if field.Value != "" {
			v = append(v, field)
		}
	}
	var calls []any
	for _, c := range m.ToolCalls {
		arguments, err := argumentsOf(c)
		if err != nil {
			return nil, err
		}
		calls = append(calls, object("id", c.ID, "type", "function", "function", object("name", c.Name, "arguments", arguments)))
	}
	if calls != nil {
		v = append(v, object("tool_calls", calls)...)
	}
	return v, nil
}

func argumentsOf(c Call) (any, error) {
	arguments, err := ordered.Parse([]byte(cmp.Or(c.Arguments, "{}")))
	if err != nil {
		return nil, fmt.Errorf("the arguments of the call of %.80s: %w", c.Name, err)
	}
	return arguments, nil
}

func toolValues(tools []Tool) (values []any, err error) {
	for _, t := range tools {
		parameters, err := ordered.Parse(t.parameters())
		if err != nil {
			return nil, fmt.Errorf("the parameters of the tool %.80s: %w", t.Name, err)
		}
		function := object("name", t.Name, "description", t.Description, "parameters", parameters)
		values = append(values, object("type", "function", "function", function))
	}
	return values, nil
}

// encode tokenizes a prompt, with one BOS if the model wants it. A token that
// gives a conversation its structure counts only where the template spelt it.
func (f *Format) encode(prompt template.Text) []int32 {
	tok := f.tokenizer
	ids := tok.Encode(nil, prompt.String(), tokenizer.Options{Allow: func(id int32, start, end int) bool {
		return !f.structural(id) || prompt.Trusted(start, end)
	}})
	if tok.AddsBOS() && (len(ids) == 0 || ids[0] != tok.BOS()) {
		ids = slices.Insert(ids, 0, tok.BOS())
	}
	return ids
}

// structural reports whether a special token is more than text. Files mark some
// that are, such as <tool_response>, as user-defined, along with some that are
// not, such as <table> and runs of spaces.
func (f *Format) structural(id int32) bool {
	spelling := f.tokenizer.Spelling(id)
	if f.tokenizer.IsControl(id) || strings.HasPrefix(spelling, "<|") {
		return true
	}
	if len(spelling) < 3 || spelling[0] != '<' && spelling[0] != '[' {
		return false
	}
	known, ok := f.inSource.Load(id)
	if !ok {
		known = strings.Contains(f.source, spelling)
		f.inSource.Store(id, known)
	}
	return known.(bool)
}
