package openai_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

// ask returns the body of an answer that must succeed.
func ask(t *testing.T, h http.Handler, path, body string, headers ...string) servicetest.JSON {
	t.Helper()
	return servicetest.Succeed(t, h, path, body, headers...)[0]
}

const content = "choices.0.message.content"

func TestEveryWayToConstrain(t *testing.T) {
	h := handle(tinyModel(t, nil), nil)
	const schema = `{"const":12}`
	for _, fields := range []string{
		`"response_format":{"type":"json_schema","schema":` + schema + `}`,
		`"response_format":{"type":"json_object","schema":` + schema + `}`,
		`"response_format":{"type":"json_schema","json_schema":` + schema + `}`,
		`"response_format":{"type":"json_object"},"guided_json":` + schema,
		`"json_schema":` + schema, `"guided_json":"{\"const\":12}"`, `"structured_outputs":{"json":` + schema + `,"regex":null}`,
		`"guided_choice":["12"]`, `"structured_outputs":{"choice":["12"]}`,
		`"guided_regex":"1[2]"`, `"structured_outputs":{"regex":"12"}`,
	} {
		for path, input := range map[string]string{chatPath: hello, completionsPath: `"prompt":"a"`} {
			if got := texts(succeed(t, h, path, `{`+input+`,"max_tokens":50,`+fields+`}`))[0]; strings.TrimSpace(got) != "12stop" {
				t.Errorf("%s with %s: got %q", path, fields, got)
			}
		}
	}
}

func TestFieldsOfOtherServers(t *testing.T) {
	m := tinyModel(t, &llm.Options{Context: 128})
	h := handle(m, nil)
	first, _ := llm.Collect(m.Chat(t.Context(), []llm.Message{{Role: llm.RoleUser, Content: "Hello"}}, &llm.GenerateOptions{MaxTokens: 1, LogProbs: true}))
	token, room := first.LogProbs[0], 128-first.Usage.Prompt
	stop, _ := json.Marshal(first.Content)
	for fields, want := range map[string]int{
		`"max_tokens":-1,"ignore_eos":true`: room, `"n_predict":3`: 3, `"n_predict":3,"n_cmpl":2`: 6,
		fmt.Sprintf(`"stop_token_ids":[%d]`, token.Token):                               1,
		fmt.Sprintf(`"stop_token_ids":[%d],"min_tokens":4,"max_tokens":4`, token.Token): 4,
		// What asks for nothing is served.
		`"max_tokens":2,"grammar":"","typical_p":1,"mirostat":0,"mirostat_tau":5,"bad_words":[],"lora":null,"skip_special_tokens":true`: 2,
	} {
		if got := ask(t, h, chatPath, `{`+hello+`,"temperature":0,`+fields+`}`).Int("usage.completion_tokens"); got != want {
			t.Errorf("%s: %d tokens, want %d", fields, got, want)
		}
	}
	if got := ask(t, h, chatPath, `{`+hello+`,"temperature":0,"include_stop_str_in_output":true,"stop":`+string(stop)+`}`).Text(content); got != first.Content {
		t.Errorf("with the stop string: %q, want %q", got, first.Content)
	}
	if got := ask(t, h, chatPath, `{`+hello+`,"max_tokens":1,"verbosity":"low"}`).Int("usage.prompt_tokens"); got <= first.Usage.Prompt {
		t.Error("verbosity is not in the prompt")
	}
	ask(t, h, chatPath, `{"messages":[{"role":"user","content":""},{"role":"user","content":[{"type":"text","text":""}]}],"max_tokens":1}`)
	const random = `{` + hello + `,"max_tokens":12,"temperature":2,"seed":-1}`
	if a, b := ask(t, h, chatPath, random).Text(content), ask(t, h, chatPath, random).Text(content); a == b {
		t.Errorf("the seed -1 gave %q twice", a)
	}
}

func TestDocumentsReachTheTemplate(t *testing.T) {
	h := handle(tinyModel(t, &llm.Options{ChatTemplate: `{% for d in documents or [] %}{{ d.text }};{% endfor %}` + servicetest.Thinker}), nil)
	tokens := ask(t, h, "/tokenize", `{`+hello+`,"documents":[{"text":"one"},{"text":"two"}]}`).Text("tokens")
	if prompt := ask(t, h, "/detokenize", `{"tokens":`+tokens+`}`).Text("content"); !strings.HasPrefix(prompt, "one;two;") {
		t.Errorf("the prompt is %q", prompt)
	}
}

func TestRecommendedSamplingFillsWhatIsNotGiven(t *testing.T) {
	file, err := gguf.OpenFS(synthetic.FS(), "llama-tiny:q8_0")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	file.Metadata.Set("general.sampling.temp", float32(1.5))
	file.Metadata.Set("general.sampling.top_k", int32(3))
	m, err := llm.Load(t.Context(), file, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	recommending, plain := handle(m, nil), handle(tinyModel(t, nil), nil)
	for given, same := range map[string]string{
		``: `,"temperature":1.5,"top_k":3`, `,"top_k":0`: `,"temperature":1.5`, `,"temperature":0.5`: `,"temperature":0.5,"top_k":3`,
	} {
		const start = `{` + hello + `,"max_tokens":24,"seed":1`
		if got, want := ask(t, recommending, chatPath, start+given+`}`).Text(content), ask(t, plain, chatPath, start+same+`}`).Text(content); got != want {
			t.Errorf("with %q: got %q, want %q", given, got, want)
		}
	}
}

func TestEchoScoresThePrompt(t *testing.T) {
	m := tinyModel(t, nil)
	h, tokens := handle(m, nil), m.Tokenize("one two", nil)
	want, err := m.Score(t.Context(), tokens, 1)
	if err != nil {
		t.Fatal(err)
	}
	ids, _ := json.Marshal(tokens)
	for fields, generated := range map[string]int{
		`"prompt":"one two","max_tokens":0`: 0, `"prompt":"one two","max_tokens":1,"stream":true`: 1, `"prompt":[` + string(ids) + `],"max_tokens":2,"n":2`: 2,
	} {
		c := succeed(t, h, completionsPath, `{"echo":true,"logprobs":2,"ignore_eos":true,`+fields+`}`)[0].Choices[0]
		p := c.LogProbs
		if n := len(tokens) + generated; !strings.HasPrefix(c.Text, "one two") || len(p.Values) != n || len(p.Tokens) != n || p.Values[0] != nil || p.Offsets[0] != 0 {
			t.Fatalf("%s: got %+v", fields, c)
		}
		for i, value := range want {
			if got := *p.Values[i+1]; math.Abs(float64(got-value)) > 1e-5 || generated > 0 && p.Offsets[len(tokens)] != len("one two") {
				t.Errorf("%s: token %d has %v, want %v; the offsets are %v", fields, i+1, got, value, p.Offsets)
			}
		}
	}
}

func TestCallersDoNotShareACache(t *testing.T) {
	h := handle(tinyModel(t, nil), nil)
	reused := func(fields string, headers ...string) int {
		return ask(t, h, completionsPath, `{"max_tokens":1,"prompt":"`+strings.Repeat("secret ", 40)+`"`+fields+`}`, headers...).Int("usage.prompt_tokens_details.cached_tokens")
	}
	for _, caller := range [][]string{
		{""}, {`,"cache_salt":"a"`}, {`,"cache_salt":"b"`}, {"", "Authorization", "Bearer a"}, {"", "Authorization", "Bearer b"},
		{`,"cache_salt":"a"`, "Authorization", "Bearer a"}, {"", "X-Api-Key", "a"}, {"", "Cookie", "session=a"},
	} {
		if first, second := reused(caller[0], caller[1:]...), reused(caller[0], caller[1:]...); first != 0 || second == 0 {
			t.Errorf("%q reused %d tokens, and then %d", caller, first, second)
		}
	}
	if n := reused(`,"cache_prompt":false`); n != 0 {
		t.Errorf("without cache_prompt, %d tokens were reused", n)
	}
}

func TestAnEmptyKeyAdmitsNobody(t *testing.T) {
	h := openai.RequireKey("", http.NotFoundHandler())
	for _, value := range []string{"", "Bearer", "Bearer "} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil)
		r.Header.Set("Authorization", value)
		if h.ServeHTTP(w, r); w.Code != http.StatusUnauthorized {
			t.Errorf("%q: status %d", value, w.Code)
		}
	}
}

func TestTokenizeAndBack(t *testing.T) {
	m := tinyModel(t, nil)
	h := handle(m, nil)
	for body, want := range map[string][]llm.Token{
		`{"content":"é a"}`: m.Tokenize("é a", &llm.TokenizeOptions{Bare: true}), `{"prompt":"é a"}`: m.Tokenize("é a", nil),
		`{"content":"é a","add_special":true}`: m.Tokenize("é a", nil),
	} {
		got := ask(t, h, "/tokenize", body)
		if ids, _ := json.Marshal(want); got.Text("tokens") != string(ids) || got.Int("count") != len(want) {
			t.Errorf("%s: got %v, want %v", body, got, want)
		}
		if text := ask(t, h, "/detokenize", `{"tokens":`+got.Text("tokens")+`}`).Text("content"); text != "é a" {
			t.Errorf("%s came back as %q", body, text)
		}
	}
	body := `{` + hello + `,` + tools + `,"max_tokens":1}`
	if got, want := ask(t, h, "/tokenize", body).Int("count"), ask(t, h, chatPath, body).Int("usage.prompt_tokens"); got != want {
		t.Errorf("a chat has %d tokens, and is counted as %d", want, got)
	}
}

// stories opens a small real model, with a chat template of the shared data.
func stories(t *testing.T, template string, context int) *llm.Model {
	source, err := os.ReadFile(testenv.Data(t, template+".jinja"))
	if err != nil {
		t.Fatal(err)
	}
	m, err := llm.Open(t.Context(), testenv.Data(t, "models/stories260K.gguf"), &llm.Options{Context: context, ChatTemplate: string(source)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func TestRequestsOfRealClients(t *testing.T) {
	const qwen, qwen35, ministral = "templates/Qwen-Qwen3-0.6B", "templates/Qwen3.5-4B", "requests/mistralai-Ministral-3-14B-Reasoning-2512"
	read := func(name string) string {
		body, err := os.ReadFile("testdata/requests/" + name + ".json")
		if err != nil {
			t.Fatal(err)
		}
		return string(body)
	}
	for name, c := range map[string]struct{ template, inPrompt string }{ // in order, where $ is the end
		"two-users":       {"templates/trl-gemma3", "The list is empty|What time"},
		"user-after-tool": {ministral, "What time|clock|UTC|08:00|Oslo"},
		"empty-assistant": {ministral, "What time|Well?"},
		"no-user":         {qwen35, "Summary|=clock|UTC|08:00"},
		"arguments-null":  {qwen35, "What time|=clock|08:00"},
		"arguments-cut":   {qwen, `What time|{"zone": "UT|bad JSON`},
		"reasoning-field": {qwen, "I should ask the clock"},
		"prefill":         {qwen, "Sure: 1. crimson, 2.$"},

		"max-tokens-minus-one": {qwen, ""}, "required-uint": {qwen, ""}, "required-properties-list": {qwen, ""},
		"zod-date": {qwen, ""}, "zod-email": {qwen, ""}, "zod-record": {qwen, ""}, "pydantic-httpurl": {qwen, ""}, "pydantic-set": {qwen, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := handle(stories(t, c.template, 2048), nil)
			got, tokens := ask(t, h, chatPath, read(name)), ask(t, h, "/tokenize", read(name))
			if n := got.Int("usage.prompt_tokens"); n != tokens.Int("count") || name == "reasoning-field" && n != 617 {
				t.Errorf("the prompt has %d tokens, and is counted as %d", n, tokens.Int("count"))
			}
			prompt := ask(t, h, "/detokenize", `{"tokens":`+tokens.Text("tokens")+`}`).Text("content") + "$"
			rest, found := prompt, true
			for part := range strings.SplitSeq(c.inPrompt, "|") {
				if _, rest, found = strings.Cut(rest, part); !found {
					t.Fatalf("%s is missing or out of order in %q", part, prompt)
				}
			}
		})
	}
	m := stories(t, qwen, 2048)
	p := succeed(t, handle(m, nil), completionsPath, read("echo-logprobs"))[0].Choices[0].LogProbs
	if n := len(m.Tokenize("Once upon a time", nil)); len(p.Values) != n+1 || p.Values[0] != nil || p.Values[1] == nil || fmt.Sprint(p.Offsets) != "[0 0 4 9 11 16]" {
		t.Errorf("a prompt of %d tokens has the log-probabilities %+v", n, p)
	}
}

func TestSchemasOfZodAndPydanticAreServed(t *testing.T) {
	table, err := os.ReadFile("../internal/grammar/testdata/fields.tsv")
	if err != nil {
		t.Fatal(err)
	}
	h := handle(tinyModel(t, &llm.Options{Context: 8192}), nil)
	for line := range strings.Lines(string(table)) {
		_, schema, ok := strings.Cut(line, "\t")
		if !ok { // a comment
			continue
		}
		ask(t, h, chatPath, `{`+hello+`,"max_tokens":1,"response_format":{"type":"json_schema","json_schema":{"schema":`+schema+`}}}`)
		ask(t, h, chatPath, `{`+hello+`,"max_tokens":1,"tool_choice":"required","tools":[{"type":"function","function":{"name":"f","parameters":`+schema+`}}]}`)
	}
}
