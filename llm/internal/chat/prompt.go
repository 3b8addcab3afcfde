package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm/internal/ordered"
	"github.com/heddle/heddle/llm/internal/projector"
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

// Render returns the text of a request's prompt.
func (f *Format) Render(r Request) (template.Text, error) {
	prompt, _, err := f.renderImages(r)
	return prompt, err
}

// renderImages also returns the prompt's images.
func (f *Format) renderImages(r Request) (prompt template.Text, images []*projector.Image, err error) {
	if err = cmp.Or(f.err, r.check(f.calls.Reserved)); err == nil {
		r.Messages, images, err = f.markImages(r.Messages)
	}
	if err == nil {
		prompt, err = f.renderText(r)
	}
	if err != nil {
		return prompt, nil, err
	}
	return f.showImages(prompt, images)
}

const effortName = "reasoning_effort"

// nearestEfforts are for a template that refuses some of the efforts that clients ask for, as Qwen4's does.
var nearestEfforts = map[string]string{"minimal": "low", "high": "xhigh", "max": "xhigh"}

func (f *Format) renderText(r Request) (none template.Text, err error) {
	// A template closes each message, so one that is to go on is cut at a mark after its text.
	const mark = "END_OF_THE_TEXT_TO_CONTINUE"
	if r.Continue {
		r.Messages = slices.Clone(r.Messages)
		if last := &r.Messages[len(r.Messages)-1]; r.continuesReasoning() {
			last.Reasoning += mark
		} else {
			last.Content += mark
		}
	}
	if r, err = f.adapt(r, f.repairs[len(r.Tools) > 0]()); err != nil {
		return none, err
	}
	prompt, err := f.render(r)
	if effort, _ := r.Vars[effortName].(string); err != nil && nearestEfforts[effort] != "" {
		r.Vars = maps.Clone(r.Vars)
		r.Vars[effortName] = nearestEfforts[effort]
		if second, again := f.render(r); again == nil {
			prompt, err = second, nil
		}
	}
	if err != nil && len(r.Tools) > 0 {
		r.Tools = simplified(r.Tools)
		if second, again := f.render(r); again == nil {
			prompt, err = second, nil
		}
	}
	if err != nil || !r.Continue {
		return prompt, err
	}
	prompt, found := prompt.Before(mark)
	if !found {
		return none, errors.New("the last message cannot be continued, since the chat template does not show it")
	}
	return prompt, nil
}

// Tokens returns the tokens of a request's prompt.
func (f *Format) Tokens(ctx context.Context, r Request) ([]int32, error) {
	prompt, images, err := f.renderImages(r)
	if err != nil {
		return nil, err
	}
	return f.encode(ctx, prompt, images, r.Room)
}

// render runs the template, with variables in the form that transformers gives them.
func (f *Format) render(r Request) (none template.Text, err error) {
	variables := object("add_generation_prompt", !r.Continue)
	if f.takesFunctions {
		functions, err := functionsText(r.Tools)
		if err != nil {
			return none, err
		}
		variables = append(variables, object("functions", functions, "datetime", f.now().Format("Jan 2 2006"))...)
	}
	if len(r.Vars) > 0 {
		data, err := json.Marshal(r.Vars)
		if err != nil {
			return none, fmt.Errorf("the template's variables: %w", err)
		}
		v, err := ordered.Parse(data)
		if err != nil {
			return none, fmt.Errorf("the template's variables: %w", err)
		}
		variables = append(variables, v.(ordered.Object)...)
	}
	messages := make([]any, len(r.Messages))
	for i, m := range r.Messages {
		if messages[i], err = f.messageValue(m); err != nil {
			return none, err
		}
	}
	t, tools := f.plain, f.noTools
	if len(r.Tools) > 0 {
		t = f.withTools
		if tools, err = toolValues(r.Tools); err != nil {
			return none, err
		}
	}
	tok := f.tokenizer
	return t.Render(append(variables, object(
		"messages", messages, "tools", tools,
		"bos_token", template.Trust(tok.Spelling(tok.BOS())), "eos_token", template.Trust(tok.Spelling(tok.EOS())),
	)...), f.now())
}

func (f *Format) messageValue(m Message) (_ any, err error) {
	content := f.contentValue(m)
	if len(m.ToolCalls) > 0 && !f.showsCalls {
		if content, err = writeCalls(f.calls, m.Content, m.ToolCalls); err != nil {
			return nil, err
		}
		if f.onlyParts {
			content = []any{object("type", "text", "text", content)}
		}
		m.ToolCalls = nil
	}
	v := object("role", template.Trust(m.Role), "content", content)
	for _, field := range object("reasoning_content", m.Reasoning, "thinking", m.Reasoning, "reasoning", m.Reasoning, "name", m.Name, "tool_call_id", m.ToolCallID) {
		if field.Value != "" {
			v = append(v, field)
		}
	}
	var calls []any
	for _, c := range m.ToolCalls {
		calls = append(calls, object("id", c.ID, "type", "function", "function", object("name", c.Name, "arguments", argumentsOf(c, f.takesString))))
	}
	if calls != nil {
		v = append(v, object("tool_calls", calls)...)
	}
	return v, nil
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
func (f *Format) encode(ctx context.Context, prompt template.Text, images []*projector.Image, room int) ([]int32, error) {
	if room == 0 {
		room = math.MaxInt32
	}
	tok := f.tokenizer
	ids, whole, err := tok.EncodeAtMost(ctx, prompt.String(), room, tokenizer.Options{Allow: func(id int32, start, end int) bool {
		return !f.structural(id) || prompt.Trusted(start, end)
	}})
	if err != nil {
		return nil, err
	}
	if tok.AddsBOS() && (len(ids) == 0 || ids[0] != tok.BOS()) {
		ids = slices.Insert(ids, 0, tok.BOS())
	}
	if whole {
		if ids, err = f.expandImages(ids, images); err != nil {
			return nil, err
		}
	}
	if !whole || len(ids) > room {
		return nil, fmt.Errorf("%w: the chat has more than the %d tokens for which there is room", ErrTooLong, room)
	}
	return ids, nil
}

// structural reports whether a special token is more than text. Files mark some
// that are, such as <tool_response>, as user-defined, along with some that are
// not, such as <table> and runs of spaces.
func (f *Format) structural(id int32) bool {
	spelling := f.tokenizer.Spelling(id)
	if f.tokenizer.IsControl(id) || strings.HasPrefix(spelling, "<|") || f.Projector != nil && spelling == f.Projector.Token() {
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
