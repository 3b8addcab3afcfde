package openai_test

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

const transcriptions, formType = "/v1/audio/transcriptions", "multipart/form-data; boundary=frontier"

// form takes names and values.
func form(fields ...string) string {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	w.SetBoundary("frontier")
	for i := 0; i < len(fields); i += 2 {
		w.WriteField(fields[i], fields[i+1])
	}
	w.Close()
	return body.String()
}

func audioHandler(t testing.TB, options *openai.Options) http.Handler {
	m, err := llm.OpenFS(t.Context(), modeltest.FS{}, "whisper-toy:q8_0", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return openai.NewHandler(map[string]*llm.Model{"whisper": m}, options)
}

func TestEveryFormOfATranscriptionAgrees(t *testing.T) {
	h, hum := audioHandler(t, nil), string(testenv.Hum(2.5))
	ask := func(path string, fields ...string) []servicetest.JSON {
		return servicetest.Succeed(t, h, path, form(append(fields, "file", hum, "language", "de")...), "Content-Type", formType)
	}
	plain, verbose := ask(transcriptions)[0], ask(transcriptions, "response_format", "verbose_json", "timestamp_granularities[]", "segment")[0]
	text := plain.Text("text")
	if text == "" || plain.Int("usage.seconds") != 3 || verbose.Text("text") != text ||
		verbose.Text("language") != "german" || verbose.Text("duration") != "2.5" || verbose.Int("segments.1.id") != 1 {
		t.Errorf("got %v and %v", plain, verbose)
	}
	events := ask(transcriptions, "stream", "true")
	if types, joined := servicetest.Outline(events, "delta"); types != "transcript.text.delta transcript.text.done" ||
		strings.TrimSpace(joined) != text || events[len(events)-1].Text("text") != joined {
		t.Errorf("got %v, want %q", events, text)
	}
	for format, start := range map[string]string{"text": text + "\n", "srt": "1\n00:00:00,", "vtt": "WEBVTT\n\n00:00:00."} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", transcriptions, strings.NewReader(form("file", hum, "language", "de", "response_format", format)))
		r.Header.Set("Content-Type", formType)
		if h.ServeHTTP(w, r); !strings.HasPrefix(w.Body.String(), start) || !strings.HasPrefix(w.Header().Get("Content-Type"), "text/plain") {
			t.Errorf("%s: got %q", format, w.Body)
		}
	}
	for name, other := range map[string]servicetest.JSON{
		"a translation": ask("/v1/audio/translations", "response_format", "verbose_json")[0],
		"a prompt":      ask(transcriptions, "response_format", "verbose_json", "prompt", "abc")[0],
		"a temperature": ask(transcriptions, "response_format", "verbose_json", "temperature", "0.9")[0],
	} {
		if other.Text("segments") == verbose.Text("segments") {
			t.Errorf("%s changes nothing", name)
		}
	}
}

func TestBadUploadsAreRefusedByName(t *testing.T) {
	h, hum := audioHandler(t, &openai.Options{MaxBodyBytes: 2 << 20, MaxHeldBytes: 4 << 20}), string(testenv.Hum(0.2))
	for want, body := range map[string]string{
		"the form has no file": form("model", "x"), "more than one file": form("file", hum, "file", hum),
		"cut short": form("file", hum)[:999], "the file is WebM": form("file", "\x1a\x45\xdf\xa3"), "is empty": form("file", ""),
		`must be segment, not "word"`:  form("file", hum, "timestamp_granularities[]", "segment", "timestamp_granularities[]", "word"),
		`"include" is not supported`:   form("file", hum, "include[]", "logprobs"),
		"response_format must be json": form("file", hum, "response_format", "diarized_json"),
		"of a stream must be":          form("file", hum, "response_format", "srt", "stream", "true"),
		"language has two values":      form("file", hum, "language", "en", "language", "de"),
		`no language "xx"`:             form("file", hum, "language", "xx", "stream", "true"),
		"must be a number":             form("file", hum, "temperature", "0,2"), "from 0 to 1": form("file", hum, "temperature", "NaN"),
		"not valid UTF-8": form("file", hum, "prompt", "\xff"), `"prompt" is over the limit`: form("prompt", strings.Repeat("a", 1<<20+1)),
		"over the limit of 2097152 bytes": form("file", string(testenv.Hum(70))), "with its audio the request needs": form("file", string(testenv.Hum(30))),
	} {
		status, all := servicetest.Post(t, h, transcriptions, body, "Content-Type", formType)
		if status/100 != 4 || !strings.Contains(all[0].Text("error.message"), want) {
			t.Errorf("got %d %.200v, want %s", status, all, want)
		}
	}
	for path, want := range map[string]string{transcriptions: "multipart/form-data", "/v1/embeddings": "transcribes speech", "/v1/completions": "does not predict text"} {
		if status, all := servicetest.Post(t, h, path, `{"input": "a", "prompt": "a"}`); status != 400 || !strings.Contains(all[0].Text("error.message"), want) {
			t.Errorf("%s: got %d %v", path, status, all)
		}
	}
}

func FuzzUpload(f *testing.F) {
	h := audioHandler(f, &openai.Options{MaxHeldBytes: 1 << 20})
	f.Add(form("model", "a", "file", string(testenv.Hum(0.01)), "temperature", "1", "stream", "true", "language", "de-AT", "prompt", "<|de|>"))
	f.Fuzz(func(t *testing.T, body string) {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", transcriptions, strings.NewReader(body))
		r.Header.Set("Content-Type", formType)
		if h.ServeHTTP(w, r); w.Code >= 500 {
			t.Errorf("got %d %s", w.Code, w.Body)
		}
	})
}
