package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

type responsesRequest struct {
	samplingFields
	Instructions    string             `json:"instructions"`
	Input           service.List[item] `json:"input"`
	MaxOutputTokens *int               `json:"max_output_tokens"`
	Stream          bool               `json:"stream"`
	Truncation      string             `json:"truncation"`
	Include         []string           `json:"include"`
	Metadata        service.Raw        `json:"metadata"`

	Tools             echoed[[]responsesTool] `json:"tools"`
	ToolChoice        echoed[toolChoice]      `json:"tool_choice"`
	ParallelToolCalls *bool                   `json:"parallel_tool_calls"`

	Text echoed[struct {
		Format    format `json:"format"`
		Verbosity string `json:"verbosity"`
	}] `json:"text"`
	Reasoning echoed[struct {
		Effort string `json:"effort"`
	}] `json:"reasoning"`
	Variables map[string]service.Raw `json:"chat_template_kwargs"`

	tools toolbox
}

// An echoed is a field that a response repeats as it was sent.
type echoed[T any] struct {
	value T
	sent  service.Raw
}

func (e *echoed[T]) UnmarshalJSON(data []byte) error {
	return cmp.Or(json.Unmarshal(data, &e.value), e.sent.UnmarshalJSON(data))
}

func (e *echoed[T]) or(otherwise any) any {
	if e.sent == nil {
		return otherwise
	}
	return e.sent
}

// An item of the input may be written as a user's text.
type item struct {
	Type    string  `json:"type"`
	Role    string  `json:"role"`
	Content content `json:"content"`
	Summary content `json:"summary"` // of reasoning

	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Namespace string          `json:"namespace"`
	Arguments service.Quoted  `json:"arguments"`
	Input     string          `json:"input"` // of a custom tool
	Output    content         `json:"output"`
	Tools     []responsesTool `json:"tools"`
}

func (it *item) UnmarshalJSON(data []byte) error {
	type fields item
	if data[0] != '{' {
		it.Role = "user"
	}
	return service.ObjectOrString(data, (*fields)(it), &it.Content)
}

// messages joins the items of one reply, which are reasoning, text and then calls, in one message.
func (r *responsesRequest) messages() ([]llm.Message, error) {
	messages := []llm.Message{}
	if r.Instructions != "" {
		messages = append(messages, llm.Message{Role: llm.RoleSystem, Content: r.Instructions})
	}
	for i, it := range r.Input {
		m, err := it.convert(fmt.Sprintf("input[%d]", i))
		if err != nil {
			return nil, err
		} else if it.Type == "additional_tools" {
			continue
		}
		if n := len(messages); n > 0 && m.Role == llm.RoleAssistant && messages[n-1].Role == m.Role && m.Images == nil {
			if last := &messages[n-1]; m.ToolCalls != nil || m.Reasoning == "" && last.Content == "" && last.ToolCalls == nil {
				last.Content, last.ToolCalls = last.Content+m.Content, append(last.ToolCalls, m.ToolCalls...)
				continue
			}
		}
		messages = append(messages, m)
	}
	return withVerbosity(messages, "text.verbosity", r.Text.value.Verbosity)
}

func (it *item) convert(param string) (m llm.Message, err error) {
	m.Role = llm.RoleAssistant
	switch it.Type {
	case "", "message":
		m.Role = llm.Role(it.Role)
		err = fill(&m, it.Content, param+".content")
	case "reasoning":
		if len(it.Content) == 0 {
			it.Content = it.Summary
		}
		var thought llm.Message
		if err = fill(&thought, it.Content, param+".content"); thought.Images != nil {
			err = service.Invalid(param, "reasoning cannot have images")
		}
		m.Reasoning = thought.Content
	case "function_call", "custom_tool_call":
		if it.Name == "" {
			return m, service.Invalid(param, "a call must name a function")
		}
		if it.Type == "custom_tool_call" {
			it.Arguments, err = json.Marshal(customArguments{it.Input})
		}
		m.ToolCalls = []llm.ToolCall{{ID: it.CallID, Name: flatName(it.Namespace, it.Name), Arguments: json.RawMessage(it.Arguments)}}
	case "function_call_output", "custom_tool_call_output":
		m.Role, m.ToolCallID = llm.RoleTool, it.CallID
		err = fill(&m, it.Output, param+".output")
	case "additional_tools":
	default:
		err = service.Invalid(param+".type", "an item of the type %.40q is not supported", it.Type)
	}
	return m, err
}

func (r *responsesRequest) read(x *service.Exchange) (*service.Generation, error) {
	if err := x.Read(r, unsupportedInResponses); err != nil {
		return nil, err
	}
	messages, err := r.messages()
	switch {
	case err != nil:
		return nil, err
	case service.ValueOr(r.MaxOutputTokens, 1) < 1:
		return nil, service.Invalid("max_output_tokens", "max_output_tokens must be 1 or more")
	case !slices.Contains([]string{"", "auto", "disabled"}, r.Truncation):
		return nil, service.Invalid("truncation", "truncation must be auto or disabled")
	case slices.Contains(r.Include, "message.output_text.logprobs"):
		return nil, service.Invalid("include", "message.output_text.logprobs is not supported; chat completions have logprobs")
	}
	g := &service.Generation{Choices: 1, Sampling: r.sampling(), Stream: r.Stream, Keeps: true}
	g.MaxTokens, g.OneCall = service.ValueOr(r.MaxOutputTokens, 0), !service.ValueOr(r.ParallelToolCalls, true)
	schema, isJSON, err := r.Text.value.Format.schema("text.format")
	if g.Schema = schema; schema == nil && isJSON {
		g.Schema = anyObject
	}
	if err := cmp.Or(err, r.offerTools(x, g), g.SetEffort("reasoning.effort", r.Reasoning.value.Effort)); err != nil {
		return nil, err
	}
	for name, value := range r.Variables {
		g.SetVariable(name, value)
	}
	if r.Truncation == "auto" {
		options := g.GenerateOptions
		options.MaxTokens = min(cmp.Or(g.MaxTokens, math.MaxInt), x.Model.Info().Context/4) // the room that is left for the reply
		if messages, err = x.Model.FitChat(x.Context, messages, &options); err != nil {
			return nil, err
		}
	}
	g.Prompts = []llm.Prompt{{Messages: messages}}
	return g, nil
}

func respond(x *service.Exchange) error {
	var r responsesRequest
	g, err := r.read(x)
	if err != nil {
		return err
	}
	pieces, err := x.Generate(g)
	if err != nil {
		return err
	}
	return newResponder(x, &r, g).write(pieces)
}

func countInput(x *service.Exchange) error {
	g, err := new(responsesRequest).read(x)
	if err != nil {
		return err
	}
	count, err := x.CountTokens(g)
	if err != nil {
		return err
	}
	return x.JSON(object{"object": "response.input_tokens", "input_tokens": count})
}
