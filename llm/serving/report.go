package serving

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
)

// A Report says how a request went. It holds no text of a client's choosing.
type Report struct {
	ID     string // also sent as the header X-Request-Id
	Route  string // the pattern that matched, such as "/v1/models/{id...}"
	Model  string
	Status int    // 499 if the client left before there was one
	Error  string // its kind, such as "context_length_exceeded"; a stream can fail after status 200
	Usage  llm.Usage

	Start    time.Time
	Duration time.Duration
	// The rest are set once a token has been generated.
	Queued        time.Duration
	FirstToken    time.Duration   // from Start
	BetweenTokens []time.Duration // of the first choice
}

type reportKey struct{}

// ReportOf returns the report that is being made of a request, or nil outside [Watch].
func ReportOf(ctx context.Context) *Report {
	report, _ := ctx.Value(reportKey{}).(*Report)
	return report
}

// Watch reports each request to the options' Logger and Observe. The handlers do so
// themselves; put Watch around a guard, to hear of the requests that it refuses too.
// A request is reported once, by the outermost Watch.
func Watch(next http.Handler, options *Options) http.Handler {
	o := *cmp.Or(options, new(Options))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ReportOf(r.Context()) != nil {
			next.ServeHTTP(w, r)
			return
		}
		report := &Report{ID: "req_" + rand.Text(), Start: time.Now()}
		w.Header().Set("X-Request-Id", report.ID)
		r = r.WithContext(context.WithValue(r.Context(), reportKey{}, report))
		next.ServeHTTP(&statusRecorder{w, report}, r)

		report.Route = cmp.Or(report.Route, r.Pattern[strings.IndexByte(r.Pattern, ' ')+1:])
		report.Status, report.Duration = cmp.Or(report.Status, http.StatusOK), time.Since(report.Start)
		if o.Logger != nil {
			o.Logger.LogAttrs(r.Context(), slog.LevelInfo, "request", report.attributes()...)
		}
		if o.Observe != nil {
			o.Observe(report)
		}
	})
}

func (r *Report) attributes() []slog.Attr {
	all := []slog.Attr{slog.String("id", r.ID), slog.String("route", r.Route), slog.Int("status", r.Status)}
	if r.Error != "" {
		all = append(all, slog.String("error", r.Error))
	}
	if r.Model != "" {
		all = append(all, slog.String("model", r.Model),
			slog.Int("prompt_tokens", r.Usage.Prompt), slog.Int("reused_tokens", r.Usage.Reused), slog.Int("generated_tokens", r.Usage.Generated))
	}
	span := func(name string, d time.Duration) slog.Attr { return slog.Duration(name, d.Round(time.Microsecond)) }
	if r.FirstToken > 0 {
		all = append(all, span("queued", r.Queued), span("first_token", r.FirstToken))
	}
	return append(all, span("duration", r.Duration))
}

type statusRecorder struct {
	http.ResponseWriter
	report *Report
}

func (r *statusRecorder) WriteHeader(status int) {
	r.report.Status = cmp.Or(r.report.Status, status)
	r.ResponseWriter.WriteHeader(status)
}

// Unwrap lets an http.ResponseController flush and set deadlines.
func (r *statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
