package openai

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
)

// Options limit what a client can hold on to.
type Options struct {
	// MaxBodyBytes is the size of the largest request. The default is 4 MiB.
	MaxBodyBytes int64

	// WriteTimeout is how long a client may take over one event of a stream, or
	// over a whole response, before it is dropped. The default is a minute. It
	// takes the place of the server's WriteTimeout, which would cut streams short.
	WriteTimeout time.Duration

	// Logger hears of failures that are not the client's fault. Without one,
	// nothing is logged.
	Logger *slog.Logger
}

type handler struct {
	Options
	models  map[string]*llm.Model
	created int64
}

// NewHandler returns a handler for models, under the names that requests give. A
// single model answers to any name. The models stay the caller's to close.
func NewHandler(models map[string]*llm.Model, options *Options) http.Handler {
	h := &handler{Options: *cmp.Or(options, new(Options)), models: maps.Clone(models), created: time.Now().Unix()}
	h.MaxBodyBytes = cmp.Or(h.MaxBodyBytes, 4<<20)
	h.WriteTimeout = cmp.Or(h.WriteTimeout, time.Minute)
	h.Logger = cmp.Or(h.Logger, slog.New(slog.DiscardHandler))

	mux := http.NewServeMux()
	mux.Handle("/v1/chat/completions", h.endpoint(http.MethodPost, h.chat))
	mux.Handle("/v1/completions", h.endpoint(http.MethodPost, h.complete))
	mux.Handle("/v1/embeddings", h.endpoint(http.MethodPost, h.embed))
	mux.Handle("/v1/rerank", h.endpoint(http.MethodPost, h.rerank))
	mux.Handle("/v1/models", h.endpoint(http.MethodGet, h.listModels))
	mux.Handle("/v1/models/{id...}", h.endpoint(http.MethodGet, h.describeModel))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		h.respond(w).fail(refuse(http.StatusNotFound, "unknown_url", "there is nothing at %.200q", r.URL.Path))
	})
	return mux
}

// RequireKey passes on only the requests that have the header "Authorization:
// Bearer key". The time that it takes says nothing about the key.
func RequireKey(key string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(key))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(given))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		(&response{ResponseWriter: w, timeout: time.Minute}).fail(
			refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong"))
	})
}

func (h *handler) respond(w http.ResponseWriter) *response {
	return &response{ResponseWriter: w, timeout: h.WriteTimeout}
}

func (h *handler) endpoint(method string, serve func(*response, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		out := h.respond(w)
		if r.Method != method {
			w.Header().Set("Allow", method)
			out.fail(refuse(http.StatusMethodNotAllowed, "method_not_allowed", "the method must be %s", method))
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, h.MaxBodyBytes)
		if err := serve(out, r); err != nil && !out.broken {
			e := classify(err)
			if e.status == http.StatusInternalServerError {
				h.Logger.ErrorContext(r.Context(), "request failed", "path", r.URL.Path, "error", err)
			}
			out.fail(e)
		}
	}
}

// named is the part of every request that chooses the model.
type named struct {
	Model string `json:"model"`
}

func (n *named) name() *string { return &n.Model }

// read decodes a request and returns its model, whose own name it puts in the request.
func (h *handler) read(r *http.Request, request interface{ name() *string }) (*llm.Model, error) {
	body, err := io.ReadAll(r.Body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", h.MaxBodyBytes)
	} else if err != nil {
		return nil, invalid("", "the body was cut short")
	}
	err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), request)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, wrongType(e)
	} else if e, ok := errors.AsType[*apiError](err); ok {
		return nil, e
	} else if err != nil {
		return nil, invalid("", "the body is not valid JSON: %v", err)
	}
	return h.find(request.name())
}

func (h *handler) find(name *string) (*llm.Model, error) {
	names := slices.Sorted(maps.Keys(h.models))
	if len(names) == 1 {
		*name = names[0]
	} else if *name == "" {
		return nil, invalid("model", "the request must name a model; these are served: %s", strings.Join(names, ", "))
	}
	m := h.models[*name]
	if m == nil {
		return nil, refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q; these are served: %s", *name, strings.Join(names, ", "))
	}
	return m, nil
}

// An object is a JSON object of a response.
type object = map[string]any

func (h *handler) modelObject(name string) object {
	return object{"object": "model", "id": name, "created": h.created, "owned_by": "heddle", "context_length": h.models[name].Info().Context}
}

func (h *handler) listModels(out *response, _ *http.Request) error {
	data := []object{}
	for _, name := range slices.Sorted(maps.Keys(h.models)) {
		data = append(data, h.modelObject(name))
	}
	return out.json(http.StatusOK, object{"object": "list", "data": data})
}

func (h *handler) describeModel(out *response, r *http.Request) error {
	name := r.PathValue("id")
	if _, err := h.find(&name); err != nil {
		return err
	}
	return out.json(http.StatusOK, h.modelObject(name))
}
