package driver

import (
	"errors"
	"fmt"
)

// A Code is a driver's result.
type Code int32

// The results that are handled in a way of their own.
const (
	OutOfMemory Code = 2
	stubLibrary Code = 34
	NoDevice    Code = 100
	notReady    Code = 600
	peerEnabled Code = 704
)

// sticky reports whether the result leaves the context unusable: a kernel's
// exception, a watchdog's timeout, a failure of the hardware, or an MPS server
// that has ended its client.
func (c Code) sticky() bool {
	switch c {
	case 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911, 999:
		return true
	}
	return false
}

// An Error is a call that failed.
type Error struct {
	Call string
	Code Code
	Text string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s (code %d)", e.Call, e.Text, e.Code) }

// Is reports whether err is or wraps an [*Error] with the given code.
func Is(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}
