package driver

import (
	"cmp"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// The flags of streams, captures and events.
const (
	streamNonBlocking = 1
	captureRelaxed    = 2 // other threads, and BLAS on this one, may allocate meanwhile
	eventBlocking     = 1
	eventUntimed      = 2
)

// A Stream is a queue of work for the card. Its methods return once the work is queued.
type Stream struct {
	*Context
	handle uintptr
}

// NewStream returns a stream that is ordered with no other.
func (c *Context) NewStream() (*Stream, error) {
	s := &Stream{Context: c}
	if err := c.call(&c.driver.StreamCreate, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	return s, nil
}

// Close releases the stream.
func (s *Stream) Close() { _ = s.call(&s.driver.StreamDestroy, s.handle) }

// Wait returns when all queued work is done.
func (s *Stream) Wait() error { return s.call(&s.driver.StreamWait, s.handle) }

// Upload copies from to the card.
func (s *Stream) Upload(to launch.Pointer, from Pinned) error {
	return s.call(&s.driver.Upload, uintptr(to), uintptr(from.Pointer()), uintptr(len(from)), s.handle)
}

// Download fills to from the card.
func (s *Stream) Download(to Pinned, from launch.Pointer) error {
	return s.call(&s.driver.Download, uintptr(to.Pointer()), uintptr(from), uintptr(len(to)), s.handle)
}

// Clear writes zeros.
func (s *Stream) Clear(address launch.Pointer, size int64) error {
	return s.call(&s.driver.Fill, uintptr(address), 0, uintptr(size), s.handle)
}

// enqueue calls a function that takes a handle and a stream, without allocating.
func (s *Stream) enqueue(f *function, handle uintptr) error {
	s.args = [2]uintptr{handle, s.handle}
	return s.call(f, s.args[:]...)
}

// A Graph is recorded work that one call replays.
type Graph uintptr

// Capture returns a graph of the work that record queues on s, none of which runs.
func (s *Stream) Capture(record func() error) (Graph, error) {
	if err := s.call(&s.driver.CaptureBegin, s.handle, captureRelaxed); err != nil {
		return 0, err
	}
	var captured uintptr
	err := cmp.Or(record(), s.call(&s.driver.CaptureEnd, s.handle, uintptr(unsafe.Pointer(&captured))))
	if captured != 0 {
		defer s.driver.CaptureDestroy.call(captured)
	}
	if err != nil {
		return 0, err
	}
	var graph Graph
	if err := s.call(&s.driver.GraphInstantiate, uintptr(unsafe.Pointer(&graph)), captured, 0); err != nil {
		return 0, err
	}
	// Without this, the first replay would reserve the graph's memory.
	if err := s.enqueue(&s.driver.GraphUpload, uintptr(graph)); err != nil {
		s.DestroyGraph(graph)
		return 0, err
	}
	return graph, nil
}

// Replay runs a graph.
func (s *Stream) Replay(g Graph) error { return s.enqueue(&s.driver.GraphLaunch, uintptr(g)) }

// DestroyGraph undoes Capture.
func (c *Context) DestroyGraph(g Graph) { _ = c.call(&c.driver.GraphDestroy, uintptr(g)) }

// An Event marks a place in a stream.
type Event uintptr

// NewEvent returns an event. Waiting for a sleepy one uses no CPU, but ends later.
func (c *Context) NewEvent(sleepy bool) (event Event, err error) {
	flags := uintptr(eventUntimed)
	if sleepy {
		flags |= eventBlocking
	}
	err = c.call(&c.driver.EventCreate, uintptr(unsafe.Pointer(&event)), flags)
	return event, err
}

// DestroyEvent undoes NewEvent.
func (c *Context) DestroyEvent(e Event) { _ = c.call(&c.driver.EventDestroy, uintptr(e)) }

// Record moves an event to the end of the stream.
func (s *Stream) Record(e Event) error { return s.enqueue(&s.driver.EventRecord, uintptr(e)) }

// Await holds the stream's later work back until an event is reached. An event of a capture draws the stream into it.
func (s *Stream) Await(e Event) error { return s.call(&s.driver.StreamAwait, s.handle, uintptr(e), 0) }

// Reached reports whether the work before an event has ended, waiting for that if asked to.
func (c *Context) Reached(e Event, wait bool) (bool, error) {
	f := &c.driver.EventQuery
	if wait {
		f = &c.driver.EventWait
	}
	c.args[0] = uintptr(e)
	code := f.call(c.args[:1]...)
	if code == notReady {
		return false, nil
	}
	return true, c.check(f, code)
}
