package anthropic

import (
	"cmp"
	"net/http"
	"time"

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
// Requests share cached prompts only if they have the same credentials.
func NewHandler(models map[string]*llm.Model, options *Options) http.Handler {
	api := service.New(models, options, errorBody)
	api.Handle(http.MethodPost, "/v1/messages", answer)
	api.Handle(http.MethodPost, "/v1/messages/count_tokens", countTokens)
	api.Handle(http.MethodGet, "/v1/models", listModels)
	api.Handle(http.MethodGet, "/v1/models/{id...}", describeModel)
	return api
}

// RequireKey passes on only the requests that have the header "X-Api-Key: key" or
// "Authorization: Bearer key", and none if key is empty. The time that it takes
// says nothing about the key.
func RequireKey(key string, next http.Handler) http.Handler {
	return service.RequireKey(key, errorBody, next)
}

var errorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	http.StatusInternalServerError: "api_error", http.StatusServiceUnavailable: "overloaded_error",
}

func errorBody(e *service.Error) object {
	message := e.Message
	if e.Code == service.CodeTooLong {
		message = "prompt is too long: " + message // the words on which Claude Code compacts a history
	} else if e.Param != "" {
		message = e.Param + ": " + message
	}
	return object{"type": "error", "error": object{"type": cmp.Or(errorTypes[e.Status], "invalid_request_error"), "message": message}}
}

func countTokens(x *service.Exchange) error {
	g, err := new(request).read(x)
	if err != nil {
		return err
	}
	count, err := x.CountTokens(g)
	if err != nil {
		return err
	}
	return x.JSON(object{"input_tokens": count})
}

func modelObject(x *service.Exchange, name string) object {
	context := x.Models[name].Info().Context
	return object{
		"type": "model", "id": name, "display_name": name, "created_at": x.Created.UTC().Format(time.RFC3339),
		"lifecycle": "active", "max_input_tokens": context, "max_tokens": context,
	}
}

func listModels(x *service.Exchange) error {
	var data []object
	var first, last any
	for _, name := range x.Names {
		data, first, last = append(data, modelObject(x, name)), x.Names[0], name
	}
	return x.JSON(object{"data": data, "has_more": false, "first_id": first, "last_id": last})
}

func describeModel(x *service.Exchange) error {
	if err := x.Find(x.Request.PathValue("id")); err != nil {
		return err
	}
	return x.JSON(modelObject(x, x.Report.Model))
}
