//go:build goclient

package clients

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
)

func question(text string) responses.ResponseNewParams {
	item := responses.ResponseInputItemParamOfMessage(text, responses.EasyInputMessageRoleUser)
	return responses.ResponseNewParams{
		Model: "chat", Input: responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{item}},
		Temperature: openai.Float(0), MaxOutputTokens: openai.Int(60),
	}
}

// respond asks both whole and as a stream, which must agree.
func respond(t *testing.T, client openai.Client, request responses.ResponseNewParams) *responses.Response {
	t.Helper()
	whole, err := client.Responses.New(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	var deltas string
	var last responses.ResponseStreamEventUnion
	stream := client.Responses.NewStreaming(t.Context(), request)
	for stream.Next() {
		last = stream.Current()
		deltas += last.Delta
	}
	want := whole.OutputText() + whole.Output[0].AsFunctionCall().Arguments
	if t.Log(want); stream.Err() != nil || deltas != want || last.Response.Usage.TotalTokens != whole.Usage.TotalTokens {
		t.Errorf("the stream gave %q and %v, and ended with %s", deltas, stream.Err(), last.RawJSON())
	}
	return whole
}

func testResponses(t *testing.T, client openai.Client) {
	const capital = "What is the capital of France?"
	r := respond(t, client, question(capital))
	count, err := client.Responses.InputTokens.Count(t.Context(), responses.InputTokenCountParams{
		Model: openai.String("chat"), Input: responses.InputTokenCountParamsInputUnion{OfString: openai.String(capital)},
	})
	if err != nil || count.InputTokens != r.Usage.InputTokens || !strings.Contains(r.OutputText(), "Paris") {
		t.Errorf("got %s, and the count %+v, %v", r.RawJSON(), count, err)
	}

	request := question("What is the temperature in Paris?")
	request.Tools = []responses.ToolUnionParam{responses.ToolParamOfFunction("get_temperature", record("city", "string"), false)}
	request.Tools[0].OfFunction.Description = openai.String("Get the temperature in a city.")
	request.ToolChoice.OfToolChoiceMode = openai.Opt(responses.ToolChoiceOptionsRequired)
	call := respond(t, client, request).Output[0].AsFunctionCall()
	if call.Arguments != `{"city":"Paris"}` {
		t.Fatal("the call is wrong")
	}
	result := &responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(call.CallID)}
	result.Output.OfString = openai.String("It is 23 degrees in Paris.")
	request.ToolChoice.OfToolChoiceMode = openai.Opt(responses.ToolChoiceOptionsAuto)
	request.Input.OfInputItemList = append(request.Input.OfInputItemList,
		responses.ResponseInputItemUnionParam{OfFunctionCall: new(call.ToParam())}, responses.ResponseInputItemUnionParam{OfFunctionCallOutput: result})
	if !strings.Contains(respond(t, client, request).OutputText(), "23") {
		t.Error("the answer does not use the result")
	}

	request = question("Ada is 36 years old. Give her age as JSON.")
	request.Text.Format = responses.ResponseFormatTextConfigParamOfJSONSchema("person", record("age", "integer"))
	var person struct{ Age int }
	if err := json.Unmarshal([]byte(respond(t, client, request).OutputText()), &person); err != nil || person.Age != 36 {
		t.Errorf("got %+v, %v", person, err)
	}

	request.PreviousResponseID = openai.String(r.ID)
	_, err = client.Responses.New(t.Context(), request)
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != 400 || e.Param != "previous_response_id" {
		t.Errorf("with a previous response: %v", err)
	}
}
