package hub

import (
	"bytes"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func TestChoosesAProjector(t *testing.T) {
	for files, want := range map[string]string{
		"M-Q4_K_M mmproj-BF16 mmproj-F16 mmproj-F32":  "mmproj-F16",
		"M-Q8_0 mmproj-M-Q8_0 mmproj-M-f16":           "mmproj-M-Q8_0",
		"M.Q4_K_M M.mmproj-Q8_0 M.mmproj-f16":         "M.mmproj-f16",
		"Q4/M-00001-of-00002 mmproj-model-f32":        "mmproj-model-f32",
		"big/M-Q4_0 big/mmproj-Q8_0 small/mmproj-F16": "big/mmproj-Q8_0",
		"M-Q4_0 mmproj": "mmproj",
		"M-Q4_0 mmproj-4B-f16 mmproj-27B-f16 mmproj-27B-Q8_0": "mmproj-4B-f16 mmproj-27B-f16",
		"M-Q4_0 ../mmproj-F16":                                "",
	} {
		var s snapshot
		for name := range strings.FieldsSeq(files) {
			s.Files = append(s.Files, file{Path: name + ".gguf"})
		}
		var got []string
		for _, f := range s.projectorsOf(s.Files[0]) {
			got = append(got, strings.TrimSuffix(f.Path, ".gguf"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %s: got %q, want %q", files, got, want)
		}
	}
}

func TestAProjectorComesWithItsModel(t *testing.T) {
	tiny, err := modeltest.OpenSeeing("smolvlm", "q8_0")
	if err != nil {
		t.Fatal(err)
	}
	model, _ := fs.ReadFile(tiny, modeltest.SeeingFile)
	eyes, _ := fs.ReadFile(tiny, "mmproj-"+modeltest.SeeingFile)
	files := func() map[string][]byte {
		return map[string][]byte{"m-Q4_K_M.gguf": model, "m-Q8_0.gguf": model, "mmproj-F16.gguf": eyes}
	}
	sees := func(m *mock, suffix string, textOnly bool) bool {
		t.Helper()
		opened, err := Open(t.Context(), repository+suffix, &llm.Options{TextOnly: textOnly, Threads: 1}, &m.opts)
		if err != nil {
			t.Fatal(err)
		}
		defer opened.Close()
		return opened.Info().Sees
	}
	fetched := func(m *mock) int { // in whole
		return len(slices.DeleteFunc(slices.Clone(m.downloads), func(d string) bool { return d != "mmproj-F16.gguf" }))
	}

	m := newMock(t, files())
	if !sees(m, "", false) || !sees(m, ":q8_0", false) || fetched(m) != 1 {
		t.Errorf("two quants did not share one projector: %q", m.downloads)
	}
	entries, _ := List(&m.opts)
	if e := entries[0]; len(e.Models) != 2 || e.Bytes > int64(2*len(model)+len(eyes)+4096) {
		t.Errorf("got the entry %+v", e)
	}
	if _, err := Remove(t.Context(), repository+":q8_0", &m.opts); err != nil {
		t.Fatal(err)
	}
	if m.opts.Offline = true; !sees(m, "", false) {
		t.Error("removing one quant took the other's projector")
	}

	// A model that is cached without it opens without the network, until it is updated.
	m = newMock(t, files())
	sees(m, "", true)
	if requests := m.requests; sees(m, "", false) || m.requests > requests || fetched(m) > 0 {
		t.Errorf("a model for text went on to ask for %q", m.downloads)
	}
	if m.opts.Update = true; !sees(m, "", false) {
		t.Error("an update did not fetch the projector")
	}

	// A download that fails leaves no model to be taken for whole.
	m = newMock(t, files())
	m.serve = func(w http.ResponseWriter, r *http.Request, _ int) bool {
		refused := strings.Contains(r.URL.Path, "mmproj")
		if refused {
			w.WriteHeader(http.StatusBadGateway)
		}
		return refused
	}
	_, err = m.fetch(t, "")
	wantError(t, err, "mmproj-F16.gguf")
	if m.serve = nil; !sees(m, "", false) {
		t.Error("a second try did not fetch the projector")
	}

	for reason, change := range map[string]map[string][]byte{
		`\"pixtral_\" is not supported`: {"mmproj-F16.gguf": bytes.Replace(eyes, []byte("idefics3"), []byte("pixtral_"), 1)},
		"several projectors":            {"mmproj-other-F16.gguf": model},
	} {
		var log bytes.Buffer
		m = newMock(t, files())
		m.opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
		for name, data := range change {
			m.files[name] = data
		}
		if sees(m, "", false) || fetched(m) > 0 || !strings.Contains(log.String(), reason) {
			t.Errorf("want %s, and got the log %q after %q", reason, &log, m.downloads)
		}
	}
}
