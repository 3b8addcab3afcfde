package pool

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

// spinsPerCheck is the number of polls between looks at the clock: about a
// microsecond's worth.
const spinsPerCheck = 32

// A worker is what one goroutine needs to wait and to be woken.
type worker struct {
	asleep  atomic.Bool
	crowded bool          // the pool has more workers than the process has cores
	alarm   chan struct{} // holds a token from whoever cleared asleep
	_       cpu.CacheLinePad
	turnEnd time.Duration
	_       cpu.CacheLinePad
}

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// share yields the processor if the worker has had it for a whole turn.
func (w *worker) share() {
	if now() > w.turnEnd {
		runtime.Gosched()
		w.turnEnd = now() + turnTime
	}
}

// await spins and then sleeps until ready reports true. Whoever makes it true
// must call wake afterwards.
func (w *worker) await(ready func() bool) {
	for !w.spin(ready) {
		w.asleep.Store(true)
		if ready() && w.asleep.CompareAndSwap(true, false) {
			return
		}
		<-w.alarm
	}
}

func (w *worker) wake() {
	if w.asleep.Load() && w.asleep.CompareAndSwap(true, false) {
		w.alarm <- struct{}{}
	}
}

// spin polls ready for up to spinTime, and gives way to other goroutines meanwhile.
// In a crowd it gives way to other threads too, since it may be waiting for one.
func (w *worker) spin(ready func() bool) bool {
	if ready() {
		return true
	}
	for end := now() + spinTime; now() < end; runtime.Gosched() {
		for turnEnd := now() + spinTurnTime; now() < turnEnd; {
			for range spinsPerCheck {
				if ready() {
					return true
				}
				relax()
			}
			if w.crowded {
				yieldThread()
			}
		}
	}
	return false
}
