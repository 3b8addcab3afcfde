package serving

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
)

// Metrics sums up reports, and serves the sums with its models' figures in
// Prometheus' text format. It is safe for concurrent use.
type Metrics struct {
	models map[string]*llm.Model

	mu sync.Mutex
	// These are keyed by their labels.
	requests                                    map[string]int64
	duration, queued, firstToken, betweenTokens histograms
}

// NewMetrics returns the metrics of models, by their names.
func NewMetrics(models map[string]*llm.Model) *Metrics {
	return &Metrics{
		models: maps.Clone(models), requests: map[string]int64{},
		duration: histograms{}, queued: histograms{}, firstToken: histograms{}, betweenTokens: histograms{},
	}
}

// Observe counts a request. It is meant for [Options.Observe].
func (m *Metrics) Observe(r *Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	route, model := label("route", r.Route), label("model", r.Model)
	m.requests[fmt.Sprintf(`%s,status="%d"`, route, r.Status)]++
	if m.duration.add(route, r.Duration); r.FirstToken > 0 {
		m.queued.add(model, r.Queued)
		m.firstToken.add(model, r.FirstToken)
		m.betweenTokens.add(model, r.BetweenTokens...)
	}
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) string { return name + `="` + labelEscapes.Replace(value) + `"` }

// ServeHTTP writes the metrics. A caller may write more of them after it.
func (m *Metrics) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var text bytes.Buffer // so that a slow reader holds no lock
	m.writeModels(&text)
	m.mu.Lock()
	writeMetric(&text, "heddle_http_requests_total", m.requests)
	m.duration.write(&text, "heddle_http_request_duration_seconds")
	m.queued.write(&text, "heddle_queue_seconds")
	m.firstToken.write(&text, "heddle_time_to_first_token_seconds")
	m.betweenTokens.write(&text, "heddle_time_between_tokens_seconds")
	m.mu.Unlock()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = text.WriteTo(w)
}

func (m *Metrics) writeModels(text *bytes.Buffer) {
	metrics := map[string]map[string]int64{}
	for name, model := range m.models {
		s, labels := model.Stats(), ""
		if len(m.models) > 1 {
			labels = label("model", name)
		}
		for metric, value := range map[string]int64{
			"requests_running": int64(s.Running), "requests_waiting": int64(s.Waiting),
			"cache_pages": int64(s.Pages), "cache_pages_used": int64(s.UsedPages),
			"prompt_tokens_total": s.PromptTokens, "reused_tokens_total": s.ReusedTokens, "generated_tokens_total": s.GeneratedTokens,
			"drafted_tokens_total": s.DraftedTokens, "accepted_tokens_total": s.AcceptedTokens,
			"steps_total": s.Steps, "preemptions_total": s.Preemptions,
		} {
			if metrics[metric] == nil {
				metrics[metric] = map[string]int64{}
			}
			metrics[metric][labels] = value
		}
	}
	for _, metric := range slices.Sorted(maps.Keys(metrics)) {
		writeMetric(text, "heddle_"+metric, metrics[metric])
	}
}

// writeMetric writes a counter or a gauge, given its values by their labels.
func writeMetric(text *bytes.Buffer, name string, values map[string]int64) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	fmt.Fprintf(text, "# TYPE %s %s\n", name, kind)
	for _, labels := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintln(text, strings.TrimSuffix(name+"{"+labels+"}", "{}"), values[labels])
	}
}

// buckets, in seconds, reach from a step on a GPU to a long reply on a CPU.
var buckets = [...]float64{0.001, 0.003, 0.01, 0.02, 0.03, 0.05, 0.1, 0.3, 1, 3, 10, 30, 100, 300, math.Inf(1)}

type histogram struct {
	counts [len(buckets)]int64 // not cumulative
	sum    float64
}

type histograms map[string]histogram

func (all histograms) add(labels string, durations ...time.Duration) {
	h := all[labels]
	for _, d := range durations {
		i, _ := slices.BinarySearch(buckets[:], d.Seconds())
		h.counts[i]++
		h.sum += d.Seconds()
	}
	all[labels] = h
}

func (all histograms) write(text *bytes.Buffer, name string) {
	fmt.Fprintf(text, "# TYPE %s histogram\n", name)
	for _, labels := range slices.Sorted(maps.Keys(all)) {
		h, total := all[labels], int64(0)
		for i, count := range h.counts {
			total += count
			fmt.Fprintf(text, "%s_bucket{%s,le=\"%g\"} %d\n", name, labels, buckets[i], total)
		}
		fmt.Fprintf(text, "%s_sum{%s} %g\n%[1]s_count{%[2]s} %[4]d\n", name, labels, h.sum, total)
	}
}
