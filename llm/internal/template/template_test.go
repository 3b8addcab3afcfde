package template

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm/internal/ordered"
)

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parseObject(t testing.TB, data []byte) ordered.Object {
	t.Helper()
	v, err := ordered.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return v.(ordered.Object)
}

func render(source string, variables ordered.Object) (Text, error) {
	t, err := Parse(source)
	if err != nil {
		return Text{}, err
	}
	return t.Render(variables, time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC))
}

// expectedResults holds what Python gives, by template and then by conversation.
func expectedResults(t *testing.T) (expected map[string]map[string]struct{ Out, Err string }) {
	if err := json.Unmarshal(read(t, testenv.Data(t, "templates/expected.json")), &expected); err != nil || len(expected) == 0 {
		t.Fatal("no expected results:", err)
	}
	return expected
}

func TestRealTemplates(t *testing.T) {
	cases := parseObject(t, read(t, testenv.Data(t, "templates/cases.json")))
	for file, results := range expectedResults(t) {
		source := string(read(t, testenv.Data(t, "templates/"+file)))
		for _, source := range []string{source, "\uFEFF" + strings.ReplaceAll(source, "\n", "\r\n")} {
			for _, c := range cases {
				got, err := render(source, c.Value.(ordered.Object))
				want := results[c.Name]
				if _, message, refused := strings.Cut(want.Err, ": "); refused != (err != nil) || refused && !strings.HasSuffix(err.Error(), message) {
					t.Errorf("%s, %s: got the error %v, want %q", file, c.Name, err, want.Err)
				} else if got.String() != want.Out {
					t.Errorf("%s, %s:\n got %q\nwant %q", file, c.Name, got, want.Out)
				}
			}
		}
	}
}

const snippetVariables = `{"s": "héllo", "l": [3, 1, 2], "d": {"b": [1, {}], "a": null}, "f": [1.0, 1e-5, 1e16, 0.1, -0.0],
	"big": 123456789012345678901234567890, "users": [{"name": "x", "age": 2}, {"name": "y", "age": 0}]}`

// snippets returns the lines of snippets.txt, in which ⏎ is a newline.
func snippets(t testing.TB) (sources []string) {
	for line := range strings.Lines(string(read(t, "testdata/snippets.txt"))) {
		sources = append(sources, strings.ReplaceAll(strings.TrimSpace(line), "⏎", "\n"))
	}
	return sources
}

func TestLanguageMatchesJinja2(t *testing.T) {
	sources := snippets(t)
	job, _ := json.Marshal(map[string]any{"sources": sources, "variables": json.RawMessage(snippetVariables)})
	command := exec.Command(testenv.Python(t), "testdata/render.py")
	command.Stdin, command.Stderr = bytes.NewReader(job), os.Stderr
	output, err := command.Output()
	var expected []*string
	if err != nil || json.Unmarshal(output, &expected) != nil {
		t.Fatal(err, string(output))
	}
	for i, source := range sources {
		got, err := render(source, parseObject(t, []byte(snippetVariables)))
		if want := expected[i]; want == nil && err == nil {
			t.Errorf("%s\n got %q, want an error", source, got)
		} else if want != nil && (err != nil || got.String() != *want) {
			t.Errorf("%s\n got %q, %v\nwant %q", source, got, err, *want)
		}
	}
}

// In each result, the untrusted bytes are shown as dots.
func TestTrustFollowsTheBytes(t *testing.T) {
	variables := ordered.Object{{Name: "u", Value: " x,y "}, {Name: "role", Value: Trust("user")}}
	for source, want := range map[string]string{
		`<{{ u }}>`:                                             "<.....>",
		`{{ '<|' + role | upper + '|>' }}`:                      "<|USER|>",
		`{{ ('<' ~ u | trim ~ '>')[:-1] }}`:                     "<...",
		`{{ ('a' + u + 'b').split(',') | join('-') }}`:          "a..-..b",
		`{{ u.replace(',', '<>').strip() }}`:                    ".<>.",
		`{{ ('ab' + u)[::-1] }}`:                                ".....ba",
		`{{ ('a' + u) | upper }}`:                               "......",
		`{{ '<{}>'.format(u) }}{{ u | tojson }}`:                "<.....>.......",
		`{% set t %}a{{ u }}{% endset %}{{ t * 2 }}`:            "a.....a.....",
		`{% macro m(v) %}[{{ v }}]{% endmacro %}{{ m(u[1]) }}`:  "[.]",
		`{% for k in {u: 1, 'k': 2} %}{{ k }}{% endfor %}{{1}}`: ".....k.",
	} {
		text, err := render(source, variables)
		got := []byte(text.String())
		for i := range got {
			if !text.Trusted(i, i+1) {
				got[i] = '.'
			}
		}
		if string(got) != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", source, got, err, want)
		}
	}
}

// Each of these would hang or kill an interpreter without limits.
func TestHostileTemplatesEndInAnError(t *testing.T) {
	const budget = baseBudget / 8 // for a quicker test
	grow := func(start, step, use string) string {
		return fmt.Sprintf(`{%% set n = namespace(v=%s) %%}{%% for _ in range(1000) %%}{%% set n.v = %s %%}{%% endfor %%}%s`, start, step, use)
	}
	forever := func(body string) string {
		return `{% set r = range(10000) %}{% set s = 'a' * 100000 %}{% for i in r %}{% for j in r %}{% for k in r %}{% set _ = i + j + k %}` + body + `{% endfor %}{% endfor %}{% endfor %}`
	}
	for _, source := range []string{
		forever(``), forever(`{{ s }}`), forever(`{{ 'b' in s and 1 or '' }}`), forever(`{% set _ = r | sort %}`), forever(`{% set _ = s[99999] %}`),
		`{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}`,
		`{% macro m(a=m()) %}{% endmacro %}{{ m() }}`,
		`{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}`,
		grow(`'a'`, `n.v + n.v`, ``), grow(`[1]`, `n.v + n.v`, ``), grow(`'"'`, `n.v | tojson`, ``), grow(`2`, `n.v * n.v`, ``),
		grow(`[]`, `[n.v]`, `{{ n.v }}`), grow(`[]`, `[n.v, n.v] if _ < 100 else n.v`, `{{ n.v == n.v }}`),
		`{{ 'a' * 999999999999 }}`, `{{ [1] * 999999999999 }}`, `{{ range(999999999999) }}`, `{{ [[1]] | tojson(indent=999999999999) }}`,
		`{{ 'aaaa'` + strings.Repeat(` | replace('a', 'aaaaaaaaaaaaaaaa')`, 20) + ` }}`,
		`{{ ('a' * 400000).strip('b' * 400000 + 'a') }}`,
		`{{ ` + strings.Repeat(`(`, 100000) + ` }}`, `{{ 1` + strings.Repeat(`|abs`, 100000) + ` }}`, `{{ ` + strings.Repeat(`not `, 100000) + `1 }}`,
		strings.Repeat(`{% if 1 %}`, 10000), `{% if 0 %}` + strings.Repeat(`{% elif 0 %}`, 10000) + `{% endif %}`,
		strings.Repeat(" ", maxSource+1),
	} {
		template, err := Parse(source)
		if err == nil {
			template.budget = budget
			_, err = template.Render(nil, time.Time{})
		}
		if err == nil || !strings.Contains(err.Error(), " too ") && !strings.Contains(err.Error(), " more than ") &&
			!strings.Contains(err.Error(), " beyond ") && !strings.Contains(err.Error(), " limit ") {
			t.Errorf("%.150s: got %v, want an error about a limit", source, err)
		}
	}
	var stats runtime.MemStats
	if runtime.ReadMemStats(&stats); stats.HeapSys > 16*budget {
		t.Errorf("the heap grew to %d MB", stats.HeapSys>>20)
	}
}

func conversation(messages int) ordered.Object {
	list := make([]any, messages)
	for i := range list {
		list[i] = ordered.Object{{Name: "role", Value: []string{"user", "assistant"}[i%2]}, {Name: "content", Value: strings.Repeat("word ", 100)}}
	}
	return ordered.Object{{Name: "messages", Value: list}, {Name: "bos_token", Value: ""}, {Name: "eos_token", Value: ""}}
}

func TestLongConversationsFitTheBudget(t *testing.T) {
	for file := range expectedResults(t) {
		if _, err := render(string(read(t, testenv.Data(t, "templates/"+file))), conversation(3001)); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func FuzzRender(f *testing.F) {
	for _, source := range snippets(f) {
		f.Add(source)
	}
	f.Add(`{% macro m(n) %}{{ m(n + [n]) }}{% endmacro %}{% set n = namespace(v=s) %}{% for i in range(9, -1, -1) %}{% set n.v = n.v * i %}{% endfor %}{{ m(l) }}`)
	variables := parseObject(f, []byte(snippetVariables))
	f.Fuzz(func(t *testing.T, source string) {
		template, err := Parse(source)
		if err != nil {
			return
		}
		template.budget = 1 << 18 // so that an endless template is a quick one
		if text, _ := template.Render(variables, time.Time{}); text.marks != "" && len(text.marks) != len(text.s) {
			t.Errorf("%q has the marks %q", text.s, text.marks)
		}
	})
}

func BenchmarkRender(b *testing.B) {
	for _, name := range []string{"Qwen3.5-4B", "google-gemma-4-31B-it", "openai-gpt-oss-120b", "Mistral-Small-3.2-24B-Instruct-2506"} {
		t, err := Parse(string(read(b, testenv.Data(b, "templates/"+name+".jinja"))))
		if err != nil {
			b.Fatal(err)
		}
		for _, messages := range []int{201, 2001} {
			b.Run(fmt.Sprintf("%s/%d-messages", name, messages), func(b *testing.B) {
				for variables := conversation(messages); b.Loop(); {
					if _, err := t.Render(variables, time.Time{}); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestANamespacesListIsAQueue(t *testing.T) {
	const start = `{% set l = [1] %}{% set ns = namespace(q=l) %}{% for i in [2, 3] %}{% set _ = ns.q.append(i) %}{% endfor %}`
	if got, err := render(start+`{{ ns.q.pop(0) }} {{ ns.q.pop() }} {{ ns.q }} {{ l }}`, nil); err != nil || got.String() != "1 3 [2] [1]" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := render(start+`{{ ns.q.pop(3) }}`, nil); err == nil {
		t.Error("popped past the end")
	}
}
