// Package pool spreads the items of a job over persistent workers.
//
// A decode step is a hundred jobs of some microseconds each, so a job starts
// and ends through two atomic counters, without the scheduler. Nothing waits
// for a worker, only for an item: one that is asleep or descheduled holds up
// no job that it has taken no part of.
package pool

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

const (
	// spinTime outlasts the gaps within and between decode steps, since waking
	// a thread costs tens of microseconds.
	spinTime = 200 * time.Microsecond

	// turnTime is how long a worker keeps its processor before it lets the
	// host's goroutines and timers in. The runtime alone would wait 10 ms.
	turnTime = 500 * time.Microsecond

	// spinTurnTime is the same for a worker that is waiting, perhaps for another
	// that has no processor. Most waits end sooner, and take no scheduler's lock.
	spinTurnTime = 10 * time.Microsecond

	// runsPerWorker sizes a claim: a worker takes 1/(runsPerWorker*workers) of
	// the items left. Early runs are long sequential streams, late ones even
	// out the finish, and a core at a third of the speed still ends in time.
	runsPerWorker = 3
)

// A Task does one item of a job, in well under a millisecond. Calls that
// overlap have different values of worker, all below [Pool.Workers].
type Task func(worker, item int)

// A Pool runs one job at a time; concurrent callers take turns.
type Pool struct {
	workers []worker // the first stands for whoever calls Do
	stopped sync.WaitGroup
	closed  atomic.Bool

	turn    sync.Mutex // held for the length of a job
	task    Task       // task and items may be read while holding an unfinished item
	items   int
	failure atomic.Pointer[error]

	_          cpu.CacheLinePad
	unclaimed  atomic.Int64 // negative once claims overshoot
	_          cpu.CacheLinePad
	unfinished atomic.Int64
	_          cpu.CacheLinePad
}

// New returns a pool of the given size, which counts the caller of Do.
func New(workers int) *Pool {
	p := &Pool{workers: make([]worker, workers)}
	for i := range p.workers {
		p.workers[i].alarm, p.workers[i].crowded = make(chan struct{}, 1), workers > runtime.NumCPU()
	}
	for i := 1; i < workers; i++ {
		p.stopped.Go(func() { p.serve(i) })
	}
	return p
}

// Workers returns the size of the pool.
func (p *Pool) Workers() int { return len(p.workers) }

// Do calls task for each item in [0, items) and waits for them all. A worker
// gets runs of consecutive items. If a task panics, the rest of its run is
// skipped and Do returns the panic as an error. A task must not call Do.
func (p *Pool) Do(items int, task Task) error {
	p.turn.Lock()
	defer p.turn.Unlock()

	p.task, p.items = task, items
	p.unfinished.Store(int64(items))
	p.unclaimed.Store(int64(items))
	for i := 1; i < min(items, len(p.workers)); i++ {
		p.workers[i].wake()
	}
	p.work(0)
	p.workers[0].await(func() bool { return p.unfinished.Load() == 0 })

	p.task = nil
	if err := p.failure.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// Close stops the workers. Later jobs run on their caller alone.
func (p *Pool) Close() {
	p.closed.Store(true)
	for i := 1; i < len(p.workers); i++ {
		p.workers[i].wake()
	}
	p.stopped.Wait()
}

func (p *Pool) serve(id int) {
	for !p.closed.Load() {
		p.workers[id].await(func() bool { return p.unclaimed.Load() > 0 || p.closed.Load() })
		p.work(id)
	}
}

// work claims and does runs of items until none is left. A claim that races
// with the start of the next job is simply a claim on that job.
func (p *Pool) work(id int) {
	for {
		left := p.unclaimed.Load()
		if left <= 0 {
			return
		}
		want := max(1, left/int64(runsPerWorker*len(p.workers)))
		left = p.unclaimed.Add(-want) + want
		if left <= 0 {
			return
		}
		count := min(want, left)
		p.run(id, p.items-int(left), int(count))
		if p.unfinished.Add(-count) == 0 && id != 0 {
			p.workers[0].wake()
		}
	}
}

func (p *Pool) run(id, first, count int) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if v := recover(); v != nil {
			err := Failure(v)
			p.failure.CompareAndSwap(nil, &err)
		}
	}()
	for item := first; item < first+count; item++ {
		p.task(id, item)
		p.workers[id].share()
	}
}

// Failure turns a recovered panic into an error.
func Failure(v any) error {
	switch v := v.(type) {
	case runtime.Error:
		return fmt.Errorf("kernel failed: %w", v)
	case error:
		return v
	}
	return fmt.Errorf("kernel failed: %v", v)
}
