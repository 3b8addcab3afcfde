package driver

import (
	"cmp"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// collectives holds the functions of NCCL, whose names RCCL has too.
type collectives struct {
	ErrorString function `cuda:"ncclGetErrorString"`
	Join        function `cuda:"ncclCommInitAll"`
	AllReduce   function `cuda:"ncclAllReduce"`
	Destroy     function `cuda:"ncclCommDestroy"`
	Abort       function `cuda:"ncclCommAbort"`
}

// The element type and the operation of a sum.
const ncclFloat, ncclSum = 7, 0

// A Communicator is one card's end of the vendor's library for collectives.
type Communicator struct {
	library *collectives
	handle  uintptr
}

// Join loads that library and returns a communicator for each of the cards,
// which must be distinct.
func (c *Context) Join(library string, cards []Card) ([]Communicator, error) {
	n := new(collectives)
	if err := loadTable("cuda", n, library); err != nil {
		return nil, err
	}
	handles, numbers := make([]uintptr, len(cards)), make([]int32, len(cards))
	for i, card := range cards {
		numbers[i] = int32(card.handle)
	}
	joined := n.Join.check(&n.ErrorString, uintptr(unsafe.Pointer(&handles[0])), uintptr(len(cards)), uintptr(unsafe.Pointer(&numbers[0])))
	// The library visits each card's context on this thread.
	if err := cmp.Or(c.call(&c.driver.ContextSet, c.primary), joined); err != nil {
		return nil, err
	}
	communicators := make([]Communicator, len(cards))
	for i, handle := range handles {
		communicators[i] = Communicator{n, handle}
	}
	return communicators, nil
}

// Sum queues the sum of every card's F32 term. The cards must queue, capture and
// replay such sums alike, each from a thread of its own. Even a capture may wait
// for the others: the library connects the cards when it first needs to.
func (c Communicator) Sum(s *Stream, out, term launch.Pointer, elements int) error {
	return c.library.AllReduce.check(&c.library.ErrorString, uintptr(term), uintptr(out), uintptr(elements), ncclFloat, ncclSum, c.handle, s.handle)
}

// Close releases the communicator, and returns once no graph holds a sum of its.
// With abort, sums that are waiting for a peer end first, and leave any result.
// Any thread may call it.
func (c Communicator) Close(abort bool) {
	if abort {
		c.library.Abort.call(c.handle)
	} else {
		c.library.Destroy.call(c.handle)
	}
}
