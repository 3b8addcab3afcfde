package toolcall

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

var think = Tags{Open: "<think>", Close: "</think>"}

// A result has each call as its name followed by its arguments.
type result struct{ text, reasoning, calls string }

// parse feeds a reply in parts of size characters.
func parse(t *testing.T, o Options, reply string, size int) (r result) {
	streamed := map[string]string{}
	add := func(d Delta) {
		r.text, r.reasoning = r.text+d.Text, r.reasoning+d.Reasoning
		for _, part := range d.Parts {
			if streamed[part.ID] += part.Arguments; !utf8.ValidString(part.Arguments) {
				t.Errorf("invalid UTF-8 in %+v", part)
			}
		}
		for _, c := range d.Calls {
			if r.calls += c.Name + c.Arguments; len(c.ID) != IDLength || !json.Valid([]byte(c.Arguments)) || streamed[c.ID] != c.Arguments {
				t.Errorf("a bad call: %+v, which streamed as %q", c, streamed[c.ID])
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

func write(f *Format, calls ...Call) string {
	var text strings.Builder
	f.Write(calls, func(piece string, _ bool) { text.WriteString(piece) })
	return text.String()
}

// find returns the first format in which a call of f holds text.
func find(text string) *Format {
	return formats[slices.IndexFunc(formats, func(f *Format) bool { return strings.Contains(write(f, Call{Name: "f"}), text) })]
}

var (
	tools = map[string][]byte{"f": []byte(`{"not":{},"$defs":{"s":{"type":"string","format":"iri"}},"properties":{
		"s":{"$ref":"#/$defs/s"},"n":{"type":"integer"},"maybe":{"anyOf":[{"type":"string"},{"type":"null"}]},"e":{"enum":["1"]}}}`)}

	hermes  = Options{Tags: think, Format: Hermes, Tools: tools}
	llama   = Options{Format: formats[len(formats)-1], Tools: tools}
	list    = Options{Format: find("[TOOL_CALLS]"), Tools: tools}
	named   = Options{Format: find("[ARGS]"), Tools: tools}
	qwen    = Options{Tags: think, Format: find("<tool_call>\n<function=f"), Tools: tools}
	gemma   = Options{Tags: Tags{Open: "<|channel>thought", Close: "<channel|>"}, Format: find("call:f"), Tools: tools}
	glm     = Options{Tags: think, Format: find("<tool_call>f"), Tools: tools}
	python  = Options{Format: find("<|tool_call_start|>"), Tools: tools}
	dsml    = Options{Format: find("DSML"), Tools: tools}
	kimi    = Options{Format: find("functions.f"), Tools: tools}
	command = Options{Format: find("Action:"), Tools: tools}
	cohere  = Options{Tags: Tags{"<T>", "</T>", "<R>", "</R>"}, Format: find("START_ACTION"), Tools: tools}
	harmony = Options{Format: Harmony, Tools: tools}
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
	{list, `[TOOL_CALLS] [{"name": "f", "arguments": {}, "id": "abc"}, {"name": "g"}]`, result{calls: "f{}g{}"}},
	{named, `[1] [TOOL_CALLS]f[CALL_ID]abc[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}`, result{text: "[1]", calls: `f{"a":1}g{}`}},
	{named, `[TOOL_CALLS]f[AR`, result{text: `[TOOL_CALLS]f[AR`}},

	{
		qwen, "Wait.\n\n<tool_call>\n<function=f>\n<parameter=s>\n\n 12</function></tool_call>\n\n</parameter>\n<parameter=n>\n12\n</parameter>\n</function>\n</tool_call>\n" +
			"<tool_call><function=g><parameter=a>True</parameter>\n <parameter=b>[1, \"</parameter>\"]</parameter>\n<parameter=c>two words</parameter>\n</function>",
		result{text: "Wait.", calls: `f{"s":"\n 12</function></tool_call>\n","n":12}g{"a":true,"b":[1,"</parameter>"],"c":"two words"}`},
	},
	{
		qwen, "<tool_call><function=f><parameter=s>12</parameter>\n<parameter=maybe>12</parameter>\n<parameter=e>1</parameter>\n<parameter=n>x</parameter>\n</function></tool_call>" +
			"<tool_call><function=f><parameter=maybe>None</parameter>\n<parameter=s>\n</parameter></function></tool_call>",
		result{calls: `f{"s":"12","maybe":"12","e":"1","n":"x"}f{"maybe":null,"s":""}`},
	},
	{qwen, "<tool_call> no <tool_call><function=f></function>", result{text: "<tool_call> no", calls: "f{}"}},
	{qwen, "<tool_call><function=f>?</function></tool_call>", result{text: "<tool_call><function=f>?</function></tool_call>"}},
	{qwen, "<tool_call><function=f><parameter=s>cut</function>", result{text: "<tool_call><function=f><parameter=s>cut</function>"}},

	{
		gemma, "<|channel>thought\nhm\n<channel|>So<|tool_call>" + `call:f{a b:[-1.5e3, None,{<|"|>k:<|"|>:true}],s:<|"|>"},<tool_call|>\<|"|>}<tool_call|><|tool_call>call:g{}`,
		result{"So", "hm", `f{"a b":[-1.5e3,null,{"k:":true}],"s":"\"},<tool_call|>\\"}g{}`},
	},
	{gemma, "<|tool_call>call:f{a:word}<tool_call|> b", result{text: "<|tool_call>call:f{a:word}<tool_call|> b"}},
	{gemma, `<|tool_call>call:f{a:<|"|>cut}`, result{text: `<|tool_call>call:f{a:<|"|>cut}`}},

	{hermes, `<tool_call>{'name': 'f', 'arguments': {'s': 'it's "\x41\'" C:\dir', 'a': [True]}}`, result{calls: `f{"s":"it's \"A'\" C:\\dir","a":[true]}`}},
	{
		glm, "<tool_call>f<arg_key>s</arg_key><arg_value>\n1</arg_value> </arg_value><arg_key>n</arg_key>\n<arg_value>1</arg_value></tool_call>\n<tool_call>g\n</tool_call>",
		result{calls: `f{"s":"\n1</arg_value> ","n":1}g{}`},
	},
	{glm, "<tool_call> is a tag", result{text: "<tool_call> is a tag"}},
	{python, `<|tool_call_start|>[f(s="a\n)", n=-1), g(a={'k': [None]}), h()]<|tool_call_end|>Wait.`, result{text: "Wait.", calls: `f{"s":"a\n)","n":-1}g{"a":{"k":[null]}}h{}`}},
	{python, `<|tool_call_start|>[f(1)]<|tool_call_end|>`, result{text: `<|tool_call_start|>[f(1)]<|tool_call_end|>`}},
	{
		dsml, `<｜DSML｜function_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="n" string="true">1</｜DSML｜parameter>` + "\n" +
			`<｜DSML｜parameter name="s" string="false">1</｜DSML｜parameter>` + "\n" + `</｜DSML｜invoke><｜DSML｜invoke name="g"></｜DSML｜invoke></｜DSML｜function_calls>`,
		result{calls: `f{"n":"1","s":1}g{}`},
	},
	{
		kimi, "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_call_begin|>functions.g:1 no",
		result{text: "<|tool_call_begin|>functions.g:1 no", calls: "f{}"},
	},
	{command, "Action: none. Action: ```json\n[\n" + `{"tool_name": "f", "parameters": {}}, {"parameters": {"a": 1}, "tool_name": "g"}` + "\n]\n```", result{text: "Action: none.", calls: `f{}g{"a":1}`}},
	{cohere, "<T>hm</T><R>a <R b</R>", result{text: "a <R b", reasoning: "hm"}},

	{Options{Format: Harmony}, "<|channel|>analysis<|message|>hm <|<|end|><|start|>assistant<|channel|>final<|message|>Yes.", result{text: "Yes.", reasoning: "hm <|"}},
	{
		harmony, "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>" + `{"s": "<|end|>"}`,
		result{text: "Wait.", calls: `f{"s":"<|end|>"}`},
	},
	{
		harmony, " to=functions.g<|channel|>commentary json<|message|>{}<|end|><|start|>assistant<|channel|>analysis to=f<|message|>{}",
		result{calls: "g{}f{}"},
	},
	{harmony, "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>analysis to=python code<|message|>b<|end|><|start|>assis", result{reasoning: "a\n\nb"}},
	{harmony, `<|channel|>commentary to=functions.f<|message|>{"cut`, result{text: `{"cut`}},
	{harmony, "to begin with", result{text: "to begin with"}},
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

func TestArgumentsStreamAndACutCallIsNotText(t *testing.T) {
	long := strings.Repeat("é word ", 100)
	want := `{"n":1,"s":"` + long + `"}`
	for _, c := range []struct {
		options    Options
		start, end string
	}{
		{hermes, `<tool_call>{"name": "f", "arguments": {"n": 1, "s": "`, `"}}</tool_call>`},
		{llama, `{"name": "f", "parameters": {"n": 1, "s": "`, `"}}`},
		{list, `[TOOL_CALLS][{"name": "f", "arguments": {"n": 1, "s": "`, `"}}]`},
		{named, `[TOOL_CALLS]f[ARGS]{"n": 1, "s": "`, `"}`},
		{qwen, "<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n<parameter=s>\n", "\n</parameter>\n</function>"},
		{gemma, `<|tool_call>call:f{n:1,s:<|"|>`, `<|"|>}<tool_call|>`},
		{glm, "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value><arg_key>s</arg_key><arg_value>", "</arg_value></tool_call>"},
		{python, `<|tool_call_start|>[f(n=1, s='`, `')]<|tool_call_end|>`},
		{kimi, `<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"n": 1, "s": "`, `"}<|tool_call_end|>`},
		{harmony, `<|channel|>commentary to=functions.f<|message|>{"n": 1, "s": "`, `"}`},
	} {
		reply := []rune(c.start + long + c.end)
		play := func(o Options, n int) (text, arguments string, ids map[string]bool) {
			p, ids := NewParser(o), map[string]bool{}
			for i := range n + 1 {
				var d Delta
				if i < n {
					d = p.Parse(string(reply[i]))
				} else {
					d = p.Cut("")
				}
				for text += d.Text; len(d.Parts) > 0; d.Parts = d.Parts[1:] {
					if arguments, ids[d.Parts[0].ID] = arguments+d.Parts[0].Arguments, true; len(d.Parts[0].Arguments) > 40 {
						t.Errorf("%s: %q was held back", c.start, d.Parts[0].Arguments)
					}
				}
			}
			return text, arguments, ids
		}
		if text, got, ids := play(c.options, len(reply)); text != "" || got != want || len(ids) != 1 {
			t.Errorf("%s: got %q and %q, in the calls %v", c.start, text, got, ids)
		}
		if text, got, _ := play(c.options, len(reply)/2); text != "" || len(got) < len(want)/3 || !strings.HasPrefix(want, got) {
			t.Errorf("%s: half of it gave %q and %q", c.start, text, got)
		}
		c.options.MustCall = true
		for n := range len(c.start) {
			if text, got, _ := play(c.options, n); text != "" || !strings.HasPrefix(want, got) {
				t.Errorf("%q gave %q and %q", string(reply[:n]), text, got)
			}
		}
	}
}

func TestWrittenCallsAreRecognizedAndRead(t *testing.T) {
	for _, f := range formats {
		arguments := `{"a": "` + probeValue + `"}`
		if e := f.elements; e != nil {
			arguments = e.KeyOpen + "a" + e.KeyClose + e.String + e.Padding + probeValue + e.Padding + e.Close + "\n"
		} else if f == python.Format {
			arguments = `(a="` + probeValue + `")`
		} else if f == gemma.Format {
			arguments = `{a:<|"|>` + probeValue + `<|"|>}`
		}
		c := Call{"1", Probe.Name, arguments}
		reply := write(f, c, c)
		got := parse(t, Options{Format: f, Tools: map[string][]byte{c.Name: nil}}, reply, 1)
		if Recognize(reply) != f || got != (result{calls: strings.Repeat(c.Name+Probe.Arguments, 2)}) {
			t.Errorf("%q gives %q, and is recognized: %v", reply, got, Recognize(reply) == f)
		}
	}
}

func TestOneCall(t *testing.T) {
	o := hermes
	o.OneCall = true
	d := NewParser(o).Parse(`<tool_call>[{"name": "f"}, {"name": "g"}]</tool_call> more`)
	if !d.Done || len(d.Calls) != 1 || len(d.Parts) != 1 || d.Text != "" {
		t.Errorf("got %+v", d)
	}
}

func TestTextIsNotHeldBack(t *testing.T) {
	for _, o := range []Options{hermes, llama, qwen, gemma, harmony} {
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
		if whole.calls == "" && !o.Thinking && o.Format != Harmony && o.Before == "" && (o.Open == "" || !strings.Contains(reply, o.Open)) && whole.text != reply {
			t.Errorf("the text became %q", whole.text)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, c := range []struct {
		name          string
		options       Options
		start, repeat string
	}{
		{"spaces", hermes, "a", " "},
		{"json", hermes, `<tool_call>{"name": "`, "word "},
		{"mistral-name", named, "[TOOL_CALLS]", "word "},
		{"xml", qwen, "<tool_call><function=f><parameter=s>", "word "},
		{"gemma", gemma, "<|tool_call>call:f{a:[", "1,"},
		{"harmony-header", harmony, "<|channel|>", "word "},
	} {
		for _, tokens := range []int{10000, 100000} {
			b.Run(fmt.Sprintf("%s/%d-tokens", c.name, tokens), func(b *testing.B) {
				for b.Loop() {
					p := NewParser(c.options)
					p.Parse(c.start)
					for range tokens {
						p.Parse(c.repeat)
					}
					p.Finish("")
				}
			})
		}
	}
}
