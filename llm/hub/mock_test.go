package hub

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	repository = "Owner/Model"
	commit     = "0123456789abcdef0123456789abcdef01234567"
)

func TestMain(m *testing.M) {
	firstWait = time.Millisecond
	for _, name := range []string{"HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		os.Unsetenv(name)
	}
	os.Setenv("HF_HOME", "testdata/absent")
	os.Exit(m.Run())
}

// A mock is a hub with one repository, which lists two files to a page.
type mock struct {
	*httptest.Server
	head   string // the commit
	record string // the commit that the record names, if a mirror has it wrong
	files  map[string][]byte
	opts   Options

	listsRecord bool // the mirror lists the files of its record, though it serves none

	// serve, if set, may answer a request for a file itself; n counts them from 0.
	serve func(w http.ResponseWriter, r *http.Request, n int) (handled bool)

	mu        sync.Mutex
	requests  int
	downloads []string // the path and the Range header
}

func newMock(t *testing.T, files map[string][]byte) *mock {
	m, routes := &mock{head: commit, files: files}, http.NewServeMux()
	routes.HandleFunc("/api/models/"+repository, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"sha": %q}`, cmp.Or(m.record, m.head))
	})
	routes.HandleFunc("/api/models/"+repository+"/revision/{commit}", m.atHead(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"sha": %q}`, m.head)
	}))
	routes.HandleFunc("/api/models/"+repository+"/tree/{commit}", m.atHead(m.tree))
	routes.HandleFunc("/"+repository+"/resolve/{commit}/{path...}", m.atHead(m.resolve))
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Error-Message", "Invalid username or password.")
		w.WriteHeader(http.StatusUnauthorized)
	})
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.requests++
		m.mu.Unlock()
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(m.Close)
	m.opts = Options{Cache: t.TempDir(), Endpoint: m.URL}
	return m
}

func (m *mock) atHead(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		revision := r.PathValue("commit")
		mirrored := m.record != "" && (revision == "main" || revision == m.record && m.listsRecord && r.PathValue("path") == "")
		if revision == m.head || revision == "release/1" || mirrored {
			if m.record == "" || r.Method == http.MethodHead {
				w.Header().Set("X-Repo-Commit", m.head)
			}
			serve(w, r)
		} else {
			http.NotFound(w, r)
		}
	}
}

func (m *mock) tree(w http.ResponseWriter, r *http.Request) {
	first, _ := strconv.Atoi(r.FormValue("cursor"))
	names := slices.Sorted(maps.Keys(m.files))[first:]
	if len(names) > 2 {
		names = names[:2]
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?cursor=%d>; rel="next"`, m.URL, r.URL.Path, first+2))
	}
	entries := []map[string]any{{"type": "directory", "path": "folder.gguf"}}
	for _, name := range names {
		data := m.files[name]
		entry := map[string]any{"type": "file", "path": name, "size": len(data)}
		entry["oid"] = fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
		if !strings.HasSuffix(name, ".json") {
			entry["lfs"] = map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(data))}
		}
		entries = append(entries, entry)
	}
	json.NewEncoder(w).Encode(entries)
}

func (m *mock) resolve(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	n := len(m.downloads)
	m.downloads = append(m.downloads, strings.TrimSpace(r.PathValue("path")+" "+r.Header.Get("Range")))
	m.mu.Unlock()
	if m.serve == nil || !m.serve(w, r, n) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(m.files[r.PathValue("path")]))
	}
}

func (m *mock) wantDownloads(t *testing.T, want ...string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.downloads, want) {
		t.Errorf("downloaded %q, want %q", m.downloads, want)
	}
}

var payload = func() []byte {
	data := make([]byte, 100_000)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func newPayloadMock(t *testing.T) *mock { return newMock(t, map[string][]byte{"m.gguf": payload}) }

// sendStart promises the whole payload, and sends n bytes of it.
func sendStart(w http.ResponseWriter, n int) {
	w.Header().Set("Content-Length", strconv.Itoa(len(payload)))
	w.Write(payload[:n])
	w.(http.Flusher).Flush()
}

func (m *mock) fetch(t *testing.T, suffix string) (string, error) {
	return Fetch(t.Context(), repository+suffix, &m.opts)
}

func (m *mock) wantPayload(t *testing.T) string {
	t.Helper()
	path, err := m.fetch(t, "")
	if data, _ := os.ReadFile(path); err != nil || !bytes.Equal(data, payload) {
		t.Errorf("got %d bytes and error %v", len(data), err)
	}
	return path
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}
