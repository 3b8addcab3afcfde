package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
)

const tinyServedModel = "synthetic:llama-tiny:q8_0"

// startServer runs "heddle serve" on a free port. Stopping it gives its exit status.
func startServer(t *testing.T, args ...string) (url string, stop func() int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	progress, stderr := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- execute(ctx, console{nil, io.Discard, stderr}, append([]string{"serve", "-m", tinyServedModel, "--device", "cpu", "--port", "0"}, args...))
	}()
	t.Cleanup(cancel)
	var said []string
	for lines := bufio.NewScanner(progress); lines.Scan(); said = append(said, lines.Text()) {
		if _, port, ok := strings.Cut(lines.Text(), " at http://127.0.0.1:"); ok {
			go io.Copy(io.Discard, progress)
			return "http://127.0.0.1:" + strings.TrimSuffix(port, "/v1"), func() int { cancel(); return <-status }
		}
	}
	t.Fatalf("the server did not start on loopback: %q", said)
	return "", nil
}

// send returns a response whose body is unread. The headers are names and values.
func send(t *testing.T, method, url, body string, headers ...string) *http.Response {
	t.Helper()
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	return response
}

func expect(t *testing.T, response *http.Response, status int, parts ...string) {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	for _, part := range parts {
		if err != nil || response.StatusCode != status || !strings.Contains(string(body), part) {
			t.Errorf("%s: got %d, %v and %.2000s; want %d and %s", response.Request.URL.Path, response.StatusCode, err, body, status, part)
		}
	}
}

func TestServe(t *testing.T) {
	t.Setenv("HEDDLE_API_KEY", "secret")
	url, stop := startServer(t, "--alias", "tiny", "--parallel", "2")
	const auth, key, prompt = "Authorization", "Bearer secret", `{"prompt":"a","max_tokens":3,"ignore_eos":true}`
	expect(t, send(t, "GET", url+"/health", ""), 200, "ok")
	expect(t, send(t, "GET", url+"/metrics", ""), 401, "invalid_api_key")
	expect(t, send(t, "GET", url+"/v1/models", "", auth, "Bearer secre"), 401, "invalid_api_key")
	expect(t, send(t, "GET", url+"/v1/models/any", "", auth, key), 200, `"id":"tiny"`)
	expect(t, send(t, "POST", url+"/v1/completions", prompt, auth, key, "Origin", "https://example.com"), 403, "cross-origin")
	expect(t, send(t, "POST", url+"/v1/completions", prompt, auth, key), 200, `"completion_tokens":3`)
	expect(t, send(t, "GET", url+"/v1/models", "", "X-Api-Key", "secret", "Anthropic-Version", "2023-06-01", "Host", "any.test"), 200, `"display_name":"tiny"`)
	expect(t, send(t, "GET", url+"/metrics", "", auth, key), 200,
		`heddle_time_between_tokens_seconds_count{model="tiny"} 2`, `heddle_queue_seconds_bucket{model="tiny",le="+Inf"} 1`, "process_cpu_seconds_total",
		"# TYPE heddle_generated_tokens_total counter\nheddle_generated_tokens_total 3\n",
		"\nheddle_drafted_tokens_total ", "\nheddle_accepted_tokens_total ",
		`heddle_http_requests_total{route="/",status="401"} 2`,
		`heddle_http_request_duration_seconds_count{route="/v1/models/{id...}"} 1`)
	expect(t, send(t, "POST", url+"/v1/messages", "{}", "X-Api-Key", "wrong"), 401, "authentication_error")
	if status := stop(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestServeKeepsOutOtherSites(t *testing.T) {
	t.Setenv("HEDDLE_API_KEY", "")
	url, _ := startServer(t, "--allow-host", "Proxy.test", "--allow-host", "second.test", "--allow-origin", "https://app.test")
	for host, status := range map[string]int{
		"localhost:8080": 200, "127.0.0.1": 200, "[::1]:80": 200, "proxy.test:443": 200, "second.test": 200,
		"rebound.test:8080": 403, "localhost.rebound.test": 403, "127.0.0.1.rebound.test": 403,
	} {
		expect(t, send(t, "GET", url+"/v1/models", "", "Host", host), status, "")
		expect(t, send(t, "GET", url+"/health", "", "Host", host), status, "")
	}
	for origin, statuses := range map[string][2]int{"https://app.test": {204, 200}, "https://other.test": {405, 403}} {
		for i, method := range []string{"OPTIONS", "POST"} {
			r := send(t, method, url+"/tokenize", `{"content":"a"}`, "Origin", origin, "Sec-Fetch-Site", "cross-site")
			if allowed := r.Header.Get("Access-Control-Allow-Origin"); r.StatusCode != statuses[i] || (allowed != "") != (r.StatusCode < 300) {
				t.Errorf("%s from %s: status %d, and %q is allowed", method, origin, r.StatusCode, allowed)
			}
		}
	}
	fail(t, "neither * nor a scheme and a host", "serve", "-m", tinyServedModel, "--allow-origin", "app.test")
}

func TestServeSeveralModels(t *testing.T) {
	t.Setenv("HEDDLE_API_KEY", "")
	const second = "synthetic:qwen3moe-tiny:q8_0"
	url, _ := startServer(t, "-m", second, "-c", "512")
	expect(t, send(t, "GET", url+"/v1/models", ""), 200, `"id":"`+second, `"id":"`+tinyServedModel, `"context_length":512`)
	expect(t, send(t, "POST", url+"/v1/embeddings", `{"model":"`+second+`","input":"a"}`), 200, `"model":"`+second)
	expect(t, send(t, "POST", url+"/v1/completions", `{"model":"`+tinyServedModel+`","prompt":"a"}`), 200, "text_completion")
	expect(t, send(t, "POST", url+"/v1/embeddings", `{"model":"other","input":"a"}`), 404, "model_not_found")
	expect(t, send(t, "GET", url+"/metrics", ""), 200, `heddle_generated_tokens_total{model="`+second+`"} 0`)
	fail(t, "give each an --alias", "serve", "-m", "a/x.gguf", "-m", "b/x.gguf")
	fail(t, "once for each model", "serve", "-m", "a.gguf", "-m", "b.gguf", "--alias", "a")
}

func TestServeStopsGracefully(t *testing.T) {
	for _, c := range []struct {
		grace  string
		tokens int
		want   string
	}{{"10m", 300, "data: [DONE]"}, {"0s", 30000, `"type":"server_error"`}} {
		url, stop := startServer(t, "--grace", c.grace, "-c", "32768")
		stream := send(t, "POST", url+"/v1/completions", fmt.Sprintf(`{"prompt":"a","stream":true,"ignore_eos":true,"max_tokens":%d}`, c.tokens))
		status := make(chan int)
		go func() { status <- stop() }()
		if expect(t, stream, 200, c.want); <-status != 0 {
			t.Error("the exit status is not 0")
		}
	}
}

func TestServeNamesAPortInUse(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	fail(t, port, "serve", "-m", tinyServedModel, "--port", port)
}

// A monitoredCard reports only its power and energy.
type monitoredCard struct{ backend.Device }

func (monitoredCard) Info() backend.Info { return backend.Info{Name: "cuda:1"} }

func (monitoredCard) Telemetry() (backend.Telemetry, error) {
	return backend.Telemetry{UsedMemory: math.NaN(), Utilization: math.NaN(), Watts: 70.5, Joules: 9}, nil
}

func TestMetricsHaveTheSensorsThatReport(t *testing.T) {
	var text strings.Builder
	readSensors([]backend.Device{struct{ backend.Device }{}, monitoredCard{}}).WritePrometheus(&text)
	if got := text.String(); !strings.Contains(got, `heddle_device_power_watts{device="cuda:1"} 70.5`) ||
		!strings.Contains(got, `heddle_device_energy_joules_total{device="cuda:1"} 9`) || strings.Contains(got, "NaN") {
		t.Errorf("got %s", got)
	}
}
