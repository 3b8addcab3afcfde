package gpu

import (
	"cmp"
	"context"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/internal/op"
)

// maxGraphs bounds the graphs of one executable, which the driver keeps in
// memory that no plan accounts for.
const maxGraphs = 128

// An executable is also the job of its own run.
type executable struct {
	device  *Device
	layout  *layout
	buffers map[*op.Value]*buffer
	team    seat

	// The caller uses these, or the thread while the caller waits for it.
	rungs   []*replay
	replays map[string]*replay // by bucket
	next    []int              // the counts of the latest run
	bucket  bucket
	current *replay
	running bool
	done    chan error
	result  error // of the latest run

	// The thread uses these.
	memory, words *buffer
	borrows       bool // memory is another's, so each run starts by copying zeros to the counters
	zeros         *buffer
	counts        []int32            // in words
	raised        []uint32           // in words, one for each of a schedule's faults
	constants     map[string]*buffer // by content
	graphs        []driver.Graph
	watch         stopwatch // while a run is profiled
	ring          ring
	ended         driver.Event
	closed        bool
}

func (e *executable) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	if err := e.ready(ctx, counts); err != nil {
		return err
	}
	for _, event := range after {
		// A device's own runs share a stream, and so they are in order already.
		if other, ok := event.(*executable); !ok || other.device != e.device {
			if err := event.Wait(); err != nil {
				return err
			}
		}
	}
	return e.post()
}

func (e *executable) post() error {
	if err := e.device.thread.post(e); err != nil {
		return e.device.named(err)
	}
	e.running, e.result = true, nil
	return nil
}

// ready waits for an earlier run, and chooses the graph of the next.
func (e *executable) ready(ctx context.Context, counts []int) error {
	if e.running {
		if err := e.Wait(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := op.CheckCounts(e.layout.program.Dims, counts); err != nil {
		return err
	}
	highest := byte(0)
	for i, count := range counts {
		e.bucket[i] = level(count)
		highest = max(highest, e.bucket[i])
	}
	if e.current = e.replays[string(e.bucket)]; e.current == nil {
		e.current = e.refine(e.rungs[highest])
	}
	e.next = append(e.next[:0], counts...)
	return nil
}

// refine returns a graph for a bucket that is not on the ladder. Its rung does
// the same work on larger grids, so it serves if anything stands in the way.
func (e *executable) refine(rung *replay) *replay {
	e.replays[string(e.bucket)] = rung
	_ = e.device.do(func() error {
		// The graphs of a library's sums must be captured by all members together.
		if len(e.graphs) >= maxGraphs || e.team.communicator != nil {
			return nil
		}
		s, err := e.schedule(e.bucket, false)
		if err != nil {
			return err
		}
		return e.capture(e.bucket, s)
	})
	return e.replays[string(e.bucket)]
}

func (e *executable) begin() (pending bool) {
	if err := e.stage(); err != nil {
		e.done <- err
		return false
	}
	return e.launch()
}

func (e *executable) launch() (pending bool) {
	work := e.device.work
	err := cmp.Or(work.Replay(e.current.graph), work.Record(e.ended))
	if err != nil {
		e.done <- err
	}
	return err == nil
}

// stage hands the counts to the card. It is done on the thread because closing
// the device takes their memory away.
func (e *executable) stage() error {
	if err := e.device.unusable(); err != nil {
		return err
	}
	if e.closed || e.memory.closed.Load() {
		return backend.ErrClosed
	}
	for i, count := range e.next {
		e.counts[i] = int32(count)
	}
	return nil
}

func (e *executable) finished(wait bool) bool {
	reached, err := e.device.context.Reached(e.ended, wait)
	if reached {
		e.done <- cmp.Or(err, e.fault())
	}
	return reached
}

// fault returns the first fault that the run raised, and lowers them all.
func (e *executable) fault() (first error) {
	for i, err := range e.current.faults {
		if e.raised[i] != 0 {
			e.raised[i] = 0
			first = cmp.Or(first, err)
		}
	}
	return first
}

func (e *executable) Wait() error {
	if e.running {
		e.result = e.device.named(e.device.thread.await(e.done, runPatience))
		e.running = false
	}
	return e.result
}

func (e *executable) Close() error { return e.device.release(e.release) }

func (e *executable) release() {
	d := e.device
	if !d.executables[e] {
		return
	}
	d.thread.drain()
	e.closed = true
	delete(d.executables, e)
	for _, g := range e.graphs {
		d.context.DestroyGraph(g)
	}
	if e.ended != 0 {
		d.context.DestroyEvent(e.ended)
	}
	for _, b := range e.constants {
		b.release()
	}
	e.watch.release()
	e.releaseRing()
	releaseBuffers(e.words, e.zeros)
	if !e.borrows {
		releaseBuffers(e.memory)
	}
}

func releaseBuffers(buffers ...*buffer) {
	for _, b := range buffers {
		if b != nil {
			b.release()
		}
	}
}
