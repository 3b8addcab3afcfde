package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// A lookup picks some of its numbers, and adds a weight to them. Its two
// dimensions vary apart, and a pick can be out of range.
type lookup struct {
	program               *graph.Program
	runner                *graph.Runner
	numbers, picks, found graph.Value
}

const maxNumbers, maxPicks, addend = 20, 6, 0.5

func newLookup(d backend.Device) (l *lookup, err error) {
	g := graph.New()
	l = &lookup{numbers: g.Input(tensor.F32, g.Dim(maxNumbers)), picks: g.Input(tensor.I32, g.Dim(maxPicks))}
	l.found = l.numbers.Gather(0, l.picks).Add(g.Scalar(addend))
	if l.program, err = g.Compile(context.Background(), d, nil, l.found); err != nil {
		return nil, err
	}
	if l.runner, err = l.program.NewRunner(); err != nil {
		return nil, errors.Join(err, l.program.Close())
	}
	return l, nil
}

func (l *lookup) close() error { return errors.Join(l.runner.Close(), l.program.Close()) }

var errWrong = errors.New("wrong result")

// check does a run with the given counts, and numbers that begin at first.
func (l *lookup) check(numberCount, pickCount, first int) error {
	numbers, picks, want := make([]float32, numberCount), make([]int32, pickCount), make([]float32, pickCount)
	for i := range numbers {
		numbers[i] = float32(first + i)
	}
	for i := range picks {
		picks[i] = int32(numberCount - 1 - i%numberCount)
		want[i] = numbers[picks[i]] + addend
	}
	got, err := l.run(numbers, picks)
	if err == nil && !slices.Equal(got, want) {
		return fmt.Errorf("%w: %v, want %v", errWrong, got, want)
	}
	return err
}

func (l *lookup) run(numbers []float32, picks []int32) ([]float32, error) {
	if err := errors.Join(graph.Set(l.runner, l.numbers, numbers), graph.Set(l.runner, l.picks, picks)); err != nil {
		return nil, err
	}
	runtime.Gosched()
	if err := l.runner.Run(context.Background()); err != nil {
		return nil, err
	}
	return graph.Get[float32](l.runner, l.found, nil)
}

func openLookup(t testing.TB, d backend.Device) *lookup {
	t.Helper()
	l, err := newLookup(d)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.close() })
	return l
}

// bothWaits runs a test with devices that sleep, and with devices that poll.
func bothWaits(t *testing.T, test func(*testing.T)) {
	for name, procs := range map[string]int{"sleeping": 2, "polling": 4} {
		t.Run(name, func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
			test(t)
		})
	}
}

func TestEachRunIsOneReplay(t *testing.T) {
	card := standin.NewCard(t, standin.Options{Overlap: true})
	l := openLookup(t, card.Open(t))
	sweep := func() (runs int64) {
		for numbers := 1; numbers <= maxNumbers; numbers++ {
			for picks := range maxPicks + 1 {
				if runs++; l.check(numbers, picks, int(runs)) != nil {
					t.Fatalf("%d numbers, %d picks: %v", numbers, picks, l.check(numbers, picks, int(runs)))
				}
			}
		}
		return runs
	}
	reserved := card.Counts()
	sweep()
	before := card.Counts()
	runs := sweep()
	after := card.Counts()
	if after.DeviceBytes != reserved.DeviceBytes || after.HostBytes != reserved.HostBytes || after.Handles != before.Handles {
		t.Errorf("runs took memory or graphs: %+v after Compile, then %+v, then %+v", reserved, before, after)
	}
	// Neither the fetch nor the kernel after it may start early.
	launches, early := after.Launches-before.Launches, after.EarlyLaunches-before.EarlyLaunches
	if after.Replays-before.Replays != runs || launches != 3*runs || early != runs {
		t.Errorf("%d runs made %d replays of %d launches, %d of them early", runs, after.Replays-before.Replays, launches, early)
	}
}

func TestABucketThatCannotBeCapturedUsesALargerOne(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	l := openLookup(t, card.Open(t))
	card.Plant("cuGraphInstantiateWithFlags", 0, driver.OutOfMemory)
	before := card.Counts()
	if err := l.check(maxNumbers, 1, 0); err != nil || card.Counts().Handles != before.Handles {
		t.Errorf("the run gave %v and made %d graphs", err, card.Counts().Handles-before.Handles)
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties the pool from which native calls take their arguments")
	}
	bothWaits(t, func(t *testing.T) {
		l := openLookup(t, standin.Open(t))
		err := l.check(5, 2, 0)
		allocations := testing.AllocsPerRun(20, func() { err = errors.Join(err, l.runner.Run(t.Context())) })
		if allocations != 0 || err != nil {
			t.Errorf("a run made %v allocations and gave %v", allocations, err)
		}
	})
}

func TestAnIdleThreadSleeps(t *testing.T) {
	bothWaits(t, func(t *testing.T) {
		if err := openLookup(t, standin.Open(t)).check(5, 2, 0); err != nil {
			t.Fatal(err)
		}
		eventually(t, "the device's thread sleeps", func(stacks string) bool {
			return slices.ContainsFunc(strings.Split(stacks, "\n\n"), func(stack string) bool {
				return strings.Contains(stack, "[chan receive, locked to thread]") && strings.Contains(stack, threadFunction)
			})
		})
	})
}

const threadFunction = "(*thread).serve"

// eventually waits until the stacks of all goroutines satisfy a condition.
func eventually(t *testing.T, what string, holds func(stacks string) bool) {
	t.Helper()
	stacks := make([]byte, 1<<20)
	for start := time.Now(); !holds(string(stacks[:runtime.Stack(stacks, true)])); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func TestAFaultEndsOnlyItsRun(t *testing.T) {
	l := openLookup(t, standin.Open(t))
	if _, err := l.run([]float32{1, 2, 3}, []int32{0, 3}); !errors.Is(err, backend.ErrIndex) || !strings.Contains(err.Error(), "Gather") {
		t.Errorf("a pick past the count gave %v", err)
	}
	if err := l.check(3, 2, 0); err != nil {
		t.Errorf("the next run: %v", err)
	}
}

func TestProfileNamesAndTimesEachKernel(t *testing.T) {
	l := openLookup(t, standin.Open(t))
	if err := l.check(maxNumbers, maxPicks, 0); err != nil {
		t.Fatal(err)
	}
	var ops []string
	for _, timing := range must(l.runner.Profile(t.Context())) {
		ops = append(ops, strings.Fields(timing.Name)[0])
		if timing.Duration <= 0 || timing.Bytes <= 0 || timing.Occupancy <= 0 || timing.Occupancy > 1 {
			t.Errorf("%+v", timing)
		}
	}
	if want := []string{"Fetch", "Gather", "Add"}; !slices.Equal(ops, want) {
		t.Errorf("the steps are %v, want %v", ops, want)
	}
}

// The stand-in refuses a call from a thread with another card's context, or with none.
func TestGoroutinesShareTwoDevices(t *testing.T) {
	bothWaits(t, func(t *testing.T) {
		cards := []*standin.Card{standin.NewCard(t, standin.Options{}), standin.NewCard(t, standin.Options{})}
		devices := []backend.Device{cards[0].Open(t), cards[1].Open(t)}
		const goroutines = 64
		var all sync.WaitGroup
		for i := range goroutines {
			all.Go(func() {
				l, err := newLookup(devices[i%2])
				if err == nil {
					runtime.Gosched()
					err = errors.Join(l.check(4, 4, i), l.close())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for i, card := range cards {
			if n := card.Counts().Replays; n != goroutines/2 {
				t.Errorf("card %d did %d runs, want %d", i, n, goroutines/2)
			}
		}
	})
}

func TestClosingTheDeviceEndsItsRuns(t *testing.T) {
	bothWaits(t, func(t *testing.T) {
		d := standin.Open(t)
		var running, ended sync.WaitGroup
		for range 4 {
			l := openLookup(t, d)
			running.Add(1)
			ended.Go(func() {
				err := l.check(4, 4, 0)
				running.Done()
				for n := 0; err == nil; n++ {
					err = l.check(1+n%maxNumbers, 2, n)
				}
				if !errors.Is(err, backend.ErrClosed) {
					t.Error(err)
				}
			})
		}
		running.Wait()
		d.Close()
		ended.Wait()
	})
}
