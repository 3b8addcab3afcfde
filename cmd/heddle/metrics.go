package main

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
)

// A meter counts a server's requests, and serves them with its model's figures to Prometheus.
type meter struct {
	model   *llm.Model
	devices []backend.Device
	set     *metrics.Set
}

func newMeter(m *llm.Model, devices []backend.Device) *meter {
	metrics.ExposeMetadata(true)
	return &meter{m, devices, metrics.NewSet()}
}

// durationBuckets, in seconds, reach from an embedding to a long reply on a CPU.
var durationBuckets = []float64{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300}

func (m *meter) observe(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		start, recorder := time.Now(), &statusRecorder{w, http.StatusOK}
		next.ServeHTTP(recorder, r)
		// The pattern that matched, unlike the path, has few values and none of a client's choosing.
		route := strings.TrimPrefix(r.Pattern, "GET ")
		m.set.GetOrCreateCounter(fmt.Sprintf(`heddle_http_requests_total{route=%q,status="%d"}`, route, recorder.status)).Inc()
		m.set.GetOrCreatePrometheusHistogramExt(fmt.Sprintf(`heddle_http_request_duration_seconds{route=%q}`, route), durationBuckets).UpdateDuration(start)
	}
}

func (m *meter) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	s := m.model.Stats()
	metrics.WriteGaugeUint64(w, "heddle_requests_running", uint64(s.Running))
	metrics.WriteGaugeUint64(w, "heddle_requests_waiting", uint64(s.Waiting))
	metrics.WriteGaugeUint64(w, "heddle_cache_pages", uint64(s.Pages))
	metrics.WriteGaugeUint64(w, "heddle_cache_pages_used", uint64(s.UsedPages))
	metrics.WriteCounterUint64(w, "heddle_prompt_tokens_total", uint64(s.PromptTokens))
	metrics.WriteCounterUint64(w, "heddle_reused_tokens_total", uint64(s.ReusedTokens))
	metrics.WriteCounterUint64(w, "heddle_generated_tokens_total", uint64(s.GeneratedTokens))
	metrics.WriteCounterUint64(w, "heddle_steps_total", uint64(s.Steps))
	metrics.WriteCounterUint64(w, "heddle_preemptions_total", uint64(s.Preemptions))
	m.set.WritePrometheus(w)
	readSensors(m.devices).WritePrometheus(w)
	metrics.WriteProcessMetrics(w)
}

// readSensors returns whatever the devices' hardware reports.
func readSensors(devices []backend.Device) *metrics.Set {
	set := metrics.NewSet()
	for _, device := range devices {
		monitor, ok := device.(backend.Monitor)
		if !ok {
			continue
		}
		t, err := monitor.Telemetry()
		if err != nil {
			continue
		}
		label := fmt.Sprintf("{device=%q}", device.Info().Name)
		for name, value := range map[string]float64{"memory_used_bytes": t.UsedMemory, "utilization_ratio": t.Utilization, "power_watts": t.Watts} {
			if !math.IsNaN(value) {
				set.GetOrCreateGauge("heddle_device_"+name+label, nil).Set(value)
			}
		}
		if !math.IsNaN(t.Joules) {
			set.GetOrCreateFloatCounter("heddle_device_energy_joules_total" + label).Set(t.Joules)
		}
	}
	return set
}

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (r *statusRecorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

// Unwrap lets an http.ResponseController flush and set deadlines.
func (r *statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
