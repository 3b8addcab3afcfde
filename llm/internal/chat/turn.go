package chat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

// A Request asks for the next turn of a conversation.
type Request struct {
	Messages []Message
	Tools    []Tool
	// RequireTool makes the reply a call of one of Tools, and ToolName of that one.
	RequireTool bool
	ToolName    string
	// Schema is a JSON Schema that the answer must satisfy, unless it calls a tool.
	Schema []byte
	// Vars are further variables of the template, such as enable_thinking.
	Vars map[string]any
}

// A Message is one turn of a conversation.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string
	ToolCalls                                  []Call
}

// A Tool is a function that the model may call. Parameters is a JSON Schema, or empty.
type Tool struct {
	Name, Description string
	Parameters        []byte
	// Strict enforces Parameters even when the model is free not to call a tool.
	Strict bool
}

type (
	// A Call is the model's request to run a tool.
	Call = toolcall.Call
	// A Delta is what more of a reply has become clear.
	Delta = toolcall.Delta
)

// A Turn is one reply in the making.
type Turn struct {
	Prompt     []int32
	Constraint sample.Constraint // nil if the reply is free
	// Piece returns a token's bytes, which go to the parser once they are whole characters.
	Piece func(id int32) string
	*toolcall.Parser
}

// Raw returns the turn that continues prompt, with a schema if that is not empty.
func (f *Format) Raw(prompt []int32, schema []byte) (*Turn, error) {
	turn := &Turn{Prompt: prompt, Piece: f.tokenizer.Piece, Parser: toolcall.NewParser(toolcall.Options{})}
	if len(schema) == 0 {
		return turn, nil
	}
	rule, err := new(grammar.Compiler).Value(schema)
	if err != nil {
		return nil, err
	}
	return turn, f.constrain(turn, grammar.Sequence(grammar.Space, rule))
}

func (f *Format) constrain(turn *Turn, rule *grammar.Rule) (err error) {
	turn.Piece = f.piece // the bytes that the grammar sees
	turn.Constraint, err = grammar.NewMatcher(rule, f.vocabulary())
	return err
}

// Prepare returns the assistant's turn after the request's messages. Its errors
// are faults of the request, or of the template.
func (f *Format) Prepare(ctx context.Context, r Request) (*Turn, error) {
	if f.err != nil {
		return nil, f.err
	}
	if err := r.check(); err != nil {
		return nil, err
	}
	shape, err := f.shape(r)
	if err != nil {
		return nil, err
	}
	adapted, err := f.adapt(r)
	if err != nil {
		return nil, err
	}
	prompt, err := f.render(adapted)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	o := toolcall.Options{Tags: f.tags, Format: f.calls, Tools: map[string][]byte{}}
	for _, tool := range r.Tools {
		o.Tools[tool.Name] = tool.Parameters
	}
	// A template may end by opening the reasoning, or by closing it unused.
	text := strings.TrimRight(prompt.String(), " \n")
	endsWith := func(tag string) bool {
		return tag != "" && strings.HasSuffix(text, tag) && prompt.Trusted(len(text)-len(tag), len(text))
	}
	o.Thinking, o.Thought = endsWith(f.tags.Open), endsWith(f.tags.Close)

	turn := &Turn{Prompt: f.encode(prompt), Piece: f.piece, Parser: toolcall.NewParser(o)}
	if shape == nil {
		return turn, nil
	}
	return turn, f.constrain(turn, o.Rule(*shape))
}

func (r *Request) check() error {
	if len(r.Messages) == 0 {
		return errors.New("a chat needs a message")
	}
	for i, m := range r.Messages {
		// Templates build control tokens from a role, so it is never free text.
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role) {
			return fmt.Errorf("message %d has the role %.40q, not system, developer, user, assistant or tool", i, m.Role)
		}
	}
	names := map[string]bool{}
	for i, tool := range r.Tools {
		if tool.Name == "" || names[tool.Name] {
			return fmt.Errorf("tool %d has no name, or that of another", i)
		}
		// Most formats write a name without quotes.
		if strings.ContainsAny(tool.Name, "<>[]{}") || strings.ContainsFunc(tool.Name, unicode.IsSpace) {
			return fmt.Errorf("the name of the tool %.80q has white space or a bracket", tool.Name)
		}
		names[tool.Name] = true
	}
	if r.ToolName != "" && !names[r.ToolName] {
		return fmt.Errorf("the tool %.80q is to be called, but is not offered", r.ToolName)
	}
	if r.RequireTool && len(r.Tools) == 0 {
		return errors.New("a tool is to be called, but none is offered")
	}
	return nil
}

// maxConstrainedTools is OpenAI's limit.
const maxConstrainedTools = 128

// shape returns what the reply must be after any reasoning, or nil if it is free.
func (f *Format) shape(r Request) (*toolcall.Shape, error) {
	var compiler grammar.Compiler
	var value *grammar.Rule
	if len(r.Schema) > 0 {
		var err error
		if value, err = compiler.Value(r.Schema); err != nil {
			return nil, err
		}
	}
	forced := r.RequireTool || r.ToolName != ""
	if !forced && value == nil && !slices.ContainsFunc(r.Tools, func(t Tool) bool { return t.Strict }) {
		return nil, nil
	}
	var tools []toolcall.Signature
	for _, t := range r.Tools {
		if r.ToolName != "" && t.Name != r.ToolName {
			continue
		}
		if len(tools) == maxConstrainedTools {
			return nil, fmt.Errorf("a constrained reply can choose among at most %d tools", maxConstrainedTools)
		}
		schema := t.parameters()
		if !forced && !t.Strict {
			schema = []byte("{}")
		}
		arguments, err := compiler.Object(schema, f.calls.Notation)
		if err != nil {
			return nil, fmt.Errorf("tool %.80s: %w", t.Name, err)
		}
		tools = append(tools, toolcall.Signature{Name: t.Name, Arguments: arguments})
	}
	if forced {
		return &toolcall.Shape{Tools: tools}, nil
	}
	return &toolcall.Shape{Value: value, Tools: tools, Text: value == nil}, nil
}

func (t Tool) parameters() []byte {
	if len(t.Parameters) == 0 {
		return []byte(`{"type":"object","properties":{}}`)
	}
	return t.Parameters
}
