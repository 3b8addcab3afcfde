// Package absent marks the errors which mean that a machine has no such backend
// at all. Those are normal, where a backend that is there and fails deserves a warning.
package absent

import (
	"errors"
	"fmt"
)

type absence struct{ error }

func (a absence) Unwrap() error { return a.error }

// Errorf is [fmt.Errorf] for such an error.
func Errorf(format string, args ...any) error { return absence{fmt.Errorf(format, args...)} }

// Is reports whether err is such an error, or wraps one.
func Is(err error) bool { return errors.As(err, new(absence)) }
