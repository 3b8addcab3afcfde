//go:build goclient

package clients

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/shared"
)

func TestOpenAIsGoClient(t *testing.T) {
	client := openai.NewClient(option.WithBaseURL(serve(t)+"/v1"), option.WithAPIKey(key))
	t.Run("chat", func(t *testing.T) { testChat(t, client) })
	t.Run("tools", func(t *testing.T) { testTools(t, client) })
	t.Run("schema", func(t *testing.T) { testSchema(t, client) })
	t.Run("responses", func(t *testing.T) { testResponses(t, client) })
	t.Run("embeddings", func(t *testing.T) { testEmbeddings(t, client) })
	t.Run("errors", func(t *testing.T) { testErrors(t, client) })
}

func ask(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: "chat", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
		Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(60),
	}
}

// chat asks both whole and as a stream, which must agree.
func chat(t *testing.T, client openai.Client, request openai.ChatCompletionNewParams) openai.ChatCompletionChoice {
	t.Helper()
	whole, err := client.Chat.Completions.New(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	request.StreamOptions.IncludeUsage = openai.Bool(true)
	stream, streamed := client.Chat.Completions.NewStreaming(t.Context(), request), openai.ChatCompletionAccumulator{}
	for stream.Next() {
		if !streamed.AddChunk(stream.Current()) {
			t.Fatalf("the accumulator refused %s", stream.Current().RawJSON())
		}
	}
	if err := stream.Err(); err != nil {
		t.Fatal(err)
	}
	gist := func(c *openai.ChatCompletion) string {
		text := c.Choices[0].FinishReason + ": " + c.Choices[0].Message.Content
		for _, call := range c.Choices[0].Message.ToolCalls {
			text += call.Function.Name + call.Function.Arguments
		}
		return text
	}
	if t.Log(gist(whole)); gist(whole) != gist(&streamed.ChatCompletion) || whole.Usage.TotalTokens != streamed.Usage.TotalTokens {
		t.Errorf("the stream gave %q in %d tokens, not %d", gist(&streamed.ChatCompletion), streamed.Usage.TotalTokens, whole.Usage.TotalTokens)
	}
	return whole.Choices[0]
}

func testChat(t *testing.T, client openai.Client) {
	if c := chat(t, client, ask("What is the capital of France?")); !strings.Contains(c.Message.Content, "Paris") {
		t.Error("the answer is not Paris")
	}
}

func record(field, kind string) map[string]any {
	return map[string]any{"type": "object", "properties": map[string]any{field: map[string]any{"type": kind}}, "required": []string{field}}
}

func testTools(t *testing.T, client openai.Client) {
	request := ask("What is the temperature in Paris?")
	request.Tools = []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{
		Name: "get_temperature", Description: openai.String("Get the temperature in a city."), Parameters: record("city", "string"),
	})}
	request.ToolChoice.OfAuto = openai.String("required")
	c := chat(t, client, request)
	if c.FinishReason != "tool_calls" || c.Message.ToolCalls[0].Function.Arguments != `{"city":"Paris"}` {
		t.Fatal("the call is wrong")
	}
	request.ToolChoice.OfAuto = openai.String("auto")
	request.Messages = append(request.Messages, c.Message.ToParam(), openai.ToolMessage("It is 23 degrees in Paris.", c.Message.ToolCalls[0].ID))
	if c = chat(t, client, request); !strings.Contains(c.Message.Content, "23") {
		t.Error("the answer does not use the result")
	}
}

func testSchema(t *testing.T, client openai.Client) {
	request := ask("Ada is 36 years old. Give her age as JSON.")
	request.ResponseFormat.OfJSONSchema = &shared.ResponseFormatJSONSchemaParam{
		JSONSchema: shared.ResponseFormatJSONSchemaJSONSchemaParam{Name: "person", Schema: record("age", "integer"), Strict: openai.Bool(true)},
	}
	var person struct{ Age int }
	if err := json.Unmarshal([]byte(chat(t, client, request).Message.Content), &person); err != nil || person.Age != 36 {
		t.Errorf("got %+v, %v", person, err)
	}
}

func testEmbeddings(t *testing.T, client openai.Client) {
	r, err := client.Embeddings.New(t.Context(), openai.EmbeddingNewParams{
		Model: "embed", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"A cat sleeps.", "A kitten naps.", "Stocks fell."}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var near, far float64
	for i, x := range r.Data[0].Embedding {
		near, far = near+x*r.Data[1].Embedding[i], far+x*r.Data[2].Embedding[i]
	}
	if near < 0.5 || far > 0.2 {
		t.Errorf("the cosines are %v and %v", near, far)
	}
}

func testErrors(t *testing.T, client openai.Client) {
	unknown := ask("Hello")
	unknown.Model = "unknown"
	for _, c := range []struct {
		request   openai.ChatCompletionNewParams
		key, code string
		status    int
	}{
		{ask("Hello"), "wrong", "invalid_api_key", 401},
		{unknown, key, "model_not_found", 404},
		{ask(strings.Repeat("word ", 9000)), key, "context_length_exceeded", 400},
	} {
		_, err := client.Chat.Completions.New(t.Context(), c.request, option.WithAPIKey(c.key))
		if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != c.status || e.Code != c.code {
			t.Errorf("got %v, want %d and %s", err, c.status, c.code)
		}
	}
}
