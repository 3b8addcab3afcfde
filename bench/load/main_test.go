package main

import (
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/openai"
)

func TestEachSettingAgainstAServer(t *testing.T) {
	m, err := llm.OpenFS(t.Context(), synthetic.FS(), "llama-tiny:q8_0", &llm.Options{Context: 64})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	server := httptest.NewServer(openai.NewHandler(map[string]*llm.Model{"tiny": m}, nil))
	defer server.Close()

	var out strings.Builder
	err = run(t.Context(), &out, strings.Fields("-r 1 -vocabulary 1000 -url "+server.URL+"/v1/ 3,9,20 1,99,2 2,9,20,penalty,logprobs 2,9,20,schema 1,60,9"))
	if rows := regexp.MustCompile(`(?m)^\d\S+ +\d+( +\d+\.\d){6}$`).FindAllString(out.String(), -1); len(rows) != 3 {
		t.Errorf("printed\n%s", &out)
	}
	if err == nil || !strings.Contains(err.Error(), "1,99,2: /completions: 400") || !strings.Contains(err.Error(), "1,60,9: a reply has 4 tokens") {
		t.Errorf("the rows that do not fit gave %v", err)
	}
	if s := m.Stats(); s.GeneratedTokens != 2*7*20+4 || s.ReusedTokens != 0 {
		t.Errorf("the server saw %+v", s)
	}
}

func TestPercentile(t *testing.T) {
	sorted := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	if a, b, c := percentile(sorted, 50), percentile(sorted, 90), percentile(sorted, 99); a != 5 || b != 9 || c != 10 {
		t.Errorf("got %d, %d and %d", a, b, c)
	}
}

func TestReadStream(t *testing.T) {
	const token, usage = "data: {\"choices\":[{}],\"usage\":null}\r\n\r\n", "data:{\"choices\":[],\"usage\":{\"completion_tokens\":5}}\n\n"
	if got, err := readStream(strings.NewReader(": hi\n\n"+token+token+token+usage+"data: [DONE]\n\n"), time.Now()); err != nil || got.tokens != 5 || len(got.first) != 1 || len(got.between) != 2 {
		t.Errorf("got %+v, %v", got, err)
	}
	for stream, want := range map[string]string{token: "without its usage", token + `data: {"error":{"message":"lost"}}`: "lost", "data: <html>": "not a completion"} {
		if _, err := readStream(strings.NewReader(stream), time.Now()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", stream, err)
		}
	}
}

func FuzzInputs(f *testing.F) {
	for _, seed := range []string{"32,256,256,schema", "1,2", "0,1,1", "1,1,1,what", "9999,9999999,1", `data: {"choices":[{}],"usage":{"completion_tokens":1}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := parseRow(text); err == nil && (min(r.clients, r.prompt, r.output) < 1 || r.clients*r.prompt > maxTokens) {
			t.Errorf("%q is %+v", text, r)
		}
		if got, err := readStream(strings.NewReader(text), time.Now()); err == nil && got.tokens == 0 {
			t.Errorf("%q has no tokens, and no error", text)
		}
	})
}
