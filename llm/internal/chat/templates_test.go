package chat

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm/internal/toolcall"
)

var moreTemplates = flag.String("templates", "", "a `folder` with more chat templates, such as llama.cpp's models/templates")

// realTemplates returns the sources of published templates, by name.
func realTemplates(t *testing.T) map[string]string {
	folders := []string{testenv.Data(t, "templates"), testenv.Data(t, "requests")}
	if *moreTemplates != "" {
		folders = append(folders, *moreTemplates)
	}
	sources := map[string]string{}
	for _, folder := range folders {
		paths, _ := filepath.Glob(filepath.Join(folder, "*.jinja"))
		if paths == nil {
			t.Fatalf("%s has no templates", folder)
		}
		for _, path := range paths {
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			sources[strings.TrimSuffix(filepath.Base(path), ".jinja")] = string(source)
		}
	}
	return sources
}

var (
	// withoutTools are the templates that have no format of calls.
	withoutTools = strings.Fields("HuggingFaceTB-SmolLM3-3B microsoft-Phi-3.5-mini-instruct trl-gemma3 trl-llama3 google-gemma-2-2b-it llama-cpp-rwkv-world")
	// exceptions have one that we do not read.
	exceptions = []string{"meetkai-functionary-medium-v3.2"}
	// oneAtATime are in the names of those that have one call to a message.
	oneAtATime = []string{"meta-llama", "gpt-oss", "GigaChat"}
	// singleQuoted write Python's single quotes, which are read but not enforced.
	singleQuoted = []string{"ByteDance-Seed-OSS", "LFM2.5-8B-A1B"}
)

// renderedReply returns what a template writes for an assistant's message, after the
// prompt that asks for it and up to its result. The end of its turn is included.
func renderedReply(t *testing.T, f *Format, r Request, m Message) string {
	r.Messages = append(slices.Clip(r.Messages), m)
	for _, c := range m.ToolCalls {
		r.Messages = append(r.Messages, Message{Role: "tool", ToolCallID: c.ID, Content: "RESULT"})
	}
	text, _ := spell(f, prepare(t, f, r).Prompt)
	_, text, _ = strings.Cut(text, "QUESTION")
	text, _, _ = strings.Cut(text, "RESULT")
	start := strings.Index(text, f.calls.Markers[0])
	switch {
	case f.calls == toolcall.Harmony:
		start = strings.Index(text, " to=")
	case f.calls.Markers[0] == "":
		start = strings.Index(text, "{")
	}
	if start < 0 {
		t.Fatalf("no call in %q", text)
	}
	return text[start:]
}

func TestRenderedCallsParseBack(t *testing.T) {
	const (
		arguments = `{"text":"\n a \"<b>\" it's é\\\n","digits":"12","count":-3,"flag":true,"nothing":null,"list":[1.5,"x",{"k":false}]}`
		schema    = `{"type":"object","properties":{"text":{"type":"string","description":""},"digits":{"type":"string","description":""},
			"count":{"type":"integer","description":""},"flag":{"type":"boolean","description":""},"nothing":{"description":"","type":"integer","nullable":true},"list":{"type":"array","description":""}}}`
	)
	for name, source := range realTemplates(t) {
		t.Run(name, func(t *testing.T) {
			f := newFormat(t, source)
			if f.native == (slices.Contains(withoutTools, name) || slices.Contains(exceptions, name)) {
				t.Fatalf("its own format is used: %v", f.native)
			}
			r := Request{Messages: []Message{{Role: "user", Content: "QUESTION"}}, Tools: []Tool{{Name: "a.b-c", Parameters: []byte(schema)}, {Name: "g"}}}
			calls := []Call{{ID: "1", Name: "a.b-c", Arguments: arguments}, {ID: "2", Name: "g", Arguments: "{}"}}
			check := func(how string, got, want []Call) {
				if !slices.EqualFunc(got, want, func(a, b Call) bool {
					return a.Name == b.Name && reflect.DeepEqual(decode(t, a.Arguments), decode(t, b.Arguments))
				}) {
					t.Errorf("%s: got %q", how, got)
				}
			}
			// thought closes any reasoning that the prompt has opened, or else has some.
			thought := func(turn *Turn) (text, reasoning string) {
				switch {
				case turn.Thinking:
					return "hm" + f.tags.Close, "hm"
				case turn.Open != "" && !turn.Thought:
					return f.tags.Open + "hm" + f.tags.Close, "hm"
				}
				return "", ""
			}

			// Two calls, in a free reply.
			reply, turn := renderedReply(t, f, r, Message{Role: "assistant", ToolCalls: calls}), prepare(t, f, r)
			before, reasoning := thought(turn)
			d, _ := play(t, f, turn, before+reply)
			want := calls
			if slices.ContainsFunc(oneAtATime, func(part string) bool { return strings.Contains(name, part) }) {
				want = calls[:1]
			}
			check(fmt.Sprintf("%q", reply), d.Calls, want)
			if d.Reasoning != reasoning {
				t.Errorf("the reasoning is %q", d.Reasoning)
			}

			// One call, which the grammar must allow up to the end of the turn, and with nothing left over.
			if calls = calls[:1]; slices.Contains(singleQuoted, name) {
				calls[0].Arguments = `{"count":-3,"flag":true}`
			}
			reply = before + renderedReply(t, f, r, Message{Role: "assistant", ToolCalls: calls})
			r.RequireTool = true
			reply = reply[:longestAllowed(t, f, prepare(t, f, r), reply)]
			for _, r.RequireTool = range []bool{true, false} {
				r.Tools[0].Strict = true
				d, allowed := play(t, f, prepare(t, f, r), reply)
				if check(fmt.Sprintf("enforced %q", reply), d.Calls, calls); !allowed || d.Text != "" || d.Reasoning != reasoning {
					t.Errorf("%q is allowed: %v, and gives %+v", reply, allowed, d)
				}
				if _, allowed := play(t, f, prepare(t, f, r), strings.Replace(reply, "-3", "-3.5", 1)); allowed {
					t.Errorf("a fraction is allowed in %q", reply)
				}
			}
		})
	}
}

// Some templates fail on a schema that lacks what their authors always wrote.
func TestToolsAsClientsSendThem(t *testing.T) {
	for name, source := range realTemplates(t) {
		f := newFormat(t, source)
		for _, schema := range []string{
			`{"type":"object"}`,
			`{"type":"object","properties":{"canary":{"type":"string"}}}`,
			`{"type":"object","properties":{"canary":{"type":["string","null"],"description":"d"}},"required":["canary"]}`,
			`{"type":"object","properties":{"canary":{"anyOf":[{"type":"integer"},{"type":"null"}],"default":null}}}`,
			`{"type":"object","properties":{"canary":{"type":"array","items":{"$ref":"#/$defs/p"}},"o":{"type":"object"}},"$defs":{"p":{"enum":[1,2]}}}`,
		} {
			prompt, err := f.Render(Request{Messages: []Message{{Role: "user", Content: "?"}}, Tools: []Tool{{Name: "tool_f", Parameters: []byte(schema)}}})
			if err != nil || !strings.Contains(prompt.String(), "tool_f") || strings.Contains(schema, "canary") && !strings.Contains(prompt.String(), "canary") {
				t.Errorf("%s with %s: %v", name, schema, err)
			}
		}
	}
}

// longestAllowed returns the length of the longest start of text with which a turn may end.
func longestAllowed(t *testing.T, f *Format, turn *Turn, text string) (longest int) {
	n := 0
	for _, id := range replyTokens(f, text) {
		if allows(t, turn, f.tokenizer.EOS()) {
			longest = n
		}
		if !allows(t, turn, id) {
			break
		}
		turn.Constraint.Accept(id)
		n += len(turn.Piece(id))
	}
	return longest
}

func TestMarkedAnswers(t *testing.T) {
	for source, reply := range map[string]string{
		"<|START_THINKING|><|END_THINKING|><|START_RESPONSE|><|END_RESPONSE|>": "<|START_THINKING|>hm<|END_THINKING|><|START_RESPONSE|>42<|END_RESPONSE|>",
		"<|calls|><|flush|><|think|><|content|><|end|><|begin|>assistant":      "<|think|>hm<|end|><|begin|>assistant<|content|>42",
		"[BEGIN FINAL RESPONSE]Here are my reasoning steps:\n":                 "hm\n[BEGIN FINAL RESPONSE]\n42\n[END FINAL RESPONSE]",
	} {
		f := newFormat(t, source)
		for _, schema := range []string{"", `{"type":"integer"}`} {
			turn := prepare(t, f, Request{Messages: []Message{{Role: "user"}}, Schema: []byte(schema)})
			if d, ok := play(t, f, turn, reply); !ok || d.Reasoning != "hm" || d.Text != "42" {
				t.Errorf("%q with the schema %q: got %+v, %v", reply, schema, d, ok)
			}
		}
	}
}

// Kimi's own template writes a call's id, and no name.
func TestIDsNameTheirCalls(t *testing.T) {
	f := newFormat(t, `{{ tools }}{% for m in messages %}{% for c in m.tool_calls %}<|tool_calls_section_begin|><|tool_call_begin|>{{ c.id }}`+
		`<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|><|tool_calls_section_end|>{% endfor %}{{ m.tool_call_id }} {{ m.content }}{% endfor %}`)
	r := roundTrip("")
	r.Messages = append(r.Messages, r.Messages[2:]...)
	if text, _ := spell(f, prepare(t, f, r).Prompt); strings.Count(text, "functions.f:0") != 2 || strings.Count(text, "functions.f:1") != 2 {
		t.Errorf("got %q", text)
	}
	r.Tools[0].Name = "a:b"
	if _, err := f.Render(r); err == nil || !strings.Contains(err.Error(), "ends a name") {
		t.Errorf("a name with a colon: %v", err)
	}
}
