package chat

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// eachTemplate runs a subtest for every shared template, and for one without a system role.
func eachTemplate(t *testing.T, test func(t *testing.T, f *Format)) {
	t.Run("no-system", func(t *testing.T) {
		test(t, newFormat(t, `{% for m in messages if m.role != 'system' %}{{ m.role + ': ' + m.content + '\n' }}{% endfor %}`))
	})
	for name, source := range realTemplates(t) {
		t.Run(name, func(t *testing.T) { test(t, newFormat(t, source)) })
	}
}

// drawHistory returns a request, its texts, and those of them whose order every template can keep.
func drawHistory(t *rapid.T) (r Request, texts, ordered []string) {
	text := func() string {
		texts = append(texts, fmt.Sprintf("text%dx", len(texts)))
		return texts[len(texts)-1]
	}
	if rapid.Bool().Draw(t, "tools") {
		r.Tools = []Tool{{Name: "f", Description: text()}}
	}
	ids := rapid.SampledFrom([]string{"", "1", "call_2", "abcdefghi"})
	for range rapid.IntRange(1, 9).Draw(t, "messages") {
		m := Message{Role: rapid.SampledFrom([]string{"user", "assistant", "tool", "user", "assistant", "system", "developer"}).Draw(t, "role")}
		if rapid.IntRange(0, 3).Draw(t, "text") < 3 {
			m.Content = text()
		}
		switch m.Role {
		case "tool":
			m.ToolCallID = ids.Draw(t, "id")
		case "assistant":
			m.Reasoning = rapid.SampledFrom([]string{"", "hm"}).Draw(t, "reasoning")
			for range rapid.IntRange(0, 2).Draw(t, "calls") {
				arguments := rapid.SampledFrom([]string{`{"a":"%s"}`, `{"a":"%s`, `["%s"]`, `"%s"`, "%s", "null", "", " \n", "12"}).Draw(t, "arguments")
				if strings.Contains(arguments, "%s") {
					arguments = fmt.Sprintf(arguments, text())
				}
				m.ToolCalls = append(m.ToolCalls, Call{ID: ids.Draw(t, "id"), Name: "f", Arguments: arguments})
			}
		}
		if r.Messages = append(r.Messages, m); isUser(m) || m.isAnswer() {
			ordered = append(ordered, m.Content)
		}
	}
	return r, texts, ordered
}

func TestEveryTextOfAnyHistoryReachesThePrompt(t *testing.T) {
	eachTemplate(t, func(t *testing.T, f *Format) {
		rapid.Check(t, func(t *rapid.T) {
			r, texts, ordered := drawHistory(t)
			if r.Continue = rapid.Bool().Draw(t, "continue"); r.Continue {
				r.Messages = append(r.Messages, Message{Role: "assistant", Content: "so far, "})
			}
			prompt, err := f.Render(r)
			if err != nil {
				t.Fatalf("%v, for %+v", err, r.Messages)
			}
			rest, found := prompt.String(), false
			for _, text := range texts {
				if !strings.Contains(rest, text) {
					t.Fatalf("%s of %+v is missing from %q", text, r.Messages, prompt)
				}
			}
			for _, text := range ordered {
				if _, rest, found = strings.Cut(rest, text); !found {
					t.Fatalf("%s of %+v is out of order in %q", text, r.Messages, prompt)
				}
			}
			if r.Continue && !strings.HasSuffix(rest, "so far, ") {
				t.Fatalf("the prompt to continue is %q", prompt)
			}
		})
	})
}

func TestOrdinaryHistoriesAreLeftAlone(t *testing.T) {
	r := Request{Messages: []Message{{Role: "system", Content: "s"}, {Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}, {Role: "user", Content: "c"}}}
	eachTemplate(t, func(t *testing.T, f *Format) {
		got, err := f.Render(r)
		if want, refused := f.render(r); err != nil || got != want && refused == nil && !strings.HasSuffix(t.Name(), "no-system") {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
	if f := newFormat(t, chatML); len(f.repairs[false]()) > 0 {
		t.Error("a template that shows any history has repairs")
	}
}

func TestContinuing(t *testing.T) {
	f := newFormat(t, realTemplate(t, "Qwen3.5-4B"))
	for _, c := range []struct {
		last                 Message
		end, text, reasoning string
	}{
		{Message{Content: "1,"}, "assistant\n<think>\n\n</think>\n\n1,", " 2</think>3", ""},
		{Message{Reasoning: "1,"}, "assistant\n<think>\n1,", "3", " 2"},
	} {
		c.last.Role = "assistant"
		turn := prepare(t, f, Request{Messages: []Message{{Role: "user"}, c.last}, Continue: true})
		prompt, _ := spell(f, turn.Prompt)
		if d := turn.Finish(" 2</think>3"); !strings.HasSuffix(prompt, c.end) || d.Text != c.text || d.Reasoning != c.reasoning {
			t.Errorf("after %q came %+v", prompt, d)
		}
	}
}

func TestOneOfIsExact(t *testing.T) {
	f := newFormat(t, realTemplate(t, "Qwen-Qwen3-0.6B"))
	turn := prepare(t, f, Request{Messages: []Message{{Role: "user"}}, OneOf: []string{"yes", "a.b"}})
	for reply, want := range map[string]bool{"yes": true, "<think>hm</think>\n\na.b": true, " yes": false, "axb": false, `"yes"`: false} {
		fork, err := turn.Fork()
		if err != nil {
			t.Fatal(err)
		}
		if _, ok := play(t, f, fork, reply); ok != want {
			t.Errorf("%q is allowed: %v", reply, ok)
		}
	}
}
