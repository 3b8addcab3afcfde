// Package remote lets rank 0 use every rank's device as if it were its own.
//
// Rank 0 sends commands, and the other ranks serve them. A command is a header
// and a payload; its reply, under a tag that the header names, is a payload and
// then a byte that says whether that is a result or an error. Payloads are raw
// bytes where runs wait for them, and gob elsewhere.
package remote

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/team"
)

const commandTag = 0

type verb int64

const (
	greet    verb = iota // gives a fingerprint
	leave                // ends the server
	ping                 // shows that both ends are alive
	inform               // gives a backend.Info
	support              // takes a program of one node, gives a bool
	plan                 // takes a program, gives a wirePlan
	allocate             // makes object with size bytes
	load                 // takes a loading, makes object
	compile              // takes a compiling, makes object
	release              // closes object
	read                 // gives size bytes of object from offset
	write                // takes bytes for object at offset; has no reply
	run                  // takes the counts for object
)

// A header is sent as it lies in memory: every supported platform agrees on that.
// Rank 0 numbers the objects, which are buffers and executables.
type header struct {
	verb                      verb
	tag, object, offset, size int64
}

const headerBytes = int(unsafe.Sizeof(header{}))

// The last byte of a reply.
const (
	succeeded byte = iota
	failed
)

// longestCopy keeps a message well within MPI's 32-bit counts.
const longestCopy = 64 << 20

type wirePlan struct {
	Storage []backend.Storage // in the order of Program.Bound
	Scratch int64
}

type loading struct {
	Source wireSource
	Layout backend.Layout
}

type compiling struct {
	Program wireProgram
	Buffers []int64 // in the order of Program.Bound
	Seat    *team.Seat
}

func encode(v any) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

func decode(data []byte, v any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(v) }

// sentinels are the errors that callers look for, and so must survive the trip.
var sentinels = []error{backend.ErrIndex, backend.ErrClosed, context.Canceled}

type wireError struct {
	Text     string
	Sentinel int // an index, or -1
	Memory   *backend.MemoryError
}

func packError(err error) wireError {
	memory, _ := errors.AsType[*backend.MemoryError](err)
	return wireError{err.Error(), slices.IndexFunc(sentinels, func(s error) bool { return errors.Is(err, s) }), memory}
}

func (w wireError) from(rank int) error {
	if w.Memory != nil {
		w.Memory.Device = deviceName(rank, w.Memory.Device)
		return w.Memory
	}
	return fmt.Errorf("rank %d: %w", rank, w)
}

func (w wireError) Error() string { return w.Text }

func (w wireError) Is(target error) bool { return w.Sentinel >= 0 && target == sentinels[w.Sentinel] }

func deviceName(rank int, name string) string { return fmt.Sprintf("rank%d/%s", rank, name) }
