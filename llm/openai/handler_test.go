package openai_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

const (
	chatPath, completionsPath, embeddingsPath = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
	responsesPath, messagesPath               = "/v1/responses", "/v1/messages"

	hello   = `"messages":[{"role":"user","content":"Hello"}]`
	endless = `{` + hello + `,"stream":true,"ignore_eos":true,"top_logprobs":20}`
)

var tinyModel = servicetest.Tiny

func handle(m *llm.Model, options *openai.Options) http.Handler {
	return openai.NewHandler(map[string]*llm.Model{"tiny": m}, options)
}

// An answer has the fields of any response or event.
type answer struct {
	Object, Model string
	Choices       []struct {
		Index          int
		Text           string
		Message, Delta message
		Finish         string `json:"finish_reason"`
		LogProbs       struct {
			Content []struct {
				Bytes []byte
				Top   []any `json:"top_logprobs"`
			}
			Tokens  []string
			Values  []*float32 `json:"token_logprobs"`
			Offsets []int      `json:"text_offset"`
		}
	}
	Data []struct {
		ID        string
		Embedding json.RawMessage
	}
	Usage struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Error struct{ Message, Type, Param, Code string }
}

type message struct {
	Role, Content string
	Calls         []struct {
		Index    *int
		ID       string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

var errNoEnd = errors.New("the stream has no [DONE]")

// decode reads a body, or each event of a stream, and calls pause after each.
func decode(r *http.Response, pause func()) (answers []answer, err error) {
	defer r.Body.Close()
	if r.Header.Get("Content-Type") == "application/json" {
		answers = make([]answer, 1)
		return answers, json.NewDecoder(r.Body).Decode(&answers[0])
	}
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); data == "[DONE]" {
			_, err := io.Copy(io.Discard, r.Body)
			return answers, err
		} else if ok {
			answers = append(answers, answer{})
			if err := json.Unmarshal([]byte(data), &answers[len(answers)-1]); err != nil {
				return nil, err
			}
			pause()
		}
	}
	return answers, errNoEnd
}

// call posts body, or gets the path if that is empty.
func call(t testing.TB, h http.Handler, path, body string) (status int, answers []answer) {
	t.Helper()
	method, w := http.MethodPost, httptest.NewRecorder()
	if body == "" {
		method = http.MethodGet
	}
	h.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	answers, err := decode(w.Result(), func() {})
	if err != nil {
		t.Fatalf("%s: %v in %s", body, err, w.Body)
	}
	return w.Code, answers
}

func succeed(t testing.TB, h http.Handler, path, body string) []answer {
	t.Helper()
	status, answers := call(t, h, path, body)
	if status != http.StatusOK {
		t.Fatalf("%s: status %d: %s", body, status, answers[0].Error.Message)
	}
	return answers
}

// texts returns the text of each choice, followed by its reason to finish.
func texts(answers []answer) (all []string) {
	for _, a := range answers {
		for _, c := range a.Choices {
			all = append(all, make([]string, max(0, c.Index+1-len(all)))...)
			all[c.Index] += c.Text + c.Message.Content + c.Delta.Content + c.Finish
		}
	}
	return all
}

func TestChatMatchesTheModel(t *testing.T) {
	m := tinyModel(t, nil)
	want, err := llm.Collect(m.Chat(t.Context(), []llm.Message{{Role: llm.RoleUser, Content: "a\nb"}}, &llm.GenerateOptions{MaxTokens: 12}))
	if err != nil {
		t.Fatal(err)
	}
	for _, options := range []string{`"temperature":0`, `"top_p":0,"stop":null,"user":"u"`, `"top_k":1,"stream":true,"stream_options":{"include_usage":true}`} {
		answers := succeed(t, handle(m, nil), chatPath, "\uFEFF"+`{"model":"any","max_completion_tokens":12,`+options+
			`,"messages":[{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]}`)
		first, last := answers[0].Choices[0], answers[len(answers)-1]
		if got := texts(answers); got[0] != want.Content+"length" || first.Message.Role+first.Delta.Role != "assistant" {
			t.Errorf("%s: got %q, want %q", options, got, want.Content)
		}
		if last.Model != "tiny" || last.Usage.Prompt != want.Usage.Prompt || last.Usage.Completion != 12 {
			t.Errorf("%s: the answer ends with %+v", options, last)
		}
	}
}

func TestSeedsAndChoices(t *testing.T) {
	h := handle(tinyModel(t, &llm.Options{Parallel: 2}), nil)
	const body = `{` + hello + `,"max_tokens":8,"n":3,"seed":0,"temperature":2`
	whole := succeed(t, h, chatPath, body+`}`)
	got := texts(whole)
	if diff := cmp.Diff(got, texts(succeed(t, h, chatPath, body+`,"stream":true}`))); diff != "" {
		t.Error("the stream differs:", diff)
	}
	if len(got) != 3 || got[0] == got[1] || got[1] == got[2] || whole[0].Usage.Completion != 24 {
		t.Errorf("got %q in %d tokens", got, whole[0].Usage.Completion)
	}
}

func TestCompletions(t *testing.T) {
	m := tinyModel(t, nil)
	h := handle(m, nil)
	both := texts(succeed(t, h, completionsPath, `{"prompt":["one","two"],"temperature":0}`))
	tokens, _ := json.Marshal(m.Tokenize("two", nil))
	a := succeed(t, h, completionsPath, fmt.Sprintf(`{"prompt":%s,"temperature":0,"echo":true}`, tokens))
	if got := texts(a)[0]; got != "two"+both[1] || a[0].Usage.Completion != 16 {
		t.Errorf("from tokens: %q; from texts: %q", got, both)
	}
	p := succeed(t, h, completionsPath, `{"prompt":"one","logprobs":0,"max_tokens":2}`)[0].Choices[0].LogProbs
	if len(p.Tokens) != 2 || p.Offsets[0] != 3 {
		t.Errorf("the log-probabilities are %+v", p)
	}
}

func TestLogProbsAndBias(t *testing.T) {
	m := tinyModel(t, nil)
	tokens := m.Tokenize("x", &llm.TokenizeOptions{Bare: true})
	body := fmt.Sprintf(`{%s,"max_tokens":3,"logprobs":true,"top_logprobs":2,"logit_bias":{"%d":100}}`, hello, tokens[len(tokens)-1])
	c := succeed(t, handle(m, nil), chatPath, body)[0].Choices[0]
	if p := c.LogProbs.Content; len(p) != 3 || len(p[0].Top) != 2 || c.Message.Content != strings.Repeat(string(p[0].Bytes), 3) || !strings.HasSuffix(c.Message.Content, "x") {
		t.Errorf("got %+v", c)
	}
}

const tools = `"tools":[{"type":"function","function":{"name":"f"}},
	{"type":"function","function":{"name":"g","parameters":{"properties":{"a":{"const":1}},"required":["a"]}}}]`

func allowed(mode, name string) string {
	return fmt.Sprintf(`"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":%q,"tools":[{"type":"function","function":{"name":%q}}]}}`, mode, name)
}

// callsOf returns the name and the arguments of each call, joined as a client joins the parts of a stream.
func callsOf(t *testing.T, answers []answer) (calls []string) {
	for _, a := range answers {
		for _, c := range slices.Concat(a.Choices[0].Message.Calls, a.Choices[0].Delta.Calls) {
			if c.ID != "" {
				calls = append(calls, "")
			}
			if calls[len(calls)-1] += c.Function.Name + c.Function.Arguments; a.Object != "chat.completion" && *c.Index != len(calls)-1 {
				t.Errorf("a part of call %d has the index %d", len(calls)-1, *c.Index)
			}
		}
	}
	return calls
}

func TestLongCallStreamsAndNeverLeaks(t *testing.T) {
	h, text := handle(tinyModel(t, nil), nil), strings.Repeat("word ", 30)
	body := `{` + hello + `,"tool_choice":"required","tools":[{"type":"function","function":{"name":"f","parameters":{"properties":{"a":{"const":"` + text + `"}},"required":["a"]}}}],"seed":1`
	want := `f{"a":"` + text + `"}`
	if answers := succeed(t, h, chatPath, body+`,"stream":true}`); len(answers) < 20 || callsOf(t, answers)[0] != want {
		t.Errorf("got %q in %d events", callsOf(t, answers), len(answers))
	}
	for _, fields := range []string{`3`, `3,"stream":true`, `60`, `60,"stream":true`} {
		answers := succeed(t, h, chatPath, body+`,"max_tokens":`+fields+`}`)
		calls := callsOf(t, answers)
		if texts(answers)[0] != "length" || (calls != nil) != (fields == `60,"stream":true`) || !strings.HasPrefix(want, strings.Join(calls, "")) {
			t.Errorf("cut at %s: got %q and %q", fields, texts(answers), calls)
		}
	}
}

func TestForcedToolAndSchema(t *testing.T) {
	h := handle(tinyModel(t, nil), nil)
	for _, options := range []string{`"stream":false`, `"stream":true`, `"parallel_tool_calls":false`, allowed("required", "g")} {
		answers := succeed(t, h, chatPath, `{`+hello+`,`+tools+`,"tool_choice":{"type":"function","function":{"name":"g"}},`+options+`}`)
		if calls := callsOf(t, answers); !slices.Equal(calls, []string{`g{"a":1}`}) || texts(answers)[0] != "tool_calls" {
			t.Errorf("%s: got %q and %q", options, calls, texts(answers))
		}
	}
	got := texts(succeed(t, h, chatPath, `{`+hello+`,"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{"const":"é"}}}}`))
	if strings.TrimSpace(got[0]) != `"é"stop` {
		t.Errorf("got %q", got)
	}
}

func TestEmbeddings(t *testing.T) {
	m := tinyModel(t, nil)
	want, usage, err := m.Embed(t.Context(), []string{"one", "two"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	a := succeed(t, handle(m, nil), embeddingsPath, `{"input":["one","two"]}`)[0]
	var floats []float32
	if json.Unmarshal(a.Data[1].Embedding, &floats); !slices.Equal(floats, want[1]) || a.Usage.Prompt != usage.Prompt {
		t.Errorf("the floats or the usage, %+v, differ", a.Usage)
	}
	a = succeed(t, handle(m, nil), embeddingsPath, `{"input":"one","encoding_format":"base64"}`)[0]
	if string(a.Data[0].Embedding) != `"`+base64.StdEncoding.EncodeToString(view.Bytes(want[0]))+`"` {
		t.Error("the base64 differs")
	}
}

func TestSeveralModels(t *testing.T) {
	m := tinyModel(t, nil)
	h := openai.NewHandler(map[string]*llm.Model{"b": m, "owner/a": m}, nil)
	if data := succeed(t, h, "/v1/models", "")[0].Data; len(data) != 2 || data[1].ID != "owner/a" {
		t.Errorf("the models are %+v", data)
	}
	succeed(t, h, "/v1/models/owner/a", "")
	if status, a := call(t, h, chatPath, `{"model":"c",`+hello+`}`); status != 404 || a[0].Error.Code != "model_not_found" {
		t.Errorf("got %d, %+v", status, a[0].Error)
	}
	if status, a := call(t, h, chatPath, `{`+hello+`}`); status != 400 || a[0].Error.Param != "model" {
		t.Errorf("without a model: %d, %+v", status, a[0].Error)
	}
}

func TestBodiesAsPeopleSaveThem(t *testing.T) {
	h := handle(tinyModel(t, nil), nil)
	const body = "{\n" + hello + ",\n\"temperature\": 0,\n\"response_format\": {\"type\": \"json_schema\", \"json_schema\": {\"schema\": {\n\"enum\": [1,\n2]\n}}}\n}"
	want := texts(succeed(t, h, chatPath, body+"\n"))
	for _, variant := range []string{body, "\uFEFF" + strings.ReplaceAll(body+"\n", "\n", "\r\n")} {
		if got := texts(succeed(t, h, chatPath, variant)); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", variant, got, want)
		}
	}
}

func TestUsageIsNullUntilTheLastEvent(t *testing.T) {
	w := httptest.NewRecorder()
	body := `{` + hello + `,"max_tokens":3,"stream":true,"stream_options":{"include_usage":true}}`
	handle(tinyModel(t, nil), nil).ServeHTTP(w, httptest.NewRequest("POST", chatPath, strings.NewReader(body)))
	if events := strings.Count(w.Body.String(), "data: {"); events < 2 || strings.Count(w.Body.String(), `"usage":null`) != events-1 {
		t.Error(w.Body)
	}
}

func TestLogProbsLeaveOutTheEnd(t *testing.T) {
	body := `{` + hello + `,"logprobs":true,"response_format":{"type":"json_schema","json_schema":{"schema":{"const":12}}}}`
	c := succeed(t, handle(tinyModel(t, nil), nil), chatPath, body)[0].Choices[0]
	if p := c.LogProbs.Content; c.Finish != "stop" || !strings.HasSuffix(string(p[len(p)-1].Bytes), "2") {
		t.Errorf("got %+v", c)
	}
}

func TestLongListsAreRefusedBeforeTheyAreRead(t *testing.T) {
	h, items := handle(tinyModel(t, nil), nil), strings.Repeat("{},", 1<<20)+"{}"
	for _, body := range []string{`{"messages":[` + items + `]}`, `{"tools":[` + items + `]}`, `{"messages":[{"tool_calls":[` + items + `]}]}`} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		status, a := call(t, h, chatPath, body)
		runtime.ReadMemStats(&after)
		if taken := after.TotalAlloc - before.TotalAlloc; status != 400 || !strings.Contains(a[0].Error.Message, "limit of 65536") || taken > 10*uint64(len(body)) {
			t.Errorf("%.30s: %d, %+v, after allocating %d bytes", body, status, a[0].Error, taken)
		}
	}
}

var refusals = []struct {
	path, body string
	status     int
	want       string // in the param, code or message
}{
	{"/v2", "", 404, "unknown_url"},
	{chatPath, "", 405, "must be POST"},
	{chatPath, `{"messages":`, 400, "not valid JSON"},
	{chatPath, `[]`, 400, "the body cannot be this array"},
	{chatPath, `{}`, 400, "needs a message"},
	{chatPath, `{"model":1}`, 400, " model cannot be this number"},
	{chatPath, `{"temperature":"hot"}`, 400, " temperature cannot be this string"},
	{chatPath, `{"messages":[{"role":"user","content":1}]}`, 400, "messages.content"},
	{chatPath, `{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`, 400, "messages[0].content"},
	{chatPath, `{"messages":[{"role":"robot"}]}`, 400, `the role "robot"`},
	{chatPath, `{"stream":true,"messages":[{"role":"user","content":"` + strings.Repeat("long ", 1500) + `"}]}`, 400, "context_length_exceeded"},
	{chatPath, `{"user":"` + strings.Repeat("x", 10000) + `"}`, 413, "limit of 10000 bytes"},
	{chatPath, `{` + hello + `,"temperature":-1}`, 400, "temperature must be"},
	{chatPath, `{` + hello + `,"top_p":1.5}`, 400, "top_p must be"},
	{chatPath, `{` + hello + `,"frequency_penalty":-3}`, 400, "frequency_penalty must be"},
	{chatPath, `{` + hello + `,"logit_bias":{"1":101}}`, 400, "a bias must be"},
	{chatPath, `{` + hello + `,"reasoning_effort":"some"}`, 400, "reasoning_effort must be"},
	{chatPath, `{"messages":[{"role":"assistant","function_call":{"name":"f"}}]}`, 400, "messages[0]"},
	{chatPath, `{"messages":[{"role":"assistant","tool_calls":[{"type":"custom"}]}]}`, 400, "messages[0].tool_calls[0]"},
	{chatPath, `{` + hello + `,` + tools + `,` + allowed("auto", "h") + `}`, 400, "is not among the tools"},
	{chatPath, `{` + hello + `,` + tools + `,` + allowed("never", "f") + `}`, 400, "allowed_tools.mode"},
	{chatPath, `{` + hello + `,"max_tokens":0}`, 400, "max_tokens"},
	{chatPath, `{` + hello + `,"n":129}`, 400, "n must be"},
	{chatPath, `{` + hello + `,"top_logprobs":21}`, 400, "top_logprobs"},
	{chatPath, `{` + hello + `,"logit_bias":{"99999":1}}`, 400, "token 99999"},
	{chatPath, `{` + hello + `,"modalities":["audio"]}`, 400, "modalities is not supported"},
	{chatPath, `{` + hello + `,"tool_choice":"sometimes"}`, 400, "tool_choice"},
	{chatPath, `{` + hello + `,"tool_choice":"required"}`, 400, "none is offered"},
	{chatPath, `{` + hello + `,"tools":[{"type":"custom"}]}`, 400, "tools[0].type"},
	{chatPath, `{` + hello + `,"response_format":{"type":"json_schema"}}`, 400, "schema is missing"},
	{chatPath, `{` + hello + `,"response_format":{"type":"json_schema","json_schema":{"schema":{"if":{}}}}}`, 400, `"if" is not supported`},
	{completionsPath, `{"prompt":[]}`, 400, "prompt"},
	{completionsPath, `{"prompt":[-1]}`, 400, "token -1"},
	{completionsPath, `{"prompt":["a",1]}`, 400, "prompt cannot be"},
	{completionsPath, `{"prompt":"a","suffix":"b"}`, 400, "suffix"},
	{embeddingsPath, `{"input":null}`, 400, "input"},
	{embeddingsPath, `{"input":[[]],"model_tokens":true}`, 400, "no tokens"},
	{embeddingsPath, `{"input":"a","dimensions":257}`, 400, "from 1 to the model's 256"},
	{embeddingsPath, `{"input":"a","encoding_format":"hex"}`, 400, "encoding_format"},
	{chatPath, `{"messages":[{"role":"user"}]}`, 400, "messages[0].content is missing"},
	{chatPath, `{"messages":[{"role":"user","content":null}]}`, 400, "messages[0].content is missing"},
	{chatPath, `{"messages":[{"role":"user","content":[{"type":"text","content":"a"}]}]}`, 400, "has no text"},
	{chatPath, `{"messages":[{"role":"user","content":[null]}]}`, 400, "has no text"},
	{chatPath, "{\"messages\":[{\"role\":\"user\",\"content\":\"caf\xe9\"}]}", 400, "UTF-8"},
	{chatPath, `{` + hello + `,"grammar":"root ::= \"a\""}`, 400, "grammar is not supported"},
	{chatPath, `{` + hello + `,"structured_outputs":{"grammar":"a"}}`, 400, "structured_outputs.grammar"},
	{chatPath, `{` + hello + `,"documents":[{"text":"a"}]}`, 400, "no place for documents"},
	{chatPath, `{` + hello + `,"typical_p":0.9}`, 400, "typical_p"},
	{chatPath, `{` + hello + `,"mirostat":1e999}`, 400, "mirostat"},
	{chatPath, `{` + hello + `,"bad_words":["a"]}`, 400, "bad_words"},
	{chatPath, `{` + hello + `,"skip_special_tokens":false}`, 400, "skip_special_tokens"},
	{chatPath, `{` + hello + `,"guided_choice":["a"],"guided_json":{}}`, 400, "cannot be combined"},
	{chatPath, `{` + hello + `,"guided_choice":[]}`, 400, "nothing to choose"},
	{chatPath, `{` + hello + `,"continue_final_message":true}`, 400, "must be an assistant's"},
	{chatPath, `{` + hello + `,"max_tokens":-2}`, 400, "max_tokens"},
	{chatPath, `{` + hello + `,"cache_salt":1}`, 400, "cache_salt cannot be"},
	{completionsPath, `{"prompt":["a",null]}`, 400, "prompt cannot be"},
	{completionsPath, `{"prompt":[1,null]}`, 400, "prompt cannot be"},
	{completionsPath, `{"prompt":"a","best_of":2}`, 400, "best_of"},
	{responsesPath, `{"input":"a","previous_response_id":"resp_1"}`, 400, "previous_response_id"},
	{responsesPath, `{}`, 400, "needs a message"},
	{responsesPath, `{"input":[{"type":"item_reference","id":"1"}]}`, 400, "input[0].type"},
	{responsesPath, `{"input":[{"role":"user","content":[{"type":"input_image"}]}]}`, 400, "data: URL"},
	{responsesPath, `{"input":"a","tool_choice":{"type":"web_search"}}`, 400, "tool_choice"},
	{responsesPath, `{"input":"a","tools":[{"type":"function","name":1}]}`, 400, "tools.name cannot be"},
	{"/tokenize", `{"text":"a"}`, 400, "one of content"},
	{"/detokenize", `{"tokens":[99999]}`, 400, "99999"},
	{"/v1/rerank", `{"documents":["a"]}`, 400, "query"},
	{"/v1/rerank", `{"query":"q","documents":["a"]}`, 400, "cannot rerank"},
}

var smallBodies = &openai.Options{MaxBodyBytes: 10000}

func TestRefusals(t *testing.T) {
	h := handle(tinyModel(t, &llm.Options{Context: 256}), smallBodies)
	for _, c := range refusals {
		status, answers := call(t, h, c.path, c.body)
		if e := answers[0].Error; status != c.status || e.Type != "invalid_request_error" || !strings.Contains(e.Param+" "+e.Code+" "+e.Message, c.want) {
			t.Errorf("%.100s: got %d and %+v, want %d and %q", c.body, status, e, c.status, c.want)
		}
	}
}

// A hook is a client that does something when the first event arrives.
type hook struct {
	*httptest.ResponseRecorder
	first func()
}

func (h *hook) Write(data []byte) (int, error) {
	if h.Body.Len() == 0 {
		h.first()
	}
	return h.ResponseRecorder.Write(data)
}

func TestBusyAndClosed(t *testing.T) {
	m := tinyModel(t, &llm.Options{Context: 8192, Parallel: 1, Queue: -1})
	h := handle(m, nil)
	w := &hook{httptest.NewRecorder(), func() {
		if status, a := call(t, h, chatPath, endless); status != 429 || a[0].Error.Type != "rate_limit_error" {
			t.Errorf("while the only slot is taken: %d, %+v", status, a[0].Error)
		}
		m.Close()
	}}
	h.ServeHTTP(w, httptest.NewRequest("POST", chatPath, strings.NewReader(endless)))
	answers, err := decode(w.Result(), func() {})
	if e := answers[len(answers)-1].Error; err != errNoEnd || e.Type != "server_error" || !strings.Contains(e.Message, "closed") {
		t.Errorf("the stream ended with %+v and %v", e, err)
	}
	if status, _ := call(t, h, chatPath, endless); status != 503 {
		t.Errorf("after Close: %d", status)
	}
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	h, returned := handle(tinyModel(t, &llm.Options{Context: 8192}), &openai.Options{WriteTimeout: 50 * time.Millisecond}), make(chan bool)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(w, r)
		close(returned)
	}))
	defer server.Close()
	// Far more than the sockets' buffers hold.
	response, err := http.Post(server.URL+chatPath, "", strings.NewReader(strings.Replace(endless, "{", `{"n":8,`, 1)))
	if err != nil {
		t.Fatal(err)
	}
	<-returned
	if _, err := decode(response, func() {}); err == nil {
		t.Error("the stream was whole")
	}
}

func FuzzRequest(f *testing.F) {
	paths := []string{chatPath, completionsPath, embeddingsPath, "/v1/rerank", responsesPath, "/tokenize", "/detokenize"}
	for _, c := range refusals {
		f.Add(uint8(slices.Index(paths, c.path)), c.body[:min(len(c.body), 500)])
	}
	f.Add(uint8(0), `{`+hello+`,`+tools+`,"tool_choice":"required","stream":true,"stop":["a"],"logprobs":true}`)
	f.Add(uint8(0), `{"messages":[{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{}"}}]},{"role":"tool"}]}`)
	f.Add(uint8(1), `{"prompt":[[1,2]],"logprobs":2,"n":2,"presence_penalty":1,"repeat_penalty":2,"response_format":{"type":"json_object"}}`)
	f.Add(uint8(0), `{`+hello+`,`+tools+`,`+allowed("auto", "g")+`,"parallel_tool_calls":false,"max_completion_tokens":1,"reasoning_effort":"low","chat_template_kwargs":{"a":[1]}}`)
	f.Add(uint8(0), `{"messages":[{"role":"developer","content":[{"type":"text","text":"a"},{"type":"refusal","refusal":"b"}]}],"max_tokens":2,"n":2,"seed":1,"top_k":2,"min_p":0.1,`+
		`"logprobs":true,"top_logprobs":2,"logit_bias":{"5":-100},"stream":true,"stream_options":{"include_usage":true}}`)
	f.Add(uint8(1), `{"prompt":["a","b"],"echo":true,"max_tokens":2,"repeat_penalty":1.1,"repeat_last_n":2,"frequency_penalty":1,"ignore_eos":true,"stop":"x"}`)
	f.Add(uint8(1), `{"prompt":"a","max_tokens":3,"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"array","items":{"enum":[1,"a"]}}}}}`)
	f.Add(uint8(2), `{"input":[[1,2],[3]],"encoding_format":"base64","dimensions":256}`)
	f.Add(uint8(1), `{"prompt":[[1,2],[3]],"echo":true,"logprobs":1,"max_tokens":0,"n":2,"stream":true}`)
	f.Add(uint8(0), `{"messages":[{"role":"assistant","content":"a","reasoning":"b"}],"continue_final_message":true,"stop_token_ids":[5],"min_tokens":1,"verbosity":"low"}`)
	f.Add(uint8(0), `{`+hello+`,"structured_outputs":{"choice":["a","b"]},"documents":[{"text":"a"}],"cache_salt":"s"}`)
	f.Add(uint8(4), codexRequest)
	f.Add(uint8(4), `{"input":"a","truncation":"auto","text":{"format":{"type":"json_schema","schema":{"const":1}}},"reasoning":{"effort":"low"}}`)
	f.Add(uint8(5), `{`+hello+`,`+tools+`,"with_pieces":true,"return_token_strs":true}`)
	h := handle(tinyModel(f, &llm.Options{Context: 512}), nil)
	f.Fuzz(func(t *testing.T, path uint8, body string) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "POST", paths[int(path)%len(paths)], strings.NewReader(body)))
		if _, err := servicetest.Decode(w); w.Code == 500 || err != nil || strings.Contains(w.Body.String(), `"server_error"`) && ctx.Err() == nil {
			t.Errorf("status %d, %v: %s", w.Code, err, w.Body)
		}
	})
}
