package hub

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

var laterCommit = strings.Repeat("f", len(commit))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func write(path string, data []byte) {
	must(0, os.MkdirAll(filepath.Dir(path), 0o777))
	must(0, os.WriteFile(path, data, 0o666))
}

func TestAMirrorThatLacksTheCommitOfItsRecord(t *testing.T) {
	for _, lists := range []bool{false, true} {
		m := newPayloadMock(t)
		m.record, m.listsRecord = laterCommit, lists
		path := m.wantPayload(t)
		if entries := must(List(&m.opts)); !strings.Contains(path, commit) || len(entries) != 1 {
			t.Errorf("got %s, and the cache holds %v", path, entries)
		}
	}
}

func TestRevisions(t *testing.T) {
	m := newPayloadMock(t)
	_, err := m.fetch(t, "@v9")
	wantError(t, err, m.URL+"/api/models/Owner/Model/revision/v9: the hub answered 404")
	first := must(m.fetch(t, "@release/1:m"))

	// A pinned commit does not answer for main, nor main for it.
	m.head, m.files["m.gguf"] = laterCommit, payload[1:]
	second := must(m.fetch(t, ""))
	m.opts.Offline = true
	for suffix, want := range map[string]string{"": second, "@main": second, "@release/1": first, "@" + commit: first, "@" + commit[:7]: first} {
		if got, err := m.fetch(t, suffix); got != want || first == second {
			t.Errorf("%q: got %s and %v, want %s", suffix, got, err, want)
		}
	}

	// Only an update follows a branch that has moved.
	m.head, m.opts.Offline = strings.Repeat("e", len(commit)), false
	if got := must(m.fetch(t, "")); got != second {
		t.Errorf("without an update, got %s", got)
	}
	must(Fetch(t.Context(), repository, &Options{Cache: m.opts.Cache, Endpoint: m.URL, Update: true}))
	if got := must(m.fetch(t, "")); !strings.Contains(got, m.head) {
		t.Errorf("after an update, got %s", got)
	}
	m.wantDownloads(t, "m.gguf", "m.gguf")
}

func TestListAndRemove(t *testing.T) {
	files := checkpointFiles()
	files["m-Q4_0.gguf"] = payload
	m := newMock(t, files)
	wantModels := func(source int, want ...string) {
		t.Helper()
		if e := must(List(&m.opts)); len(e) != 1 || !slices.Equal(e[0].Models, want) || e[0].SourceBytes != int64(source) || e[0].Commit != commit {
			t.Errorf("got %+v, want %q and %d bytes of source", e, want, source)
		}
	}
	must(FetchSource(t.Context(), repository, &m.opts))
	_, err := RemoveSource(t.Context(), repository, &m.opts)
	wantError(t, err, "no safetensors of it that have been converted")
	for _, suffix := range []string{":q4_0", ":q8_0", ":f16"} {
		must(m.fetch(t, suffix))
	}
	weights := len(files["model.safetensors"])
	wantModels(weights, "f16", "q8_0", "m-Q4_0")
	if freed := must(RemoveSource(t.Context(), repository, &m.opts)); freed != int64(weights) {
		t.Errorf("freed %d bytes of %d", freed, weights)
	}
	must(Remove(t.Context(), repository+":q4_0", &m.opts))
	must(Remove(t.Context(), repository+"@main:F16", &m.opts))
	for _, suffix := range []string{":f16", "@" + laterCommit, "2"} {
		_, err = Remove(t.Context(), repository+suffix, &m.opts)
		wantError(t, err, "not in the cache")
	}
	wantModels(0, "q8_0")
	m.opts.Offline = true
	path, err := m.fetch(t, ":q8_0")
	wantEmbedding(t, path, err, tensor.Q8_0)
	must(Remove(t.Context(), repository, &m.opts))
	if left := must(os.ReadDir(filepath.Join(m.opts.Cache, "models"))); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestHuggingFacesCacheAndLogin(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	theirs := filepath.Join(home, "hub", "models--Owner--Model")
	blob := filepath.Join(theirs, "blobs", fmt.Sprintf("%x", sha256.Sum256(payload)))
	write(blob, payload)
	m := newPayloadMock(t)
	m.wantPayload(t)
	m.wantDownloads(t)
	if must(Remove(t.Context(), repository, &m.opts)); !bytes.Equal(must(os.ReadFile(blob)), payload) {
		t.Error("their file was changed")
	}

	// A damaged file is passed over, and the login goes to the environment's endpoint.
	write(blob, make([]byte, len(payload)))
	write(filepath.Join(home, "token"), []byte("saved\n"))
	t.Setenv("HF_ENDPOINT", m.URL)
	m.opts.Endpoint = ""
	m.serve = func(_ http.ResponseWriter, r *http.Request, _ int) bool {
		if got := r.Header.Get("Authorization"); got != "Bearer saved" {
			t.Errorf("the hub saw %q", got)
		}
		return false
	}
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf")

	// Offline, their cache is the list of files too, until the hub can be asked.
	m = newMock(t, checkpointFiles())
	write(filepath.Join(theirs, "refs", "main"), []byte(commit))
	for name, data := range m.files {
		write(filepath.Join(theirs, "snapshots", commit, name), data)
	}
	m.files["chat_template.jinja"], m.opts.Offline = []byte("the template"), true
	for range 2 {
		path, err := m.fetch(t, "")
		wantEmbedding(t, path, err, tensor.Q8_0)
	}
	m.opts.Offline = false
	if !bytes.Contains(must(os.ReadFile(must(m.fetch(t, "")))), []byte("the template")) {
		t.Error("the conversion lacks a file that only the hub has")
	}
	m.wantDownloads(t, "chat_template.jinja")
}

func TestAHeaderIsCheckedBeforeTheRest(t *testing.T) {
	model := must(fs.ReadFile(synthetic.FS(), "llama-tiny:q8_0"))
	m := newMock(t, map[string][]byte{"good.gguf": model, "bad.gguf": bytes.Replace(model, []byte("llama"), []byte("mamba"), 1)})
	_, err := m.fetch(t, ":bad")
	wantError(t, err, `"mamba" is not supported`)
	m.wantDownloads(t, "bad.gguf bytes=0-262143")

	opened := must(Open(t.Context(), repository+":good", &llm.Options{Context: 32}, &m.opts))
	defer opened.Close()
	if opened.Info().Context != 32 {
		t.Errorf("got %+v", opened.Info())
	}
	m.opts.Unchecked = true
	must(m.fetch(t, ":bad"))
}

func TestTheHeadersOfAllShardsAreChecked(t *testing.T) {
	files := map[string][]byte{}
	for i := range 3 {
		name := fmt.Sprintf("stories260K-split-%05d-of-00003.gguf", i+1)
		files[name] = must(os.ReadFile(testenv.Data(t, "models/"+name)))
	}
	m := newMock(t, files)
	must(0, must(Open(t.Context(), repository, nil, &m.opts)).Close())

	const last = "stories260K-split-00003-of-00003.gguf"
	files[last] = bytes.Replace(files[last], []byte("ffn_up"), []byte("ffn_zz"), 1)
	m = newMock(t, files)
	m.serve = func(w http.ResponseWriter, r *http.Request, _ int) bool { // a mirror that knows no ranges
		w.Write(files[r.PathValue("path")])
		return true
	}
	_, err := m.fetch(t, "")
	wantError(t, err, "ffn_")
	if entries := must(List(&m.opts)); len(entries) > 0 {
		t.Errorf("the cache holds %+v", entries)
	}
}

func TestAnOlderConversionIsMadeAgain(t *testing.T) {
	const prompts, key = "config_sentence_transformers.json", "sentence_transformers."
	plain := must(os.ReadFile(must(newMock(t, checkpointFiles()).fetch(t, ""))))
	files := checkpointFiles()
	files["modules.json"] = []byte(`[{"type": "sentence_transformers.models.Transformer"}]`)
	files["sentence_bert_config.json"], files[prompts] = []byte(`{"max_seq_length": 9}`), []byte(`{"prompts": {"query": "Q"}}`)

	// asItWas returns a cache as the first release left it, without the prompts or any setting.
	var log strings.Builder
	asItWas := func() (m *mock, old, folder string) {
		m = newMock(t, files)
		old, m.opts.Logger = must(m.fetch(t, "")), slog.New(slog.NewTextHandler(&log, nil))
		folder = filepath.Dir(filepath.Dir(old))
		write(old, plain)
		must(0, os.Remove(filepath.Join(folder, "files", prompts)))
		return m, old, folder
	}
	want := func(m *mock, name, logged string, keys ...string) {
		t.Helper()
		log.Reset()
		path := must(m.fetch(t, ""))
		f := must(gguf.Open(path))
		defer f.Close()
		var got []string
		for k := range f.Metadata.All() {
			if setting, ok := strings.CutPrefix(k, key); ok {
				got = append(got, setting)
			}
		}
		if filepath.Base(path) != name || !slices.Equal(got, keys) || !strings.Contains(log.String(), logged) || logged == "" && log.Len() > 0 {
			t.Errorf("got %s with %q, and the log %q", path, got, &log)
		}
	}

	m, old, _ := asItWas()
	m.opts.Offline = true
	want(m, "q8_0.2.gguf", "so it is made again", "max_seq_length")
	m.opts.Offline = false
	want(m, "q8_0.2.gguf", "so it is made again", "max_seq_length", "prompts.query")
	m.Close()
	want(m, "q8_0.2.gguf", "", "max_seq_length", "prompts.query")
	if !bytes.Equal(must(os.ReadFile(old)), plain) {
		t.Error("the old conversion was changed")
	}

	m, _, folder := asItWas()
	m.opts.Offline = true
	path, err := m.fetch(t, ":f16")
	wantEmbedding(t, path, err, tensor.F16)
	must(0, os.Remove(filepath.Join(folder, "lock")))
	must(0, os.Mkdir(filepath.Join(folder, "lock"), 0o777)) // as good as read-only, even for root
	want(m, "q8_0.gguf", "cannot be made again")
	must(0, os.Remove(filepath.Join(folder, "files", "model.safetensors")))
	want(m, "q8_0.gguf", "cannot be made again")
	must(0, os.RemoveAll(filepath.Join(folder, "files")))
	want(m, "q8_0.gguf", "")
}
