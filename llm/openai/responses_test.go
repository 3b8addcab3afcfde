package openai_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

// codexRequest has the fields and the kinds of item that Codex sends.
const codexRequest = `{"model":"local","instructions":"rules","input":[
	{"type":"message","id":"msg_1","role":"developer","content":[{"type":"input_text","text":"a"},{"type":"input_text","text":"b"}]},
	{"type":"message","role":"user","content":[{"type":"input_text","text":"task"}]},
	{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"hm"}],"encrypted_content":null},
	{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Looking."}]},
	{"type":"function_call","call_id":"1","namespace":"files","name":"read","arguments":"{\"a\":1}"},
	{"type":"custom_tool_call","call_id":"2","name":"patch","input":"+x"},
	{"type":"function_call_output","call_id":"1","output":"one"},
	{"type":"custom_tool_call_output","call_id":"2","output":[{"type":"input_text","text":"two"}]}],
"tools":[{"type":"web_search","external_web_access":false},{"type":"custom","name":"patch"},
	{"type":"namespace","name":"files","description":"Files.","tools":[{"type":"function","name":"read","strict":false,"parameters":{"properties":{"a":{"const":"long enough to come in parts"}},"required":["a"]}}]}],
"parallel_tool_calls":true,"reasoning":{"summary":"auto"},"store":false,"include":["reasoning.encrypted_content"],"prompt_cache_key":"k","temperature":0}`

func with(body, fields string) string { return strings.TrimSuffix(body, "}") + "," + fields + "}" }

func TestResponseIsTheSameChat(t *testing.T) {
	var log strings.Builder
	m := tinyModel(t, &llm.Options{ChatTemplate: servicetest.Thinker})
	h := handle(m, &openai.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	want, err := llm.Collect(m.Chat(t.Context(), []llm.Message{
		{Role: "system", Content: "rules"}, {Role: "system", Content: "a\nb"}, {Role: "user", Content: "task"},
		{Role: "assistant", Reasoning: "hm", Content: "Looking.", ToolCalls: []llm.ToolCall{
			{Name: "files__read", Arguments: []byte(`{"a":1}`)}, {Name: "patch", Arguments: []byte(`{"input":"+x"}`)},
		}},
		{Role: "tool", Content: "one"}, {Role: "tool", Content: "two"},
	}, &llm.GenerateOptions{MaxTokens: 8, Tools: []llm.Tool{
		{Name: "patch", Parameters: []byte(`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`)},
		{Name: "files__read", Description: "Files.", Parameters: []byte(`{"properties":{"a":{"const":"long enough to come in parts"}},"required":["a"]}`)},
	}}))
	if err != nil {
		t.Fatal(err)
	}
	got := ask(t, h, responsesPath, with(codexRequest, `"max_output_tokens":8`))
	if got.Text("output.0.content.0.text") != want.Content || got.Int("usage.input_tokens") != want.Usage.Prompt ||
		got.Text("status") != "incomplete" || got.Text("incomplete_details.reason") != "max_output_tokens" {
		t.Errorf("got %v, want %+v", got, want)
	}
	if count := ask(t, h, responsesPath+"/input_tokens", codexRequest).Int("input_tokens"); count != want.Usage.Prompt {
		t.Errorf("%d tokens were counted, not %d", count, want.Usage.Prompt)
	}
	if !strings.Contains(log.String(), "tools=web_search") {
		t.Errorf("the log is %q", &log)
	}
}

func TestResponseEvents(t *testing.T) {
	h := handle(tinyModel(t, &llm.Options{ChatTemplate: servicetest.Thinker}), nil)
	const text = "content_part.added %[1]s.delta %[1]s.done content_part.done"
	for _, c := range []struct{ body, inner, status, path string }{
		{`{"input":"a","text":{"format":{"type":"json_schema","name":"n","schema":{"const":"some words"}}},"temperature":0}`, fmt.Sprintf(text, "output_text"), "completed", "content.0.text"},
		{`{"input":"a","reasoning":{"effort":"low"},"max_output_tokens":9,"temperature":0}`, fmt.Sprintf(text, "reasoning_text"), "incomplete", "content.0.text"},
		{with(codexRequest, `"tool_choice":{"type":"function","name":"read"}`), "function_call_arguments.delta function_call_arguments.done", "completed", "arguments"},
	} {
		whole, events := ask(t, h, responsesPath, c.body), servicetest.Succeed(t, h, responsesPath, with(c.body, `"stream":true`))
		types, joined := servicetest.Outline(events, "delta")
		if want := "created in_progress output_item.added " + c.inner + " output_item.done " + c.status; strings.ReplaceAll(types, "response.", "") != want {
			t.Errorf("got the events %s, want %s", types, want)
		}
		last := events[len(events)-1]
		if joined == "" || joined != whole.Text("output.0."+c.path) || joined != last.Text("response.output.0."+c.path) || last.Int("sequence_number") != len(events)-1 {
			t.Errorf("the parts are %q, the last event is %v, and the body is %v", joined, last, whole)
		}
		if call := whole.Text("output.0.namespace") + "." + whole.Text("output.0.name"); c.path == "arguments" && call != "files.read" {
			t.Errorf("the call is of %s", call)
		}
	}
}

func TestResponseTruncatesOnlyIfAsked(t *testing.T) {
	h := handle(tinyModel(t, &llm.Options{Context: 256}), nil)
	body := `{"max_output_tokens":1,"input":[` + strings.Repeat(`{"role":"user","content":"question"},{"role":"assistant","content":"answer"},`, 40) + `{"role":"user","content":"last"}]}`
	if status, a := call(t, h, responsesPath, body); status != 400 || a[0].Error.Code != "context_length_exceeded" {
		t.Errorf("got %d, %+v", status, a[0].Error)
	}
	if n := ask(t, h, responsesPath, with(body, `"truncation":"auto"`)).Int("usage.input_tokens"); n < 128 {
		t.Errorf("only %d tokens were kept", n)
	}
}
