package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/heddle/heddle/llm"
)

// An Error is an error as a client sees it. Code is one of OpenAI's, or empty.
type Error struct {
	Status               int
	Code, Param, Message string
}

func (e *Error) Error() string { return e.Message }

// CodeTooLong is the code of a prompt that does not fit in the context.
const CodeTooLong = "context_length_exceeded"

// Refuse returns an error with a status.
func Refuse(status int, code, format string, args ...any) error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid blames a field of the request, or the whole of it if param is empty.
func Invalid(param, format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Param: param, Message: fmt.Sprintf(format, args...)}
}

func classify(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Status: http.StatusInternalServerError, Message: err.Error()}
	switch {
	case errors.Is(err, llm.ErrTooLong):
		e.Status, e.Code = http.StatusBadRequest, CodeTooLong
	case errors.Is(err, llm.ErrInvalid):
		e.Status = http.StatusBadRequest
	case errors.Is(err, llm.ErrBusy):
		e.Status, e.Code = http.StatusTooManyRequests, "rate_limit_exceeded"
	case errors.Is(err, llm.ErrClosed), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		e.Status, e.Code = http.StatusServiceUnavailable, "unavailable"
	}
	return e
}
