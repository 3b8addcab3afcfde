package main

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm/transcript"
)

const toyWhisper = "synthetic:whisper-toy:q8_0"

func TestTranscribe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hum")
	if err := os.WriteFile(path, testenv.Hum(2.5), 0o666); err != nil {
		t.Fatal(err)
	}
	whole := decodeJSON[transcript.Transcript](t, succeed(t, "transcribe", "-m", toyWhisper, path, "--format", "json", "--language", "German"))
	if len(whole.Segments) < 2 || whole.Language != "de" {
		t.Errorf("got %+v", whole)
	}
	for format, each := range map[string]string{"text": `(?m)^.*\n`, "srt": `(?m)^\d+\n00:00:0\d,\d+ --> .*\n.*\n\n`, "vtt": `(?m)^00:00:0\d\.\d+ --> .*\n.*\n\n`} {
		out, messages, _ := invoke(t, string(testenv.Hum(2.5)), "transcribe", "-m", toyWhisper, "-", "--format", format, "--language", "de")
		if n := len(regexp.MustCompile(each).FindAllString(out, -1)); n != len(whole.Segments) || strings.HasPrefix(out, "WEBVTT\n\n") != (format == "vtt") {
			t.Errorf("%s has %d segments, want %d: %q %s", format, n, len(whole.Segments), out, messages)
		}
	}
	fail(t, "must be text, srt, vtt or json", "transcribe", "-m", toyWhisper, path, "--format", "docx")
	fail(t, "transcribe.go: the file is not WAV", "transcribe", "-m", toyWhisper, "transcribe.go")
	fail(t, "too long: the limit is 2s", "transcribe", "-m", toyWhisper, path, "--max-duration", "2s")
	if out, messages, status := invoke(t, "", "transcribe", "-m", "synthetic:llama-tiny:q8_0", path, "--format", "vtt"); status != 1 || out != "" ||
		!strings.Contains(messages, "does not transcribe") {
		t.Errorf("a chat model gives %d, %q and %q", status, out, messages)
	}
}

func TestServeTranscribesBesideAChatModel(t *testing.T) {
	url, stop := startServer(t, "-m", toyWhisper, "--alias", "chat", "--alias", "whisper-1", "-c", "128")
	defer stop()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "hum.wav")
	file.Write(testenv.Hum(1))
	form.WriteField("model", "whisper-1")
	form.Close()
	expect(t, send(t, "POST", url+"/v1/audio/transcriptions", body.String(), "Content-Type", form.FormDataContentType()), http.StatusOK, `"text":`)
}
