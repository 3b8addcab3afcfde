package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/step"
)

var errLost = errors.New("device lost")

// slow is a sampler that is not ready for some steps' first rows, and for some of their drafts.
type slow struct {
	plain
	wake  func()
	steps int
	late  atomic.Int32 // the first row that is not ready, counted from 1; or 0
}

func (s *slow) Expect(drafts []int32) int {
	if s.steps++; s.steps%7 < 3 {
		s.late.Store(int32(1 + s.steps%7))
		time.AfterFunc(time.Duration(s.steps%2)*time.Second, func() {
			s.late.Store(0)
			s.wake()
		})
	}
	return len(drafts)
}

func (s *slow) Ready(ahead int) bool {
	late := int(s.late.Load())
	return late == 0 || ahead+1 < late
}

// inBubble leaves closing to the test, since rapid cleans up after a failure outside its bubble.
type inBubble struct{}

func (inBubble) Cleanup(func()) {}

func TestAnyMixGivesEachRequestItsOwnResult(t *testing.T) {
	var preemptions, reused, interruptions int64
	mix := func(t *rapid.T) {
		between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		c := Config{Context: 160, Parallel: between(1, 6), Chunk: between(1, 40), Queue: 100, Pages: between(4, 12), Overlap: between(0, 1) == 1}
		c.Batch, c.Scored = c.Parallel+between(0, 70), c.Parallel+between(0, 9)
		encoder := c.Pages == 4
		if encoder {
			c.Pages, c.Batch = 0, c.Batch+c.Context
		} else {
			c.Window, c.Recurrent = between(0, 1)*between(1, 70), between(0, 1) == 1
			c.LongRoPE = between(0, 1) * between(1, 150)
		}
		var submitted sync.WaitGroup
		submitted.Add(1)
		// Some requests are cancelled during a step, and one step may fail after it has written.
		steps, failing, cancels := 0, between(0, 1)*between(1, 60), map[int]context.CancelFunc{}
		period := between(1, 7)
		e := start(inBubble{}, c, func(*step.Batch) error {
			submitted.Wait()
			steps++
			if cancel := cancels[steps]; cancel != nil {
				cancel()
			}
			if steps == failing {
				return errLost
			}
			return nil
		}, script{c, between(1, 6), func(position int) bool { return position%period == 0 }})
		defer e.Close()
		release := sync.OnceFunc(submitted.Done)
		defer release()

		var sequences []*Sequence
		got, want := map[int][]int32{}, map[int][]int32{}
		for len(sequences) == 0 || len(sequences) < 12 && between(0, 5) > 0 {
			requests := make([]Request, between(1, 3))
			for k := range requests {
				i, prompt := len(sequences)+k, append(count(0, between(0, 80)), count(between(0, 2), between(1, 40))...)
				r, n := Request{Prompt: step.Text(prompt)}, len(prompt)
				if !encoder && between(0, 2) > 0 {
					r.Sampler, r.MaxTokens = plain{between(0, 1) == 1}, between(1, c.Context-n)
					if between(0, 3) == 0 {
						r.Sampler = &slow{plain: plain{true}, wake: e.Wake, steps: 6}
					}
					if between(0, 7) > 0 {
						r.Drafts = draft.NewStream(prompt, draft.Options{})
					}
					if between(0, 3) == 0 {
						r.From, r.To = between(0, n-1), n-1
					}
				} else {
					r.From, r.Hidden = between(0, n-1), between(0, 1) == 1
					if r.To = between(r.From+1, n); encoder && !r.Hidden {
						r.To = r.From + 1
					}
				}
				r.Row = func(position int, row []float32) { got[i] = append(got[i], int32(position), int32(row[0])) }
				for position := r.From; position < r.To; position++ {
					want[i] = append(want[i], int32(position), c.output(prompt, position+1))
				}
				want[i], requests[k] = append(want[i], c.continuation(prompt, r.MaxTokens)...), r
			}
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			if between(0, 3) == 0 {
				cancels[between(1, 60)] = cancel
			}
			sequences = append(sequences, submit(t, ctx, e, requests...)...)
		}
		release()
		generated, cutShort := make([][]int32, len(sequences)), make([]bool, len(sequences))
		for i, j := range sequences {
			var err error
			if generated[i], err = drain(j); err == errLost || err == context.Canceled {
				cutShort[i] = true
				interruptions++
			} else if err != nil {
				t.Fatal(err)
			}
		}
		e.Close()
		for i := range sequences {
			got := append(got[i], generated[i]...)
			if cutShort[i] {
				want[i] = want[i][:min(len(got), len(want[i]))]
			}
			if !slices.Equal(got, want[i]) {
				t.Fatalf("request %d got %v, want %v", i, got, want[i])
			}
		}
		s := e.Stats()
		if s.UsedPages+s.Running+s.Waiting != 0 {
			t.Fatalf("left over: %+v", s)
		}
		preemptions, reused = preemptions+s.Preemptions, reused+s.ReusedTokens
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, mix) })
	if preemptions == 0 || reused == 0 || interruptions == 0 {
		t.Errorf("the cases had %d preemptions and %d interruptions, and reused %d tokens", preemptions, interruptions, reused)
	}
}

func TestHybridsResumeWhereTheyCan(t *testing.T) {
	system, history := count(0, 100), count(0, 300)
	for name, c := range map[string]struct {
		window    int
		recurrent bool
		prompts   [][]int32
		reused    []int
	}{
		"an edited tail resumes from a checkpoint": {0, true, [][]int32{history, append(history[:290:290], 7, 7, 7)}, []int{0, 256}},
		"a reply is part of the next turn":         {0, true, [][]int32{system, slices.Concat(system, Config{}.continuation(system, 100), system)}, []int{0, 192}},
		"a branch gets a checkpoint": {0, true, [][]int32{
			slices.Concat(system[:40], count(500, 300)), slices.Concat(system[:40], count(900, 300)), slices.Concat(system[:40], count(1300, 9)),
		}, []int{0, 0, 32}},
		"a window is kept for the next turn": {40, false, [][]int32{history, append(history[:290:290], 7)}, []int{0, 288}},
		"a window's early pages are gone":    {40, false, [][]int32{count(0, 900), system}, []int{0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Context: 1024, Batch: 64, Chunk: 64, Parallel: 2, Scored: 2, Queue: 1, Pages: 100, Window: c.window, Recurrent: c.recurrent}
			e := start(t, config, nil)
			for i, prompt := range c.prompts {
				j := generate(t, t.Context(), e, prompt, 100)
				if expect(t, j); j.Reused() != c.reused[i] {
					t.Errorf("turn %d reused %d tokens, want %d", i+1, j.Reused(), c.reused[i])
				}
			}
		})
	}
}

func TestStreamsFlowWhileALongPromptIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		var sizes []int
		e := start(t, roomy, func(b *step.Batch) error { <-gate; sizes = append(sizes, len(b.Tokens)); return nil })
		stream := generate(t, t.Context(), e, count(0, 3), 4)
		synctest.Wait()
		long := generate(t, t.Context(), e, count(100, 150), 1)
		close(gate)
		expect(t, stream)
		expect(t, long)
		if want := []int{3, 1 + 16, 1 + 16, 1 + 16, 64, 38}; !slices.Equal(sizes, want) {
			t.Errorf("steps of %v tokens, want %v", sizes, want)
		}
	})
}

func TestEachWaitingPromptBringsAChunkToAGPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, gate := roomy, make(chan struct{})
		c.Overlap = true
		var sizes []int
		e := start(t, c, func(b *step.Batch) error { <-gate; sizes = append(sizes, len(b.Tokens)); return nil })
		all := []*Sequence{generate(t, t.Context(), e, count(0, 3), 9)}
		synctest.Wait()
		for i := range 5 { // of which three have a place
			all = append(all, generate(t, t.Context(), e, count(100*i, 100), 1))
		}
		close(gate)
		for _, s := range all {
			expect(t, s)
		}
		if want := []int{3, 1 + 3*16, 1 + 3*16}; !slices.Equal(sizes[:3], want) {
			t.Errorf("steps of %v tokens, want %v first", sizes, want)
		}
	})
}

func TestCancellingAQueuedRequestFreesItsPlaceAndTouchesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, gate := roomy, make(chan struct{})
		c.Parallel, c.Queue = 1, 1
		e := start(t, c, func(*step.Batch) error { <-gate; return nil })
		ctx, cancel := context.WithCancel(t.Context())
		a, b := generate(t, t.Context(), e, count(0, 40), 50), generate(t, ctx, e, count(0, 40), 50)
		if _, err := e.Admit(t.Context(), step.Digest{}, Size{}); err != ErrBusy {
			t.Errorf("a third request got %v, want ErrBusy", err)
		}
		cancel()
		if _, err := drain(b); err != context.Canceled {
			t.Errorf("the cancelled request got %v", err)
		}
		third := generate(t, t.Context(), e, count(7, 40), 5)
		later := third.call.Submit(continuing(count(0, 1), 1)) // a full queue does not refuse it
		close(gate)
		expect(t, later)
		expect(t, third) // while nobody reads a
		expect(t, a)
	})
}

func TestCloseEndsEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		e := start(t, roomy, func(*step.Batch) error { <-gate; return nil })
		var readers sync.WaitGroup
		for i := range 6 {
			j := generate(t, t.Context(), e, count(i, 10), 100)
			readers.Go(func() {
				if _, err := drain(j); err != ErrClosed {
					t.Errorf("call %d ended with %v", i, err)
				}
			})
		}
		gate <- struct{}{}
		go e.Close()
		synctest.Wait()
		close(gate)
		readers.Wait()
		if _, err := e.Admit(t.Context(), step.Digest{}, Size{}); err != ErrClosed || e.Stats().UsedPages != 0 {
			t.Errorf("after Close: %v, %+v", err, e.Stats())
		}
	})
}

func TestAFailedStepEndsItsSequencesAndCachesNothing(t *testing.T) {
	for _, fail := range []func() error{
		func() error { return errLost },
		func() error { panic("device lost") },
	} {
		failed := false
		e := start(t, roomy, func(*step.Batch) error {
			if failed {
				return nil
			}
			failed = true
			return fail()
		})
		if _, err := drain(generate(t, t.Context(), e, count(0, 50), 5)); err == nil || !strings.Contains(err.Error(), "device lost") {
			t.Errorf("got %v", err)
		}
		again := generate(t, t.Context(), e, count(0, 50), 5)
		if expect(t, again); again.Reused() != 0 {
			t.Errorf("reused %d tokens of a failed step", again.Reused())
		}
	}
}

func TestTheLeastRecentlyUsedPrefixIsEvicted(t *testing.T) {
	c := roomy
	c.Context, c.Pages = 96, 5 // two prefixes of two pages, and a page for the rest
	e := start(t, c, nil)
	for i, turn := range []struct{ first, reused int }{{0, 0}, {1, 0}, {0, 64}, {2, 0}, {0, 64}, {1, 0}} {
		j := generate(t, t.Context(), e, count(turn.first, 70), 3)
		if expect(t, j); j.Reused() != turn.reused {
			t.Errorf("turn %d reused %d tokens, want %d", i, j.Reused(), turn.reused)
		}
	}
}

func BenchmarkStep(b *testing.B) {
	c := Config{Context: 8192, Batch: 512, Chunk: 512, Parallel: 32, Scored: 32, Pages: 256, Overlap: true}
	e := New(idle{make([]int32, 1)}, c, nil)
	defer e.Close()
	b.ReportAllocs()
	for left := b.N; left > 0; left -= 8000 {
		ctx, end := context.WithCancel(b.Context())
		_, err := drain(generate(b, ctx, e, count(left, 1), min(left, 8000)))
		if end(); err != nil {
			b.Fatal(err)
		}
	}
}

// idle is a network that takes no time.
type idle struct{ sampled []int32 }

func (idle) Start(context.Context, *step.Batch) error { return nil }
func (idle) Pick(context.Context, []step.Pick) error  { return nil }
func (idle) Wait() error                              { return nil }
func (n idle) Sampled() []int32                       { return n.sampled }
func (idle) Logits(int) ([]float32, error)            { return nil, nil }
func (idle) Hidden(int) ([]float32, error)            { return nil, nil }
