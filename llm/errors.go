package llm

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
)

// The reasons for which a call is refused. Test for them with [errors.Is].
var (
	// ErrBusy means that the calls in the model are too many or hold too much. The call may be tried again later.
	ErrBusy = engine.ErrBusy
	// ErrClosed means that the model was closed before or during the call.
	ErrClosed = engine.ErrClosed
	// ErrTooLong means that an input does not fit in the model's context.
	ErrTooLong = chat.ErrTooLong
	// ErrNoTemplate means that a model cannot Chat. It comes with ErrInvalid.
	ErrNoTemplate = chat.ErrNoTemplate
	// ErrNoProjector means that a message has an image, which the model cannot see. It comes with ErrInvalid.
	ErrNoProjector = chat.ErrNoProjector
	// ErrInvalid means that the call itself is wrong, or is not for this kind of model.
	ErrInvalid = errors.New("invalid request")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// check refuses an input that the engine cannot run, with spare tokens after it.
func (m *Model) check(tokens []Token, spare int) error {
	if len(tokens) == 0 {
		return invalid("the input has no tokens")
	}
	if room := m.info.Context - spare; len(tokens) > room {
		return fmt.Errorf("%w: it has %d tokens, and a context of %d has room for %d", ErrTooLong, len(tokens), m.info.Context, room)
	}
	for _, token := range tokens {
		if token < 0 || int(token) >= m.info.Vocabulary {
			return invalid("token %d is not in the vocabulary of %d", token, m.info.Vocabulary)
		}
	}
	return nil
}

func (m *Model) checkGenerates() error {
	if !m.info.Generates {
		return invalid("this %s model does not predict text", m.info.Architecture)
	}
	return nil
}

// orZero returns the options that a nil pointer stands for.
func orZero[T any](options *T) T {
	if options == nil {
		options = new(T)
	}
	return *options
}
