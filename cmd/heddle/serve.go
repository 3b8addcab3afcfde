package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/openai"
)

// The server's time limits. A response has none as a whole, but openai limits each write.
const (
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	idleTimeout    = 2 * time.Minute
	// lastWords is for the streams that outlast the grace to send their error.
	lastWords = 2 * time.Second
)

var serveCommand = command{
	name:     "serve",
	synopsis: "-m MODEL [--host HOST] [--port PORT] [--api-key KEY] [--parallel N]",
	summary:  "Serve a model over OpenAI's HTTP API",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, "", 0)
		model.defineTemplate(flags)
		host := flags.String("host", "127.0.0.1", "the `address` to listen on; 0.0.0.0 is all of them")
		port := flags.Int("port", 8080, "the `port`; 0 picks a free one")
		key := flags.String("api-key", "", "the `key` that clients must send; the default is $HEDDLE_API_KEY")
		alias := flags.String("alias", "", "the model's `name` in the API; the default comes from -m")
		grace := flags.Duration("grace", 20*time.Second, "how `long` running requests get to finish after a signal to stop")
		var options llm.Options
		defineSizes(flags, &options)
		return func(ctx context.Context, con console, _ []string) error {
			listen := sync.OnceValues(func() (net.Listener, error) {
				return net.Listen("tcp", net.JoinHostPort(cmp.Or(*host, "127.0.0.1"), strconv.Itoa(*port)))
			})
			// Listening comes first, so that a port in use costs no loading, unless
			// this may be an MPI rank that serves nothing.
			if !model.mpi {
				listener, err := listen()
				if err != nil {
					return err
				}
				defer listener.Close()
			}
			return model.with(ctx, con, options, func(m *llm.Model) error {
				listener, err := listen()
				if err != nil {
					return err
				}
				name := cmp.Or(*alias, strings.TrimSuffix(filepath.Base(model.model), ".gguf"))
				key := cmp.Or(*key, os.Getenv("HEDDLE_API_KEY"))
				if key == "" && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
					fmt.Fprintln(con.err, "warning: without --api-key, anyone who can reach this host can use the model")
				}
				fmt.Fprintf(con.err, "serving %s at http://%s/v1\n", printable(name), listener.Addr())
				return serve(ctx, newServer(m, newMeter(m, model.devices), name, key, slog.NewTextHandler(con.err, nil)), listener, *grace)
			})
		}
	},
}

func newServer(m *llm.Model, meter *meter, name, key string, log slog.Handler) *http.Server {
	private := http.NewServeMux()
	private.Handle("GET /metrics", meter)
	private.Handle("/", openai.NewHandler(map[string]*llm.Model{name: m}, &openai.Options{Logger: slog.New(log)}))
	var guarded http.Handler = private
	if key != "" {
		guarded = openai.RequireKey(key, private)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"status":"ok"}`)
	})
	mux.Handle("/", meter.observe(guarded))
	return &http.Server{
		// A page in the user's browser can reach loopback too.
		Handler:           http.NewCrossOriginProtection().Handler(mux),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(log, slog.LevelError),
	}
}

// serve runs the server until ctx ends. Requests then have the grace to finish, and after it are cancelled.
func serve(ctx context.Context, server *http.Server, listener net.Listener, grace time.Duration) error {
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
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
