package hub

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/internal/testenv"
)

func (m *mock) partial() string {
	return filepath.Join(m.opts.Cache, "models/owner/model", commit, "files/m.gguf.partial")
}

func TestSurvivesABadConnection(t *testing.T) {
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "2")
	m := newPayloadMock(t)
	m.serve = func(w http.ResponseWriter, r *http.Request, n int) bool {
		switch n {
		case 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 1:
			sendStart(w, 1000)
		case 2: // ignores the range, and then stalls
			sendStart(w, 5000)
			<-r.Context().Done()
		}
		return n <= 2
	}
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf", "m.gguf", "m.gguf bytes=1000-", "m.gguf bytes=5000-")
}

func TestGivesUp(t *testing.T) {
	for want, c := range map[string]struct {
		requests int
		serve    func(http.ResponseWriter)
	}{
		"the connection broke": {1 + maxRetries, func(w http.ResponseWriter) { sendStart(w, 10) }},
		"has the checksum":     {1, func(w http.ResponseWriter) { w.Write(make([]byte, 2*len(payload))) }},
		"is gated": {1, func(w http.ResponseWriter) {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
		}},
		"your egress allowance": {1, func(w http.ResponseWriter) {
			w.Header().Set("X-Error-Message", "You are past your egress allowance.")
			w.WriteHeader(http.StatusPaymentRequired)
		}},
		"wrong or has expired": {1, func(w http.ResponseWriter) {
			w.Header().Set("X-Error-Message", "Invalid credentials in Authorization header")
			w.WriteHeader(http.StatusUnauthorized)
		}},
		"try again in 1h": {1, func(w http.ResponseWriter) {
			w.Header().Set("RateLimit", `"resolvers";r=0;t=3600`)
			w.WriteHeader(http.StatusTooManyRequests)
		}},
	} {
		m := newPayloadMock(t)
		m.serve = func(w http.ResponseWriter, _ *http.Request, n int) bool {
			if n < c.requests {
				c.serve(w)
			}
			return n < c.requests
		}
		_, err := m.fetch(t, "")
		wantError(t, err, want)
		m.wantPayload(t)
	}
}

// The hub's storage refuses to send more than 50 GB in one response.
func TestLargeFilesComeInRanges(t *testing.T) {
	defer func(usual int64) { longestRange = usual }(longestRange)
	longestRange = 40_000
	m := newPayloadMock(t)
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf bytes=0-39999", "m.gguf bytes=40000-79999", "m.gguf bytes=80000-")

	m = newPayloadMock(t)
	m.serve = func(w http.ResponseWriter, _ *http.Request, _ int) bool { // a mirror that knows no ranges
		w.Write(payload)
		return true
	}
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf bytes=0-39999")
}

func TestAPushBetweenTriesLosesNothing(t *testing.T) {
	const first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
	for name, c := range map[string]struct {
		pushed []byte
		last   string
	}{"the same": {payload, second + " bytes=3000-"}, "changed": {payload[1:], second}} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, map[string][]byte{first: payload, second: payload})
			m.serve = func(w http.ResponseWriter, _ *http.Request, n int) bool {
				switch n {
				case 1:
					sendStart(w, 3000)
				case 2:
					w.WriteHeader(http.StatusNotFound)
				}
				return n == 1 || n == 2
			}
			_, err := m.fetch(t, "")
			wantError(t, err, "404")

			m.mu.Lock()
			m.head, m.files[second] = strings.Repeat("f", len(commit)), c.pushed
			m.mu.Unlock()
			path := m.wantPayload(t)
			m.wantDownloads(t, first, second, second+" bytes=3000-", c.last)
			if data, err := os.ReadFile(filepath.Join(filepath.Dir(path), second)); !bytes.Equal(data, c.pushed) {
				t.Errorf("the second shard has %d bytes: %v", len(data), err)
			}
			if left, _ := filepath.Glob(filepath.Join(m.opts.Cache, "models/*/*/*/files/*.partial")); len(left) > 0 {
				t.Errorf("%v are left", left)
			}
		})
	}
}

func TestRepairsTheCache(t *testing.T) {
	for name, partial := range map[string][]byte{"wrong": make([]byte, 100), "too long": slices.Concat(payload, payload), "whole": payload} {
		t.Run(name, func(t *testing.T) {
			m := newPayloadMock(t)
			if err := errors.Join(os.Truncate(m.wantPayload(t), 10), os.WriteFile(m.partial(), partial, 0o666)); err != nil {
				t.Fatal(err)
			}
			m.wantPayload(t)
		})
	}
}

func TestCancelKeepsWhatArrived(t *testing.T) {
	m := newPayloadMock(t)
	m.serve = func(w http.ResponseWriter, r *http.Request, n int) bool {
		if n == 0 {
			sendStart(w, 3000)
			<-r.Context().Done()
		}
		return n == 0
	}
	ctx, cancel := context.WithCancel(t.Context())
	opts := m.opts
	opts.Progress = func(_ string, done, _ int64) {
		if done == 3000 {
			cancel()
		}
	}
	if _, err := Fetch(ctx, repository, &opts); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf", "m.gguf bytes=3000-")
}

func TestFullDiskKeepsWhatArrived(t *testing.T) {
	// The limit holds for the log of "go test" too, so it must be well above that.
	m := newMock(t, map[string][]byte{"m.gguf": bytes.Repeat(payload, 50)})
	m.opts.Unchecked = true
	testenv.WithFullDisk(t, 4_000_000, func() {
		_, err := m.fetch(t, "")
		wantError(t, err, "file too large")
	})
	if _, err := m.fetch(t, ""); err != nil {
		t.Error(err)
	}
	m.wantDownloads(t, "m.gguf", "m.gguf bytes=4000000-")
}

// TestKilledProcess also runs as the process that is killed.
func TestKilledProcess(t *testing.T) {
	if endpoint := os.Getenv("HEDDLE_TEST_HUB"); endpoint != "" {
		t.Fatal(Fetch(t.Context(), repository, &Options{Endpoint: endpoint}))
	}
	m := newPayloadMock(t)
	m.mu.Lock() // the race detector cannot see that the other process comes later
	m.serve = func(w http.ResponseWriter, r *http.Request, n int) bool {
		if n == 0 {
			sendStart(w, 3000)
			<-r.Context().Done()
		}
		return n == 0
	}
	m.mu.Unlock()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledProcess$")
	child.Env = append(os.Environ(), "HEDDLE_TEST_HUB="+m.URL, "HEDDLE_CACHE="+m.opts.Cache)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if info, err := os.Stat(m.partial()); err == nil && info.Size() == 3000 {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("the other process downloads nothing")
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := Fetch(ctx, repository, &m.opts); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while the other process holds the lock, got %v", err)
	}
	child.Process.Kill()
	child.Wait()
	m.wantPayload(t)
	m.wantDownloads(t, "m.gguf", "m.gguf bytes=3000-")
}

func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	m := newPayloadMock(t)
	var fetches sync.WaitGroup
	for range 4 {
		fetches.Go(func() { m.wantPayload(t) })
	}
	fetches.Wait()
	m.wantDownloads(t, "m.gguf")
}

func TestTokenGoesOnlyToTheEndpoint(t *testing.T) {
	seen := make(chan string, 2)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Authorization")
		w.Write(payload)
	}))
	defer storage.Close()
	t.Setenv("HF_TOKEN", "secret\n")
	for _, want := range []string{"Bearer secret", ""} {
		m := newPayloadMock(t)
		m.serve = func(w http.ResponseWriter, r *http.Request, _ int) bool {
			seen <- r.Header.Get("Authorization")
			http.Redirect(w, r, storage.URL, http.StatusFound) // the same host, on another port
			return true
		}
		if want != "" { // the environment's token is for the environment's endpoint
			t.Setenv("HF_ENDPOINT", m.URL+"/")
			m.opts.Endpoint = ""
		}
		m.wantPayload(t)
		if atHub, atStorage := <-seen, <-seen; atHub != want || atStorage != "" {
			t.Errorf("the hub saw %q, and the storage %q", atHub, atStorage)
		}
	}
}

func TestRefusesOtherServers(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, "<html>Sign in") }))
	defer plain.Close()
	secure := httptest.NewTLSServer(http.RedirectHandler(plain.URL, http.StatusFound))
	defer secure.Close()
	for endpoint, want := range map[string]string{plain.URL: "HTML page", secure.URL: "from https to http", "not a URL": "HF_ENDPOINT"} {
		_, err := Fetch(t.Context(), repository, &Options{Cache: t.TempDir(), Endpoint: endpoint, Transport: secure.Client().Transport})
		wantError(t, err, want)
	}
}
