package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/openai"
	"github.com/heddle/heddle/llm/serving"
)

// The server's time limits. A response has none as a whole, but the handlers limit each write.
const (
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	idleTimeout    = 2 * time.Minute
	// lastWords is for the streams that outlast the grace to send their error.
	lastWords = 2 * time.Second
)

var serveCommand = command{
	name:     "serve",
	synopsis: "-m MODEL [-m MODEL ...] [--host HOST] [--port PORT] [--api-key KEY] [--parallel N]",
	summary:  "Serve models over OpenAI's and Anthropic's HTTP APIs",
	define: func(flags *flag.FlagSet) action {
		f := &serveFlags{modelFlags: defineLoading(flags, 0)}
		f.defineTemplate(flags)
		f.defineProjector(flags)
		f.defineSpeculation(flags)
		defineSizes(flags, &f.options)
		flags.Var(&f.models, "m", modelUsage+"; repeat it for several")
		flags.Var(&f.aliases, "alias", "a model's `name` in the API, once for each -m; the default is that of its file or repository")
		flags.StringVar(&f.host, "host", "127.0.0.1", "the `address` to listen on; 0.0.0.0 is all of them")
		flags.IntVar(&f.port, "port", 8080, "the `port`; 0 picks a free one")
		flags.StringVar(&f.key, "api-key", "", "the `key` that clients must send; the default is $HEDDLE_API_KEY")
		flags.Var(&f.hosts, "allow-host", "a host `name` to answer to on loopback without a key, as behind a reverse proxy; it may repeat")
		flags.Var(&f.origins, "allow-origin", "an `origin`, such as https://example.com or *, whose pages may call the server; it may repeat")
		flags.DurationVar(&f.grace, "grace", 20*time.Second, "how `long` running requests get to finish after a signal to stop")
		return f.run
	},
}

type serveFlags struct {
	*modelFlags
	options                         llm.Options
	models, aliases, hosts, origins list
	host, key                       string
	port                            int
	grace                           time.Duration
}

func (f *serveFlags) run(ctx context.Context, con console, _ []string) error {
	names, err := f.names()
	if err != nil {
		return err
	}
	if _, err := serving.AllowOrigins(f.origins, nil); err != nil {
		return err
	}
	f.model, f.key = f.models[0], cmp.Or(f.key, os.Getenv("HEDDLE_API_KEY"))
	listen := sync.OnceValues(func() (net.Listener, error) {
		return net.Listen("tcp", net.JoinHostPort(cmp.Or(f.host, "127.0.0.1"), strconv.Itoa(f.port)))
	})
	// Listening comes first, so that a port in use costs no loading, unless
	// this may be an MPI rank that serves nothing.
	if !f.mpi {
		listener, err := listen()
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	return f.withOthers(ctx, con, f.options, f.models[1:], func(loaded []*llm.Model) error {
		listener, err := listen()
		if err != nil {
			return err
		}
		models := map[string]*llm.Model{}
		for i, name := range names {
			models[name] = loaded[i]
		}
		local := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
		if f.key == "" && !local {
			fmt.Fprintln(con.err, "warning: without --api-key, anyone who can reach this host can use the model")
		}
		log := slog.NewTextHandler(con.err, nil)
		handler, err := f.handler(models, local, slog.New(log))
		if err != nil {
			return err
		}
		fmt.Fprintf(con.err, "serving %s at http://%s/v1\n", printable(strings.Join(names, ", ")), listener.Addr())
		return serve(ctx, &http.Server{
			Handler: handler, ErrorLog: slog.NewLogLogger(log, slog.LevelError),
			ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, IdleTimeout: idleTimeout,
		}, listener, f.grace)
	})
}

// names returns the name of each model in the API.
func (f *serveFlags) names() (names []string, err error) {
	if len(f.models) == 0 {
		return nil, errors.New("name a model with -m")
	}
	if len(f.aliases) > 0 && len(f.aliases) != len(f.models) {
		return nil, fmt.Errorf("--alias is given %d times and -m %d; give it once for each model, or not at all", len(f.aliases), len(f.models))
	}
	for i, model := range f.models {
		name, isFile := strings.CutSuffix(filepath.Base(model), ".gguf")
		if !isFile {
			name, _, _ = strings.Cut(name, "@") // a revision
		}
		if len(f.aliases) > 0 {
			name = cmp.Or(f.aliases[i], name)
		}
		if slices.Contains(names, name) {
			return nil, fmt.Errorf("two models would have the name %q; give each an --alias", name)
		}
		names = append(names, name)
	}
	return names, nil
}

// handler returns all that the server answers. It is local if it listens only on loopback.
func (f *serveFlags) handler(models map[string]*llm.Model, local bool, log *slog.Logger) (http.Handler, error) {
	metrics := serving.NewMetrics(models)
	options := &serving.Options{Logger: log, Observe: metrics.Observe}
	rest := http.NewServeMux()
	rest.Handle("GET /metrics", withHardware(metrics, f.devices))
	rest.Handle("/", openai.NewHandler(models, options))
	forOpenAI, forAnthropic := http.Handler(rest), anthropic.NewHandler(models, options)
	if f.key != "" {
		forOpenAI, forAnthropic = openai.RequireKey(f.key, forOpenAI), anthropic.RequireKey(f.key, forAnthropic)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"status":"ok"}`)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		// Both APIs list models at one path.
		path := r.URL.Path
		if strings.HasPrefix(path, "/v1/messages") || strings.HasPrefix(path, "/v1/models") && r.Header.Get("Anthropic-Version") != "" {
			forAnthropic.ServeHTTP(w, r)
		} else {
			forOpenAI.ServeHTTP(w, r)
		}
	})
	guarded, err := serving.AllowOrigins(f.origins, mux)
	if local && f.key == "" {
		guarded = serving.RequireLocalHost(append(f.hosts, f.host), guarded)
	}
	watched := serving.Watch(guarded, options)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" { // whose probes would fill the log
			guarded.ServeHTTP(w, r)
		} else {
			watched.ServeHTTP(w, r)
		}
	}), err
}

// serve runs the server until ctx ends. Requests then have the grace to finish, and after it are cancelled.
func serve(ctx context.Context, server *http.Server, listener net.Listener, grace time.Duration) error {
	requests, cancelWith := context.WithCancelCause(context.WithoutCancel(ctx))
	cancelRequests := func() { cancelWith(http.ErrServerClosed) }
	defer cancelRequests()
	server.BaseContext = func(net.Listener) context.Context { return requests }
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(grace, cancelRequests).Stop()
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace+lastWords)
	defer cancel()
	if server.Shutdown(deadline) != nil {
		return server.Close()
	}
	return nil
}
