package anthropic_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
)

const (
	path  = "/v1/messages"
	hello = `"messages":[{"role":"user","content":"Hello"}]`
	tool  = `{"name":"f","input_schema":{"properties":{"a":{"const":"long enough to come in parts"}},"required":["a"]}}`

	// claudeCode has the fields and the kinds of block that Claude Code sends.
	claudeCode = `{"model":"claude","max_tokens":8,"temperature":0,"metadata":{"user_id":"u"},
"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.358.456; cc_entrypoint=cli; cch=a5145;"},{"type":"text","text":"rules","cache_control":{"type":"ephemeral"}}],
"messages":[{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
	{"role":"system","content":[{"type":"text","text":"gone"}],"clear_at":"next_user_message"},
	{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"x"},{"type":"text","text":"Looking."},
		{"type":"tool_use","id":"1","name":"f","input":{"a":1}},{"type":"tool_use","id":"2","name":"f","input":{}}]},
	{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"no","is_error":true},
		{"type":"tool_result","tool_use_id":"2","content":[{"type":"tool_reference","tool_name":"found"}]},{"type":"text","text":"go on"}]},
	{"role":"system","content":"reminder","output_config":{"effort":"low"}}],
"tools":[{"name":"f"},{"name":"found","defer_loading":true},{"name":"hidden","defer_loading":true}],
"thinking":{"type":"adaptive"},"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"}]},"output_config":{"effort":"medium"}}`
)

func serve(t testing.TB, context int) (*llm.Model, http.Handler) {
	m := servicetest.Tiny(t, &llm.Options{Context: context, ChatTemplate: servicetest.Thinker})
	return m, anthropic.NewHandler(map[string]*llm.Model{"tiny": m}, nil)
}

func TestMessageIsTheSameChat(t *testing.T) {
	m, h := serve(t, 2048)
	for body, c := range map[string]struct {
		messages []llm.Message
		options  llm.GenerateOptions
	}{
		claudeCode: {[]llm.Message{
			{Role: "system", Content: "rules"}, {Role: "user", Content: "a\n\nb"},
			{Role: "assistant", Reasoning: "hm", Content: "Looking.", ToolCalls: []llm.ToolCall{{Name: "f", Arguments: []byte(`{"a":1}`)}, {Name: "f"}}},
			{Role: "tool", Content: "Error: no"}, {Role: "tool", Content: "The tool found can be called now."},
			{Role: "user", Content: "go on"}, {Role: "system", Content: "reminder"},
		}, llm.GenerateOptions{Tools: []llm.Tool{{Name: "f"}, {Name: "found"}}, Variables: map[string]any{"enable_thinking": true, "reasoning_effort": "low"}}},
		`{"max_tokens":8,"top_k":1,"system":"x-anthropic-billing-header: cch=1;rules","messages":[{"role":"user","content":"a"},{"role":"assistant","content":"So"}]}`: {
			[]llm.Message{{Role: "system", Content: "rules"}, {Role: "user", Content: "a"}, {Role: "assistant", Content: "So"}}, llm.GenerateOptions{Continue: true},
		},
	} {
		got := servicetest.Succeed(t, h, path, body)[0]
		c.options.MaxTokens = 8
		want, err := llm.Collect(m.Chat(t.Context(), c.messages, &c.options))
		if err != nil || got.Text("content.0.text") != want.Content || got.Text("content.0.thinking") != want.Reasoning || got.Text("stop_reason") != "max_tokens" {
			t.Errorf("got %v, want %+v, %v", got, want, err)
		}
		if count := servicetest.Succeed(t, h, path+"/count_tokens", body)[0].Int("input_tokens"); count != want.Usage.Prompt || got.Int("usage.input_tokens") != count {
			t.Errorf("%d tokens were counted and %d used, not %d", count, got.Int("usage.input_tokens"), want.Usage.Prompt)
		}
	}
}

func TestEvents(t *testing.T) {
	_, h := serve(t, 1024)
	const words = `"output_config":{"format":{"type":"json_schema","schema":{"const":"some words"}}}`
	for _, c := range []struct{ fields, delta, whole, want, reason string }{
		{`"max_tokens":99,` + words, "text", "text", `"some words"`, "end_turn"},
		{`"max_tokens":99,"stop_sequences":["x"," w"],` + words, "text", "text", `"some`, "stop_sequence w"},
		{`"max_tokens":9,"thinking":{"type":"enabled","budget_tokens":1024}`, "thinking", "thinking", "", "max_tokens"},
		{`"max_tokens":999,"tools":[` + tool + `],"tool_choice":{"type":"tool","name":"f"}`, "partial_json", "input", `{"a":"long enough to come in parts"}`, "tool_use"},
	} {
		body := `{` + hello + `,"temperature":0,` + c.fields
		whole, events := servicetest.Succeed(t, h, path, body+`}`)[0], servicetest.Succeed(t, h, path, body+`,"stream":true}`)
		types, joined := servicetest.Outline(events, "delta."+c.delta)
		if types != "message_start content_block_start content_block_delta content_block_stop message_delta message_stop" || len(events) < 7 {
			t.Errorf("%s: the %d events are %s", c.fields, len(events), types)
		}
		end := events[len(events)-2]
		if joined != whole.Text("content.0."+c.whole) || !strings.HasSuffix(joined, c.want) || end.Int("usage.output_tokens") != whole.Int("usage.output_tokens") ||
			end.Text("delta.stop_reason")+end.Text("delta.stop_sequence") != c.reason || whole.Text("stop_reason")+whole.Text("stop_sequence") != c.reason {
			t.Errorf("%s: the parts are %q and end with %v; the body is %v", c.fields, joined, end, whole)
		}
	}
}

func TestOmittedThinkingComesBack(t *testing.T) {
	_, h := serve(t, 1024)
	count := func(display string) (string, int) {
		reply := servicetest.Succeed(t, h, path, `{`+hello+`,"max_tokens":9,"temperature":0,"thinking":{"type":"adaptive","display":"`+display+`"}}`)[0]
		body := fmt.Sprintf(`{"messages":[{"role":"assistant","content":%s},{"role":"user","content":"a"}]}`, reply.Text("content"))
		return reply.Text("content.0.thinking"), servicetest.Succeed(t, h, path+"/count_tokens", body)[0].Int("input_tokens")
	}
	shown, want := count("summarized")
	if omitted, got := count("omitted"); shown == "" || omitted != "" || got != want {
		t.Errorf("%q takes %d tokens, and %q %d", shown, want, omitted, got)
	}
}

func TestNoTokensFillsTheCache(t *testing.T) {
	_, h := serve(t, 1024)
	body := `{"max_tokens":0,"messages":[{"role":"user","content":"` + strings.Repeat("word ", 40) + `"}]}`
	servicetest.Succeed(t, h, path, body)
	if got := servicetest.Succeed(t, h, path, body)[0]; got.Text("content") != "[]" || got.Int("usage.cache_read_input_tokens") == 0 {
		t.Errorf("got %v", got)
	}
}

var refusals = map[string]string{
	`{` + hello + `}`:  "max_tokens",
	`{"max_tokens":1}`: "needs a message",
	`{"max_tokens":1,"messages":[{"role":"tool","content":"a"}]}`:                                               "messages[0].role",
	`{"max_tokens":1,"messages":[{"role":"user"}]}`:                                                             "messages[0].content",
	`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"text"}]}]}`:                                 "no text",
	`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"image"}]}]}`:                                `"image"`,
	`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"tool_result","content":1}]}]}`:              "content[0].content",
	`{"max_tokens":1,"stream":true,"messages":[{"role":"user","content":"` + strings.Repeat("a ", 999) + `"}]}`: "prompt is too long",
	`{"max_tokens":1,` + hello + `,"tools":[{"type":"web_search_20250305","name":"web_search"}]}`:               "web_search_20250305",
	`{"max_tokens":1,` + hello + `,"tool_choice":{"type":"tool"}}`:                                              "tool_choice",
	`{"max_tokens":1,` + hello + `,"mcp_servers":[{}]}`:                                                         "mcp_servers",
	`{"max_tokens":1,` + hello + `,"context_management":{"edits":[{"type":"clear_tool_uses_20250919"}]}}`:       "clear_tool_uses",
	`{"max_tokens":1,` + hello + `,"temperature":-1}`:                                                           "temperature",
}

func TestRefusals(t *testing.T) {
	_, h := serve(t, 256)
	for body, want := range refusals {
		status, got := servicetest.Post(t, h, path, body)
		if e := got[0]; status != 400 || e.Text("type") != "error" || e.Text("error.type") != "invalid_request_error" || !strings.Contains(e.Text("error.message"), want) {
			t.Errorf("%.100s: got %d and %v, want %q", body, status, e, want)
		}
	}
	h = anthropic.RequireKey("key", h)
	if status, got := servicetest.Post(t, h, path, "{}", "X-Api-Key", "guess"); status != 401 || got[0].Text("error.type") != "authentication_error" {
		t.Errorf("with a wrong key: %d, %v", status, got)
	}
	if status, got := servicetest.Post(t, h, "/v1/other", "{}", "X-Api-Key", "key"); status != 404 || got[0].Text("error.type") != "not_found_error" {
		t.Errorf("at a wrong path: %d, %v", status, got)
	}
}

func FuzzRequest(f *testing.F) {
	for body := range refusals {
		f.Add(body[:min(len(body), 500)])
	}
	f.Add(claudeCode)
	f.Add(`{"max_tokens":9,"stream":true,"tools":[` + tool + `],"tool_choice":{"type":"any"},"stop_sequences":["a"],` + hello + `}`)
	f.Add(`{"max_tokens":0,"messages":[{"role":"system","content":[{"type":"tool_addition","tool":{"definition":` + tool + `}}]},{"role":"assistant","content":[]}]}`)
	_, h := serve(f, 1024)
	f.Fuzz(func(t *testing.T, body string) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "POST", path, strings.NewReader(body)))
		if all, err := servicetest.Decode(w); err != nil || all[len(all)-1].Text("error.type") == "api_error" {
			t.Errorf("status %d, %v: %s", w.Code, err, w.Body)
		}
	})
}
