package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

// An apiError is an error as a client sees it.
type apiError struct {
	status               int
	code, param, message string
}

func (e *apiError) Error() string { return e.message }

func refuse(status int, code, format string, args ...any) *apiError {
	return &apiError{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

// invalid blames a field of the request, or the whole of it if param is empty.
func invalid(param, format string, args ...any) *apiError {
	return &apiError{status: http.StatusBadRequest, param: param, message: fmt.Sprintf(format, args...)}
}

func wrongType(e *json.UnmarshalTypeError) *apiError {
	// The decoder's path includes the Go names of embedded structs.
	steps := slices.DeleteFunc(strings.Split(e.Field, "."), func(step string) bool { return step == "named" || step == "common" })
	param := strings.Join(steps, ".")
	return invalid(param, "%s cannot be this %.80s", cmp.Or(param, "the body"), e.Value)
}

func classify(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	switch {
	case errors.Is(err, llm.ErrTooLong):
		return refuse(http.StatusBadRequest, "context_length_exceeded", "%v", err)
	case errors.Is(err, llm.ErrInvalid):
		return invalid("", "%v", err)
	case errors.Is(err, llm.ErrBusy):
		return refuse(http.StatusTooManyRequests, "rate_limit_exceeded", "%v", err)
	case errors.Is(err, llm.ErrClosed), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return refuse(http.StatusServiceUnavailable, "unavailable", "%v", err)
	}
	return refuse(http.StatusInternalServerError, "", "%v", err)
}

func (e *apiError) body() object {
	kind := "invalid_request_error"
	if e.status >= http.StatusInternalServerError {
		kind = "server_error"
	} else if e.status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	}
	return object{"error": object{"message": e.message, "type": kind, "param": orNull(e.param), "code": orNull(e.code)}}
}

func orNull[S ~string](s S) any {
	if s == "" {
		return nil
	}
	return s
}
