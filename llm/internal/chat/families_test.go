package chat

import (
	"encoding/json"
	"strings"
	"testing"
)

const gemma4, gptOSS = "google-gemma-4-31B-it", "openai-gpt-oss-120b"

func decode(t *testing.T, text string) (v any) {
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestSchemaFollowsReasoningInChannels(t *testing.T) {
	for name, reply := range map[string]string{
		gemma4: "<|channel>thought\nhm<channel|>42",
		gptOSS: "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>42",
	} {
		f := newFormat(t, realTemplate(t, name))
		r := Request{Messages: []Message{{Role: "user", Content: "?"}}, Schema: []byte(`{"type":"integer"}`), Vars: map[string]any{"enable_thinking": true}}
		if d, ok := play(t, f, prepare(t, f, r), reply); !ok || d.Reasoning != "hm" || d.Text != "42" {
			t.Errorf("%s: got %+v, %v", name, d, ok)
		}
		if _, ok := play(t, f, prepare(t, f, r), reply+"x"); ok {
			t.Errorf("%s: 42x was allowed", name)
		}
	}
}

// Given this conversation as it is, each of these templates drops a part or refuses it.
func TestNothingIsDropped(t *testing.T) {
	r := Request{
		Messages: []Message{
			{Role: "system", Content: "rule-1"}, {Role: "developer", Content: "rule-2"}, {Role: "user", Content: "question"},
			{Role: "assistant", Reasoning: "thought", Content: "remark", ToolCalls: []Call{{ID: "1", Name: "first"}, {ID: "2", Name: "second"}}},
			{Role: "tool", ToolCallID: "2", Content: "result-2"}, {Role: "tool", ToolCallID: "1", Content: "result-1"},
		},
		Tools: []Tool{{Name: "first"}, {Name: "second"}},
	}
	for name, parts := range map[string]string{
		gptOSS:                             "thought remark to=functions.first functions.first result-1 to=functions.second functions.second result-2 <|start|>assistant",
		gemma4:                             "thought remark call:first call:second response:second result-2 response:first result-1 <tool_response|>",
		"meta-llama-Llama-3.2-3B-Instruct": `remark "first" result-1 "second" result-2 <|end_header_id|>`,
		"Qwen3.5-4B":                       "thought remark =first =second result-2 result-1 <think>",
		"trl-gemma3":                       `remark "first" "second" result-2 result-1 model`,
	} {
		f := newFormat(t, realTemplate(t, name))
		text, _ := spell(f, prepare(t, f, r).Prompt)
		rest, found := text, true
		for part := range strings.FieldsSeq("rule-1 rule-2 question " + parts) {
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Fatalf("%s: %s is missing or out of order in %q", name, part, text)
			}
		}
		if strings.TrimSpace(rest) != "" {
			t.Errorf("%s: the prompt goes on with %q", name, rest)
		}
	}
}
