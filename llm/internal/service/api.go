// Package service is the server behind llm/openai and llm/anthropic. It reads requests,
// keeps their limits, runs them and writes answers; an API only translates.
package service

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/serving"
)

// A Dialect gives the body of an error, as one API words it.
type Dialect func(*Error) Object

// An API is a set of endpoints over some models.
type API struct {
	http.Handler
	Models  map[string]*llm.Model
	Names   []string // of Models, in order
	Created time.Time

	options serving.Options
	dialect Dialect
	mux     *http.ServeMux
}

// New returns an API that has no endpoints yet.
func New(models map[string]*llm.Model, options *serving.Options, dialect Dialect) *API {
	o := *cmp.Or(options, new(serving.Options))
	for _, m := range models {
		if m != nil && (m.Info().Sees || m.Info().Transcribes) {
			o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, defaultMaxBodyWithMedia)
		}
	}
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, defaultMaxBody)
	o.MaxHeldBytes = cmp.Or(o.MaxHeldBytes, heldPerBody*min(max(o.MaxBodyBytes, defaultMaxBody), 1<<40))
	o.WriteTimeout = cmp.Or(o.WriteTimeout, defaultWriteTimeout)
	o.KeepAlive = cmp.Or(max(o.KeepAlive, 0), defaultKeepAlive)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	a := &API{
		Models: maps.Clone(models), Names: slices.Sorted(maps.Keys(models)), Created: time.Now(),
		options: o, dialect: dialect, mux: http.NewServeMux(),
	}
	a.Handler = serving.Watch(a.mux, options)
	a.Handle("", "/", func(x *Exchange) error {
		return Refuse(http.StatusNotFound, "unknown_url", "there is nothing at %.200q", x.Request.URL.Path)
	})
	return a
}

// An Exchange is one request and its response.
type Exchange struct {
	*API
	Request *http.Request
	// Context is the request's, with its cache scope once the body is read.
	Context context.Context
	Report  *serving.Report
	// Model is the one that the request names, once it is read. Its name is in Report.
	Model *llm.Model
	// Failed gives the body or the last event for an error.
	Failed Dialect
	// KeepAlive sends what tells a stream's client to go on waiting: by default, a comment.
	KeepAlive func() error

	response
	bodyBytes int64
	held      int64 // bytes of memory; see Hold
}

// Handle adds an endpoint, for any method if that is empty. An error of serve is sent to the client.
func (a *API) Handle(method, pattern string, serve func(*Exchange) error) {
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		x := &Exchange{API: a, Request: r, Context: r.Context(), Report: serving.ReportOf(r.Context()), Failed: a.dialect}
		x.response, x.Report.Route = response{writer: w, timeout: a.options.WriteTimeout}, pattern
		x.KeepAlive = x.comment
		w.Header().Set("Request-Id", x.Report.ID) // as Anthropic's clients call it
		defer func() { x.release(x.held) }()
		if method != "" && r.Method != method {
			w.Header().Set("Allow", method)
			x.fail(Refuse(http.StatusMethodNotAllowed, "method_not_allowed", "the method must be %s", method))
		} else if err := serve(x); err != nil {
			x.fail(err)
		}
	})
}

// statusClientLeft is nginx's, and is only ever logged.
const statusClientLeft = 499

func (x *Exchange) fail(err error) {
	// A server that is stopping cancels with a cause of its own, and its clients are still there.
	left := x.broken || context.Cause(x.Request.Context()) == context.Canceled
	e := classify(err)
	if x.Report.Error = cmp.Or(e.Code, "invalid_request"); left {
		x.Report.Status, x.Report.Error = cmp.Or(x.Report.Status, statusClientLeft), "client_left"
	} else if e.Status == http.StatusInternalServerError {
		x.Report.Error = "server_error"
		x.Logger().ErrorContext(x.Context, "request failed", "error", err)
	}
	x.sendError(e.Status, x.Failed(e))
}

// Logger returns one whose lines have the request's id.
func (x *Exchange) Logger() *slog.Logger { return x.options.Logger.With("id", x.Report.ID) }

// Find sets Model. A single model answers to any name.
func (x *Exchange) Find(name string) error {
	served := strings.Join(x.Names, ", ")
	if len(x.Names) == 1 {
		name = x.Names[0]
	} else if name == "" {
		return Invalid("model", "the request must name a model; these are served: %s", served)
	}
	if x.Models[name] == nil && x.Models[path.Base(name)] != nil { // a repository, with its owner
		name = path.Base(name)
	}
	if x.Model = x.Models[name]; x.Model == nil {
		return Refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q; these are served: %s", name, served)
	}
	x.Report.Model = name
	return nil
}
