package pool

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func open(t testing.TB, workers int) *Pool {
	p := New(workers)
	t.Cleanup(p.Close)
	return p
}

func TestConcurrentCallersGetEachItemOnce(t *testing.T) {
	for _, workers := range []int{1, 2, 9} {
		p := open(t, workers)
		busy := make([]atomic.Bool, workers)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				for items := range 200 {
					calls := make([]int, items)
					err := p.Do(items, func(worker, item int) {
						if busy[worker].Swap(true) {
							t.Errorf("worker %d runs two items at once", worker)
						}
						calls[item]++
						busy[worker].Store(false)
					})
					for item, n := range calls {
						if n != 1 || err != nil {
							t.Errorf("%d workers: item %d of %d ran %d times, error %v", workers, item, items, n, err)
						}
					}
				}
			})
		}
		callers.Wait()
	}
}

func TestIdleWorkersSleepAndWake(t *testing.T) {
	const workers = 4
	p := open(t, workers)
	for range 3 {
		for i := 1; i < workers; i++ {
			for !p.workers[i].asleep.Load() {
				time.Sleep(time.Millisecond)
			}
		}
		// The job ends only if every worker takes an item.
		var arrived sync.WaitGroup
		arrived.Add(workers)
		if err := p.Do(workers, func(_, _ int) { arrived.Done(); arrived.Wait() }); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPanicBecomesError(t *testing.T) {
	p := open(t, 3)
	short := make([]int, 50)
	if err := p.Do(100, func(_, item int) { short[item]++ }); err == nil || !strings.Contains(err.Error(), "out of range") {
		t.Errorf("got %v, want the index error", err)
	}
	cause := errors.New("bad page")
	if err := p.Do(100, func(_, _ int) { panic(cause) }); err != cause {
		t.Errorf("got %v, want %v", err, cause)
	}
	if err := p.Do(100, func(_, _ int) {}); err != nil {
		t.Errorf("the next job failed too: %v", err)
	}
}

func TestDoAfterClose(t *testing.T) {
	p := New(3)
	p.Close()
	sum := 0
	if err := p.Do(10, func(_, item int) { sum += item }); err != nil || sum != 45 {
		t.Errorf("got %d, %v; want 45", sum, err)
	}
}

func TestDoAllocatesNothing(t *testing.T) {
	p := open(t, 2)
	if n := testing.AllocsPerRun(100, func() { _ = p.Do(64, func(_, _ int) {}) }); n != 0 {
		t.Errorf("%v allocations a job", n)
	}
}

func BenchmarkEmptyJob(b *testing.B) {
	p := open(b, 2)
	for b.Loop() {
		_ = p.Do(8, func(_, _ int) {})
	}
}
