//go:build goclient

package clients

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
)

func tell(text string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: "chat", MaxTokens: 60, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))},
	}
}

// message asks both whole and as a stream, which must agree.
func message(t *testing.T, client anthropic.Client, request anthropic.MessageNewParams) *anthropic.Message {
	t.Helper()
	greedy := option.WithJSONSet("temperature", 0)
	whole, err := client.Messages.New(t.Context(), request, greedy)
	if err != nil {
		t.Fatal(err)
	}
	stream, streamed := client.Messages.NewStreaming(t.Context(), request, greedy), new(anthropic.Message)
	for stream.Next() {
		if err := streamed.Accumulate(stream.Current()); err != nil {
			t.Fatal(err)
		}
	}
	if err := stream.Err(); err != nil {
		t.Fatal(err)
	}
	gist := func(m *anthropic.Message) string {
		return string(m.StopReason) + ": " + m.Content[0].Text + m.Content[0].Name + string(m.Content[0].Input)
	}
	if t.Log(gist(whole)); gist(whole) != gist(streamed) || whole.Usage.OutputTokens != streamed.Usage.OutputTokens {
		t.Errorf("the stream gave %q in %d tokens, not %d", gist(streamed), streamed.Usage.OutputTokens, whole.Usage.OutputTokens)
	}
	return whole
}

func TestAnthropicsGoClient(t *testing.T) {
	client := anthropic.NewClient(option.WithBaseURL(serve(t)), option.WithAPIKey(key))
	t.Run("text", func(t *testing.T) {
		request := tell("What is the capital of France?")
		m := message(t, client, request)
		count, err := client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: "chat", Messages: request.Messages})
		if err != nil || count.InputTokens != m.Usage.InputTokens || !strings.Contains(m.Content[0].Text, "Paris") {
			t.Errorf("got %s, and the count %+v, %v", m.RawJSON(), count, err)
		}
	})
	t.Run("tools", func(t *testing.T) {
		request := tell("What is the temperature in Paris?")
		request.Tools = []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
			Name: "get_temperature", Description: anthropic.String("Get the temperature in a city."),
			InputSchema: anthropic.ToolInputSchemaParam{Properties: record("city", "string")["properties"], Required: []string{"city"}},
		}}}
		request.ToolChoice = anthropic.ToolChoiceParamOfTool("get_temperature")
		m := message(t, client, request)
		if m.StopReason != anthropic.StopReasonToolUse || string(m.Content[0].Input) != `{"city":"Paris"}` {
			t.Fatal("the call is wrong")
		}
		request.ToolChoice = anthropic.ToolChoiceUnionParam{}
		request.Messages = append(request.Messages, m.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(m.Content[0].ID, "It is 23 degrees in Paris.", false)))
		if !strings.Contains(message(t, client, request).Content[0].Text, "23") {
			t.Error("the answer does not use the result")
		}
	})
	t.Run("schema", func(t *testing.T) {
		request := tell("Ada is 36 years old. Give her age as JSON.")
		request.OutputConfig.Format.Schema = record("age", "integer")
		var person struct{ Age int }
		if err := json.Unmarshal([]byte(message(t, client, request).Content[0].Text), &person); err != nil || person.Age != 36 {
			t.Errorf("got %+v, %v", person, err)
		}
	})
	t.Run("errors", func(t *testing.T) {
		for given, status := range map[string]int{"wrong": 401, key: 400} {
			_, err := client.Messages.New(t.Context(), tell(strings.Repeat("word ", 9000)), option.WithAPIKey(given))
			if e, ok := errors.AsType[*anthropic.Error](err); !ok || e.StatusCode != status {
				t.Errorf("got %v, want %d", err, status)
			}
		}
	})
}
