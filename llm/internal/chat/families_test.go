package chat

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

const gemma4, gptOSS = "google-gemma-4-31B-it", "openai-gpt-oss-120b"

func TestRenderedCallsParseBack(t *testing.T) {
	const (
		arguments = `{"text":"\n a \"<b>\" é\\\n","digits":"12","count":-3,"flag":true,"nothing":null,"list":[1.5,"x",{"k":false}]}`
		schema    = `{"type":"object","properties":{"text":{"type":"string","description":""},"digits":{"type":"string","description":""},
			"count":{"type":"integer","description":""},"flag":{"type":"boolean","description":""},"nothing":{"description":"","type":"null"},"list":{"type":"array","description":""}}}`
	)
	// In each template's text, the call is from the last of the first string to the next of the second.
	for name, ends := range map[string][2]string{
		"Qwen-Qwen3-0.6B":                      {"<tool_call>", "<|im_end|>"},
		"Qwen3.5-4B":                           {"<think>\n\n</think>", "<|im_end|>"},
		"trl-qwen3_6":                          {"<think>\n\n</think>", "<|im_end|>"},
		"Qwen3-Coder":                          {"<tool_call>", "<|im_end|>"},
		"meta-llama-Llama-3.1-8B-Instruct":     {`{"name"`, "<|eot_id|>"},
		"mistralai-Mistral-Nemo-Instruct-2407": {"[TOOL_CALLS]", "</s>"},
		"Mistral-Small-3.2-24B-Instruct-2506":  {"[TOOL_CALLS]", "</s>"},
		gemma4:                                 {"<|tool_call>", "<|tool_response>"},
		gptOSS:                                 {" to=functions.", "<|call|>"},
		"trl-gemma3":                           {"<tool_call>", "<end_of_turn>"},
		"microsoft-Phi-3.5-mini-instruct":      {"<tool_call>", "<|end|>"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFormat(t, realTemplate(t, name))
			r := Request{
				Messages: []Message{
					{Role: "user", Content: "?"},
					{Role: "assistant", ToolCalls: []Call{{ID: "1", Name: "a.b-c", Arguments: arguments}}},
					{Role: "tool", ToolCallID: "1", Content: "!"},
				},
				Tools: []Tool{{Name: "a.b-c", Parameters: []byte(schema)}},
			}
			text, _ := spell(f, prepare(t, f, r).Prompt)
			reply, _, _ := strings.Cut(text[strings.LastIndex(text, ends[0]):], ends[1])
			r.Messages, r.RequireTool = r.Messages[:1], true
			d, allowed := play(t, f, prepare(t, f, r), strings.TrimPrefix(reply, "<think>"))
			if !allowed || d.Text != "" || len(d.Calls) != 1 || d.Calls[0].Name != "a.b-c" || !reflect.DeepEqual(decode(t, d.Calls[0].Arguments), decode(t, arguments)) {
				t.Errorf("%q is allowed: %v, and gives %+v", reply, allowed, d)
			}
		})
	}
}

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
