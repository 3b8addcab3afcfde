package chat

import (
	"context"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"
	"unicode"

	"github.com/heddle/heddle/llm/internal/grammar"
	"github.com/heddle/heddle/llm/internal/projector"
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
	// OneCall ends the reply with its first call.
	OneCall bool
	// Unless it calls a tool, the answer must satisfy the JSON Schema in Schema, be one
	// of the texts in OneOf, or match the regular expression in Pattern.
	Schema  []byte
	OneOf   []string
	Pattern string
	// Continue has the reply go on from the last message, an assistant's.
	Continue bool
	// Room is the most tokens that the prompt may have, or 0 for any number.
	Room int
	// Vars are further variables of the template, such as enable_thinking.
	Vars map[string]any
}

// A Message is one turn of a conversation.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string
	ToolCalls                                  []Call
	Images                                     []image.Image
	ImageOffsets                               []int // in Content, or none if the images come first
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
	Images     []*projector.Image // for which Prompt has placeholders, in order
	Constraint sample.Constraint  // nil if the reply is free
	// Piece returns a token's bytes, which go to the parser once they are whole characters.
	Piece func(id int32) string
	*toolcall.Parser

	format *Format
	rule   *grammar.Rule // of Constraint
}

// Fork returns a turn for another reply to the same prompt.
func (t *Turn) Fork() (_ *Turn, err error) {
	fork := *t
	if fork.Parser = toolcall.NewParser(t.Options); t.rule != nil {
		fork.Constraint, err = grammar.NewMatcher(t.rule, t.format.vocabulary())
	}
	return &fork, err
}

// NewGuide returns a guide to the text that the turn's constraint forces. It must have one.
func (t *Turn) NewGuide() *grammar.Guide { return grammar.NewGuide(t.rule, t.format.vocabulary()) }

// Complete returns the turn that continues prompt. Of r, only what the answer must be counts.
func (f *Format) Complete(prompt []int32, r Request) (*Turn, error) {
	turn := &Turn{Prompt: prompt, Piece: f.tokenizer.Piece, Parser: toolcall.NewParser(toolcall.Options{})}
	rule, err := r.answer(new(grammar.Compiler))
	if err != nil || rule == nil {
		return turn, err
	}
	if len(r.Schema) > 0 {
		rule = grammar.Sequence(grammar.Space, rule)
	}
	return turn, f.constrain(turn, rule)
}

func (f *Format) constrain(turn *Turn, rule *grammar.Rule) (err error) {
	turn.Piece, turn.format, turn.rule = f.piece, f, rule // Piece gives the bytes that the grammar sees
	turn.Constraint, err = grammar.NewMatcher(rule, f.vocabulary())
	return err
}

// Prepare returns the assistant's turn after the request's messages. Its errors
// are ctx's, or faults of the request or of the template.
func (f *Format) Prepare(ctx context.Context, r Request) (*Turn, error) {
	prompt, images, err := f.renderImages(r)
	if err != nil {
		return nil, err
	}
	tokens, err := f.encode(ctx, prompt, images, r.Room)
	if err != nil {
		return nil, err
	}
	shape, err := f.shape(r)
	if err != nil {
		return nil, err
	}

	o := toolcall.Options{Tags: f.tags, Format: f.calls, Tools: map[string][]byte{}, MustCall: r.mustCall(), OneCall: r.OneCall}
	for _, tool := range r.Tools {
		o.Tools[tool.Name] = tool.Parameters
	}
	// A template may end by opening the reasoning, or by closing it unused.
	text := strings.TrimRight(prompt.String(), " \n")
	endsWith := func(tag string) bool {
		return tag != "" && strings.HasSuffix(text, tag) && prompt.Trusted(len(text)-len(tag), len(text))
	}
	o.Thinking, o.Thought = endsWith(f.tags.Open), endsWith(f.tags.Close) && f.tags.Close != solarNext
	if r.Continue {
		o.Thinking, o.Continued = r.continuesReasoning(), true
	}

	turn := &Turn{Prompt: tokens, Images: images, Piece: f.piece, Parser: toolcall.NewParser(o)}
	switch {
	case shape == nil:
		return turn, nil
	case r.Continue:
		return nil, errors.New("a message cannot be continued under a schema, a pattern, or a strict or required tool")
	}
	return turn, f.constrain(turn, o.Rule(*shape))
}

func (r *Request) mustCall() bool { return r.RequireTool || r.ToolName != "" }

// continuesReasoning reports whether the message to continue has not reached its answer.
func (r *Request) continuesReasoning() bool {
	last := r.Messages[len(r.Messages)-1]
	return last.Content == "" && last.Reasoning != ""
}

// answer returns the rule for the answer's text, or nil if it is free.
func (r *Request) answer(compiler *grammar.Compiler) (*grammar.Rule, error) {
	switch schema, oneOf, pattern := len(r.Schema) > 0, len(r.OneOf) > 0, r.Pattern != ""; {
	case schema && (oneOf || pattern) || oneOf && pattern:
		return nil, errors.New("an answer can be held to only one of a schema, a list of texts and a pattern")
	case schema:
		return compiler.Value(r.Schema)
	case oneOf:
		texts := make([]*grammar.Rule, len(r.OneOf))
		for i, text := range r.OneOf {
			texts[i] = grammar.Literal(text)
		}
		return grammar.Choice(texts...), nil
	case pattern:
		return compiler.Pattern(r.Pattern)
	}
	return nil, nil
}

// check finds the faults of a request. The name of a tool cannot hold any of reserved.
func (r *Request) check(reserved string) error {
	if len(r.Messages) == 0 {
		return errors.New("a chat needs a message")
	}
	for i, m := range r.Messages {
		// Templates build control tokens from a role, so it is never free text.
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role) {
			return fmt.Errorf("message %d has the role %.40q, not system, developer, user, assistant or tool", i, m.Role)
		}
		if len(m.ToolCalls) > 0 && m.Role != "assistant" {
			return fmt.Errorf("message %d has calls, but is not an assistant's", i)
		}
	}
	if r.Continue && !r.Messages[len(r.Messages)-1].isAnswer() {
		return errors.New("the message to continue must be an assistant's, without calls")
	}
	for _, name := range []string{"messages", "tools", "bos_token", "eos_token"} {
		if _, ok := r.Vars[name]; ok {
			return fmt.Errorf("the template's variable %s cannot be set", name)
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
		if strings.ContainsAny(tool.Name, reserved) {
			return fmt.Errorf("the name of the tool %.80q has %q, which ends a name in this model's calls", tool.Name, reserved)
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
	value, err := r.answer(&compiler)
	if err != nil {
		return nil, err
	}
	forced := r.mustCall()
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
	return &toolcall.Shape{Value: value, Tools: tools, Text: value == nil, Exact: value != nil && len(r.Schema) == 0}, nil
}

func (t Tool) parameters() []byte {
	if len(t.Parameters) == 0 {
		return []byte(`{"type":"object","properties":{}}`)
	}
	return t.Parameters
}
