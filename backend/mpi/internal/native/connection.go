//go:build !nogpu && linux && (amd64 || arm64)

package native

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/link"
)

// A connection makes only calls that return at once, and polls. MPI's own waits
// would spin on a core for as long as a server is idle, and could not be ended.
type connection struct {
	*library
	done chan struct{} // closed when err is set

	mu   sync.Mutex // around every call
	err  error
	args [7]uintptr
	idle []*operation
}

// abandoned holds the operations that a failure cut short, for good. MPI may still
// write to their memory, and a Pinner that is collected with its pins ends the process.
var abandoned struct {
	sync.Mutex
	operations []*operation
}

// An operation holds all the memory that MPI is given, pinned.
type operation struct {
	pins     runtime.Pinner
	requests []uintptr // MPICH uses the low half of each
	results  *results
	sleeper  *sleeper
}

type results struct {
	status      [8]uint64 // larger than either MPI_Status
	done, count int32
}

func (c *connection) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(err)
}

func (c *connection) fail(err error) {
	if c.err == nil && err != nil {
		c.err = err
		close(c.done)
	}
}

// close stops all calls, and returns any earlier failure.
func (c *connection) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.err
	c.fail(fmt.Errorf("MPI is %w", backend.ErrClosed))
	return earlier
}

// do makes a call. Any error fails the connection, since messages may be lost.
func (c *connection) do(function uintptr, args ...uintptr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.fail(c.call(function, c.args[:copy(c.args[:], args)]...))
	}
	return c.err
}

func (c *connection) begin(requests int) *operation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) == 0 {
		c.idle = append(c.idle, &operation{results: new(results), sleeper: newSleeper()})
	}
	o := c.idle[len(c.idle)-1]
	c.idle = c.idle[:len(c.idle)-1]
	o.requests = slices.Grow(o.requests[:0], requests)[:requests]
	return o
}

func (c *connection) end(o *operation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		abandoned.Lock()
		defer abandoned.Unlock()
		abandoned.operations = append(abandoned.operations, o)
		return
	}
	o.pins.Unpin()
	c.idle = append(c.idle, o)
}

func (c *connection) Exchange(tag int, out, in []link.Message) error {
	o := c.begin(len(in) + len(out))
	defer c.end(o)
	for i := range o.requests {
		function, m := c.receive, link.Message{}
		if i < len(in) {
			m = in[i]
		} else {
			function, m = c.send, out[i-len(in)]
		}
		if len(m.Data) > math.MaxInt32 {
			c.Fail(fmt.Errorf("a message of %d bytes is too long for MPI", len(m.Data)))
		}
		data, request := pin(&o.pins, unsafe.SliceData(m.Data)), pin(&o.pins, &o.requests[i])
		if err := c.do(function, data, uintptr(len(m.Data)), c.byteType, uintptr(m.Rank), uintptr(tag), c.world, request); err != nil {
			return err
		}
	}
	done, status := pin(&o.pins, &o.results.done), pin(&o.pins, &o.results.status)
	for i := range o.requests {
		if err := c.poll(o, c.test, pin(&o.pins, &o.requests[i]), done, status); err != nil {
			return err
		}
		if i < len(in) {
			n, err := c.length(o)
			if err != nil {
				return err
			}
			in[i].Data = in[i].Data[:n]
		}
	}
	return nil
}

func (c *connection) Receive(from, tag int, buffer []byte) ([]byte, error) {
	o := c.begin(0)
	defer c.end(o)
	done, status := pin(&o.pins, &o.results.done), pin(&o.pins, &o.results.status)
	if err := c.poll(o, c.probe, uintptr(from), uintptr(tag), c.world, done, status); err != nil {
		return nil, err
	}
	n, err := c.length(o)
	if err != nil {
		return nil, err
	}
	buffer = slices.Grow(buffer[:0], n)[:n]
	return buffer, c.Exchange(tag, nil, []link.Message{{Rank: from, Data: buffer}})
}

// length returns the bytes in the message that the operation's status describes.
func (c *connection) length(o *operation) (int, error) {
	err := c.do(c.count, pin(&o.pins, &o.results.status), c.byteType, pin(&o.pins, &o.results.count))
	return int(o.results.count), err
}

// A wait spins at first, which covers the sums of a decode step. Then it naps for
// a small share of the time so far, which bounds what napping can add to it.
const (
	spinFor    = 300 * time.Microsecond
	napShare   = 16
	longestNap = 2 * time.Millisecond
)

// poll repeats a call until it sets the operation's done flag.
func (c *connection) poll(o *operation, function uintptr, args ...uintptr) error {
	for start := time.Now(); ; {
		if err := c.do(function, args...); err != nil || o.results.done != 0 {
			return err
		}
		runtime.Gosched()
		if waited := time.Since(start); waited > spinFor {
			o.sleeper.sleep(min(waited/napShare, longestNap))
		}
	}
}
