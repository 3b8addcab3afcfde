package gpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
)

// Waking a thread takes tens of microseconds, a tenth of a small model's step.
// So, where there are processors to spare, both ends of a hand-over poll for a
// while before they sleep.
const (
	// One caller may poll for every procsPerPoller processors. With the device's
	// thread, that leaves the host program half of them or more.
	procsPerPoller = 4

	// linger is how long the device's thread polls after its last work: longer than a caller
	// takes between two steps, and than the CPU takes for a layer of a model that it shares.
	linger = 5 * time.Millisecond

	// A caller polls for callPatience during a driver call, and for runPatience
	// during a run. After the latter, waking costs about 1%.
	callPatience = 50 * time.Microsecond
	runPatience  = 5 * time.Millisecond

	// meetPatience is how long a member of a team polls for the others.
	meetPatience = 500 * time.Microsecond
)

// A job is done on a device's thread.
type job interface {
	// begin does the job, or hands it to the card and returns true.
	begin() (pending bool)

	// finished reports whether the card has done a pending job, waiting for that if asked to.
	finished(wait bool) bool
}

// A thread is the OS thread that drives one device.
type thread struct {
	maxPollers int32 // callers; with none, the thread does not poll either
	jobs       chan job

	mu      sync.RWMutex // held to send on jobs, and exclusively to close it
	stopped bool

	pending []job // oldest first; only the thread itself uses it
}

// queueLength is how many jobs can be posted before the sender has to wait.
const queueLength = 64

func startThread() *thread {
	t := &thread{maxPollers: int32(runtime.GOMAXPROCS(0) / procsPerPoller), jobs: make(chan job, queueLength)}
	go t.serve()
	return t
}

func (t *thread) polls() bool { return t.maxPollers > 0 }

func (t *thread) serve() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		for len(t.pending) > 0 && len(t.jobs) == 0 {
			t.retire(!t.polls())
		}
		if t.polls() {
			poll(t.jobs, linger)
		}
		j := <-t.jobs
		if j == nil {
			return
		}
		if j.begin() {
			t.pending = append(t.pending, j)
		} else if len(t.pending) > 0 {
			t.retire(false)
		}
	}
}

// retire drops the oldest pending job if it has finished.
func (t *thread) retire(wait bool) {
	if t.pending[0].finished(wait) {
		t.pending = append(t.pending[:0], t.pending[1:]...)
	}
}

// drain, called on the thread, waits for every pending job.
func (t *thread) drain() {
	for len(t.pending) > 0 {
		t.retire(true)
	}
}

// post queues a job, unless the thread has stopped.
func (t *thread) post(j job) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.stopped {
		return backend.ErrClosed
	}
	t.jobs <- j
	return nil
}

// stop ends the thread after the jobs that are queued.
func (t *thread) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.stopped = true
		close(t.jobs)
	}
}

// call is the job of running a function.
type call struct {
	f      func() error
	result chan error
}

func (c *call) begin() bool        { c.result <- c.f(); return false }
func (c *call) finished(bool) bool { return true }

// do runs f on the thread and returns its result.
func (t *thread) do(f func() error) error {
	c := &call{f, make(chan error, 1)}
	if err := t.post(c); err != nil {
		return err
	}
	return t.await(c.result, callPatience)
}

// pollers counts the callers that are polling, over all devices. If every one did,
// they could take the processor that the thread needs in order to answer them.
var pollers atomic.Int32

// await returns the thread's answer.
func (t *thread) await(answer <-chan error, patience time.Duration) error {
	if pollers.Add(1) <= t.maxPollers {
		poll(answer, patience)
	}
	pollers.Add(-1)
	return <-answer
}

// poll returns when c holds something, or after the given time.
func poll[T any](c <-chan T, patience time.Duration) {
	for start := time.Now(); len(c) == 0 && time.Since(start) < patience; {
	}
}
