package openai

import (
	"net/http"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
	"github.com/heddle/heddle/llm/serving"
)

// Options are a handler's limits, and where it reports.
type Options = serving.Options

type object = service.Object

// NewHandler returns a handler for models, under the names that requests give. A
// single model answers to any name. The models stay the caller's to close.
//
// Requests share cached prompts only if they have the same credentials and cache_salt.
// A server that knows its callers in another way adds [llm.WithCacheScope] to their contexts.
func NewHandler(models map[string]*llm.Model, options *Options) http.Handler {
	api := service.New(models, options, errorBody)
	for path, serve := range map[string]func(*service.Exchange) error{
		"/v1/chat/completions": chat, "/v1/completions": complete,
		"/v1/responses": respond, "/v1/responses/input_tokens": countInput,
		"/v1/embeddings": embed, "/v1/rerank": rerank,
		"/v1/audio/transcriptions": transcribe, "/v1/audio/translations": translate,
		"/tokenize": tokenize, "/detokenize": detokenize,
	} {
		api.Handle(http.MethodPost, path, serve)
	}
	api.Handle(http.MethodGet, "/v1/models", listModels)
	api.Handle(http.MethodGet, "/v1/models/{id...}", describeModel)
	return api
}

// RequireKey passes on only the requests that have the header "Authorization: Bearer
// key" or "X-Api-Key: key", and none if key is empty. The time that it takes says
// nothing about the key.
func RequireKey(key string, next http.Handler) http.Handler {
	return service.RequireKey(key, errorBody, next)
}

func errorBody(e *service.Error) object {
	kind := "invalid_request_error"
	if e.Status >= http.StatusInternalServerError {
		kind = "server_error"
	} else if e.Status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	}
	return object{"error": object{"message": e.Message, "type": kind, "param": service.OrNull(e.Param), "code": service.OrNull(e.Code)}}
}

func modelObject(x *service.Exchange, name string) object {
	return object{"object": "model", "id": name, "created": x.Created.Unix(), "owned_by": "heddle", "context_length": x.Models[name].Info().Context}
}

func listModels(x *service.Exchange) error {
	var data []object
	for _, name := range x.Names {
		data = append(data, modelObject(x, name))
	}
	return x.JSON(object{"object": "list", "data": data})
}

func describeModel(x *service.Exchange) error {
	if err := x.Find(x.Request.PathValue("id")); err != nil {
		return err
	}
	return x.JSON(modelObject(x, x.Report.Model))
}
