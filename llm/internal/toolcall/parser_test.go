package toolcall

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

var think = Tags{"<think>", "</think>"}

// A result has each call as its name followed by its arguments.
type result struct{ text, reasoning, calls string }

// parse feeds a reply in parts of size characters.
func parse(t *testing.T, o Options, reply string, size int) (r result) {
	add := func(d Delta) {
		r.text, r.reasoning = r.text+d.Text, r.reasoning+d.Reasoning
		for _, c := range d.Calls {
			if r.calls += c.Name + c.Arguments; len(c.ID) != IDLength || !json.Valid([]byte(c.Arguments)) {
				t.Errorf("a bad call: %+v", c)
			}
		}
		if !utf8.ValidString(d.Text) || !utf8.ValidString(d.Reasoning) {
			t.Errorf("invalid UTF-8 in %+v", d)
		}
	}
	p, rest := NewParser(o), []rune(reply)
	for ; len(rest) > size; rest = rest[size:] {
		add(p.Parse(string(rest[:size])))
	}
	add(p.Finish(string(rest)))
	return r
}

var (
	hermes = Options{Tags: think, Format: Hermes}
	llama  = Options{Format: Llama3, Tools: []string{"f"}}
)

var cases = []struct {
	options Options
	reply   string
	want    result
}{
	{Options{}, " a <think> b ", result{text: " a <think> b "}},
	{Options{Tags: think}, "\n<think>\nsé </thin\n</think>\n\nyes <think> \n", result{text: "yes <think> \n", reasoning: "sé </thin"}},
	{Options{Tags: think}, "<think>\n\n</think>\n\nyes", result{text: "yes"}},
	{Options{Tags: think}, " <thi", result{text: " <thi"}},
	{Options{Tags: think, Thinking: true}, "hm </th", result{reasoning: "hm </th"}},
	{Options{Tags: think, Thinking: true}, "hm</think>ok", result{text: "ok", reasoning: "hm"}},
	{hermes, "a < b <tool_cal ", result{text: "a < b <tool_cal "}},
	{
		hermes, "<think><tool_call>?</think>Looking.\n<tool_call>\n" + `{"name": "f", "arguments": {"s": "}\"</tool_call>\\"}}` +
			"\n</tool_call>\n<tool_call>" + `{"arguments": "{\"n\": 1}", "name": "g"}`,
		result{"Looking.", "<tool_call>?", `f{"s":"}\"</tool_call>\\"}g{"n":1}`},
	},
	{hermes, `<tool_call>[{"name": "f"}, {"name": "g"}]</tool_call> Done.`, result{text: "Done.", calls: "f{}g{}"}},
	{hermes, `a <tool_call>{"name": f}</tool_call> b`, result{text: `a <tool_call>{"name": f}</tool_call> b`}},
	{hermes, `<tool_call>{"name": "f", "arguments": 1}`, result{text: `<tool_call>{"name": "f", "arguments": 1}`}},
	{hermes, `<tool_call> no <tool_call>{"name": "f"}`, result{text: "<tool_call> no", calls: "f{}"}},
	{hermes, `<tool_call>{"name": "f", "argu`, result{text: `<tool_call>{"name": "f", "argu`}},
	{llama, ` {"name": "f", "parameters": {"a": [1]}}`, result{calls: `f{"a":[1]}`}},
	{llama, `{"name": "Ada"} {"name": "f"}`, result{text: `{"name": "Ada"} {"name": "f"}`}},
	{llama, ` See {"name": "f"}`, result{text: ` See {"name": "f"}`}},
	{Options{Format: MistralList}, `[TOOL_CALLS] [{"name": "f", "arguments": {}, "id": "abc"}, {"name": "g"}]`, result{calls: "f{}g{}"}},
	{Options{Format: MistralNamed}, `[1] [TOOL_CALLS]f[CALL_ID]abc[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}`, result{text: "[1]", calls: `f{"a":1}g{}`}},
	{Options{Format: MistralNamed}, `[TOOL_CALLS]f[AR`, result{text: `[TOOL_CALLS]f[AR`}},
}

func TestReplies(t *testing.T) {
	for _, c := range cases {
		for _, size := range []int{1, 2, 5, 1000} {
			if got := parse(t, c.options, c.reply, size); got != c.want {
				t.Errorf("%q in parts of %d:\n got %q\nwant %q", c.reply, size, got, c.want)
			}
		}
	}
}

func TestTextIsNotHeldBack(t *testing.T) {
	for _, o := range []Options{hermes, llama} {
		p := NewParser(o)
		if n := testing.AllocsPerRun(1000, func() {
			if d := p.Parse(" word"); d.Text != " word" {
				t.Fatalf("got %+v", d)
			}
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}

func FuzzParser(f *testing.F) {
	for i, c := range cases {
		f.Add(uint8(i), c.reply)
	}
	f.Fuzz(func(t *testing.T, which uint8, reply string) {
		o, reply := cases[int(which)%len(cases)].options, string([]rune(reply))
		whole := parse(t, o, reply, len(reply))
		if parts := parse(t, o, reply, 1); parts != whole {
			t.Errorf("in parts %q, but whole %q", parts, whole)
		}
		if whole.calls == "" && !o.Thinking && !strings.Contains(reply, "<think>") && whole.text != reply {
			t.Errorf("the text became %q", whole.text)
		}
	})
}
