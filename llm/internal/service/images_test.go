package service_test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/service"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

// Each API's request has an image between two texts of a user's, and one in a tool's result.
var imageAPIs = []struct {
	path, body, text, tokens string
	handler                  func(map[string]*llm.Model, *openai.Options) http.Handler
}{
	{
		"/v1/chat/completions", `{"temperature":0,"max_tokens":12,"messages":[
		{"role":"user","content":[{"type":"text","text":"Is "},{"type":"image_url","image_url":{"url":URL,"detail":"high"}},{"type":"text","text":" it?"}]},
		{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"look","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":"1","content":[{"type":"text","text":"Here"},{"type":"image_url","image_url":URL}]}]}`,
		"choices.0.message.content", "usage.prompt_tokens", openai.NewHandler,
	},
	{
		"/v1/responses", `{"temperature":0,"max_output_tokens":12,"input":[
		{"role":"user","content":[{"type":"input_text","text":"Is "},{"type":"input_image","image_url":URL},{"type":"input_text","text":" it?"}]},
		{"type":"function_call","call_id":"1","name":"look","arguments":"{}"},
		{"type":"function_call_output","call_id":"1","output":[{"type":"input_text","text":"Here"},{"type":"input_image","image_url":URL,"file_id":null}]}]}`,
		"output.0.content.0.text", "usage.input_tokens", openai.NewHandler,
	},
	{
		"/v1/messages", `{"temperature":0,"max_tokens":12,"cache_prompt":false,"messages":[
		{"role":"user","content":[{"type":"text","text":"Is "},{"type":"image","source":{"type":"url","url":URL}},{"type":"text","text":" it?"}]},
		{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"look","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[
		{"type":"text","text":"Here"},{"type":"image","source":{"type":"base64","media_type":"image/jpeg","data":DATA}}]}]}]}`,
		"content.0.text", "usage.input_tokens", anthropic.NewHandler,
	},
}

func TestImagesInEveryAPI(t *testing.T) {
	files, err := modeltest.OpenSeeing("qwen3vl", "f16")
	if err != nil {
		t.Fatal(err)
	}
	m, err := llm.OpenFS(t.Context(), files, modeltest.SeeingFile, &llm.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	var file bytes.Buffer
	picture := modeltest.Picture(100, 60, 1)
	png.Encode(&file, picture)
	want, err := llm.Collect(m.Chat(t.Context(), []llm.Message{
		{Role: llm.RoleUser, Content: "Is  it?", Images: []image.Image{picture}, ImageOffsets: []int{3}},
		{Role: llm.RoleAssistant, ToolCalls: []llm.ToolCall{{ID: "1", Name: "look", Arguments: []byte("{}")}}},
		{Role: llm.RoleTool, ToolCallID: "1", Content: "Here", Images: []image.Image{picture}, ImageOffsets: []int{4}},
	}, &llm.GenerateOptions{MaxTokens: 12}))
	if err != nil || want.Content == "" {
		t.Fatalf("got %q, %v", want.Content, err)
	}

	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server fetched a URL") }))
	defer elsewhere.Close()
	encode, prefix := base64.StdEncoding.EncodeToString, "data:image/png;base64,"
	data := encode(file.Bytes())
	for _, api := range imageAPIs {
		post := func(m *llm.Model, address string) (int, servicetest.JSON) {
			body := strings.NewReplacer("URL", strconv.Quote(address), "DATA", strconv.Quote(data)).Replace(api.body)
			status, answers := servicetest.Post(t, api.handler(map[string]*llm.Model{"m": m}, nil), api.path, body)
			return status, answers[0]
		}
		for _, address := range []string{
			prefix + data, " DATA:;BASE64," + data[:76] + "\r\n" + data[76:] + "\n", prefix + base64.RawURLEncoding.EncodeToString(file.Bytes()),
			prefix + url.QueryEscape(data), "data:image/png," + url.PathEscape(file.String()),
		} {
			if status, got := post(m, address); status != 200 || got.Text(api.text) != want.Content || got.Int(api.tokens) != want.Usage.Prompt {
				t.Errorf("%s, %.40q: got %d and %v, want %q after %d tokens", api.path, address, status, got, want.Content, want.Usage.Prompt)
			}
		}
		if api.path == "/v1/messages" { // a photograph is larger than a body of text may be
			if status, got := post(m, prefix+encode(slices.Concat(file.Bytes(), make([]byte, 3<<20)))); status != 200 {
				t.Errorf("got %d and %v for a large file", status, got)
			}
		}
		for address, reason := range map[string]string{
			elsewhere.URL + "/a,b.png": "fetches no other", "": "data: URL", prefix + "!": "not base64", prefix: "not a PNG",
			prefix + encode(file.Bytes()[:file.Len()/2]):                  "image 1: the PNG image cannot be read",
			prefix + encode([]byte("GIF89a\xff\xff\xff\xff\x00\x00\x00")): "65535×65535 pixels",
		} {
			if status, got := post(m, address); status != 400 || !strings.Contains(got.Text("error.message"), reason) {
				t.Errorf("%s, %.40q: got %d and %v, want %q", api.path, address, status, got, reason)
			}
		}
		if status, got := post(servicetest.Tiny(t, nil), prefix+data); status != 400 || !strings.Contains(got.Text("error.message"), "no projector") {
			t.Errorf("%s: got %d and %v from a model of text", api.path, status, got)
		}
	}
}

func FuzzImageOfURL(f *testing.F) {
	f.Add("data:image/gif;base64,R0lGODlhAQABAAAAACw=")
	f.Add("data:,GIF89a%01%00%01%00%00%00%00")
	f.Fuzz(func(t *testing.T, address string) {
		if m, err := service.ImageOfURL("url", address); err == nil && m.Bounds().Empty() {
			t.Error("an empty image was taken")
		}
	})
}
