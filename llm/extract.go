package llm

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"
)

// SchemaFor returns the JSON Schema of T as encoding/json writes it. A field is
// required unless it is tagged omitempty or omitzero, and a `jsonschema:"..."`
// tag becomes its description.
func SchemaFor[T any]() (json.RawMessage, error) {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		return nil, invalid("%w", err)
	}
	return json.Marshal(schema)
}

// Extract makes the model answer a chat with a T. The reply is held to the schema
// of T, or to options.Schema if that is set. One that is cut short is an error.
func Extract[T any](ctx context.Context, m *Model, messages []Message, options *GenerateOptions) (value T, err error) {
	o := orZero(options)
	if o.Schema == nil {
		if o.Schema, err = SchemaFor[T](); err != nil {
			return value, err
		}
	}
	reply, err := Collect(m.Chat(ctx, messages, &o))
	if err != nil {
		return value, err
	}
	if reply.Finish != FinishStop {
		return value, fmt.Errorf("the reply ended with %q after %d tokens, before its %T was complete", reply.Finish, reply.Usage.Generated, value)
	}
	if err := json.Unmarshal([]byte(reply.Content), &value); err != nil {
		return value, fmt.Errorf("the reply is not a %T: %w", value, err)
	}
	return value, nil
}
