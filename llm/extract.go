package llm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/heddle/heddle/llm/internal/goschema"
)

// ErrIncomplete means that the reply to [Extract] ended before its value did: at
// MaxTokens, at the end of the context or at a stop string.
var ErrIncomplete = errors.New("the reply was cut short")

// SchemaFor returns the JSON Schema of the values that encoding/json decodes into a T.
//
// A field is required unless it is tagged omitempty or omitzero. The tag
// `jsonschema:"..."` describes it, and `enum:"red,green"` lists the values that it, or
// each of its elements, may have.
//
// A type gives its own schema with a method JSONSchema() json.RawMessage. One that
// decodes itself from text needs that unless it takes any string, encodes its zero
// value as a UUID, a date or a time, or is one of the standard library's addresses and numbers.
func SchemaFor[T any]() (json.RawMessage, error) { return schemaFor[T](goschema.Options{}) }

func schemaFor[T any](o goschema.Options) (json.RawMessage, error) {
	schema, err := goschema.For(reflect.TypeFor[T](), o)
	if err != nil {
		return nil, invalid("%w", err)
	}
	return schema, nil
}

// Extract makes the model answer a chat with a T. The reply is held to options.Schema, or
// else to the schema of T, in which a time.Duration is text such as "1m30s". The model sees
// that schema after the user's last words.
func Extract[T any](ctx context.Context, m *Model, messages []Message, options *GenerateOptions) (value T, err error) {
	o := orZero(options)
	if o.Schema == nil {
		if o.Schema, err = schemaFor[T](goschema.Options{TextDurations: true}); err != nil {
			return value, err
		}
	}
	shown, err := goschema.ForPrompt(o.Schema)
	if err != nil {
		return value, invalid("schema: %w", err)
	}
	reply, err := Collect(m.Chat(ctx, withInstruction(messages, "Answer in JSON that follows this schema:\n"+shown), &o))
	switch {
	case err != nil:
		return value, err
	case reply.Finish == FinishToolCalls:
		return value, fmt.Errorf("the model called a tool instead of giving a %T", value)
	case reply.Finish != FinishStop || !json.Valid([]byte(reply.Content)):
		return value, fmt.Errorf("%w: it ended with %q after %d tokens, before its %T was complete", ErrIncomplete, reply.Finish, reply.Usage.Generated, value)
	}
	if err := goschema.Unmarshal([]byte(reply.Content), &value); err != nil {
		return value, fmt.Errorf("the reply is not a %T: %w", value, err)
	}
	return value, nil
}

// withInstruction returns a copy of a chat in which the user ends by saying text.
func withInstruction(messages []Message, text string) []Message {
	messages = slices.Clone(messages)
	if last := len(messages) - 1; last >= 0 && messages[last].Role == RoleUser {
		messages[last].Content += "\n\n" + text
	} else if last >= 0 {
		messages = append(messages, Message{Role: RoleUser, Content: text})
	}
	return messages
}
