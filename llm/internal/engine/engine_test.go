package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/llm/internal/kv"
)

// digest stands for a model: its output depends on every token and their order.
func digest(tokens []int32) int32 {
	h := uint32(1)
	for _, t := range tokens {
		h = fold(h, t)
	}
	return int32(h % 9973)
}

func fold(h uint32, token int32) uint32 { return h*31 + uint32(token) + h>>13 }

func continuation(prompt []int32, n int) []int32 {
	tokens := slices.Clone(prompt)
	for range n {
		tokens = append(tokens, digest(tokens))
	}
	return tokens[len(prompt):]
}

// toy is a network that keeps tokens in its cache and reads them back through
// the page table, so that any misplaced page changes its output.
type toy struct {
	Config
	cache, seen     []int32
	hidden, sampled []int32
	row             [1]float32
	onStep          func(*Batch) error

	window []int32
	states []uint32
}

func start(t interface{ Cleanup(func()) }, c Config, onStep func(*Batch) error) *Engine {
	e := New(&toy{
		Config: c, cache: make([]int32, c.Pages*kv.PageSize), seen: make([]int32, 0, c.Context), onStep: onStep,
		window: make([]int32, c.Memory().WindowPages*kv.PageSize), states: make([]uint32, c.Memory().Slots),
	}, c)
	t.Cleanup(e.Close)
	return e
}

func (n *toy) Start(_ context.Context, b *Batch) error {
	if len(b.Tokens) == 0 || len(b.Tokens) > n.Batch || len(b.Scored) > n.Scored || int(slices.Max(b.Sequences)) >= n.Parallel {
		return fmt.Errorf("batch out of bounds: %+v", b)
	}
	slot := func(i int32, position int32) *int32 {
		if n.Pages == 0 {
			return &b.Tokens[i-b.Positions[i]+position]
		}
		page := b.Pages[int(b.Sequences[i])*n.TableWidth()+int(position)/kv.PageSize]
		return &n.cache[page*kv.PageSize+position%kv.PageSize]
	}
	for i, token := range b.Tokens {
		*slot(int32(i), b.Positions[i]) = token
	}
	if err := cmp.Or(n.slide(b, slot), n.recur(b, slot)); err != nil {
		return err
	}
	n.hidden, n.sampled = n.hidden[:0], n.sampled[:0]
	for _, i := range b.Kept {
		n.seen = n.seen[:0]
		for position := range b.Positions[i] + 1 {
			n.seen = append(n.seen, *slot(i, position))
		}
		n.hidden = append(n.hidden, digest(n.seen))
	}
	for _, i := range b.Scored {
		n.sampled = append(n.sampled, n.hidden[i])
	}
	if n.onStep != nil {
		return n.onStep(b)
	}
	return nil
}

// slide keeps a windowed cache too, in which each token must see what the full one holds.
func (n *toy) slide(b *Batch, full func(i, position int32) *int32) error {
	if n.Window == 0 {
		return nil
	}
	slot := func(i int, position int32) *int32 {
		page := b.WindowPages[int(b.Sequences[i])*n.TableWidth()+int(position)/kv.PageSize]
		return &n.window[page*kv.PageSize+position%kv.PageSize]
	}
	for i, token := range b.Tokens {
		*slot(i, b.Positions[i]) = token<<12 | b.Positions[i]
	}
	for i, last := range b.Positions {
		for position := max(last+1-int32(n.Window), 0); position <= last; position++ {
			if *slot(i, position) != *full(int32(i), position)<<12|position {
				return fmt.Errorf("position %d sees another token at %d of its window", last, position)
			}
		}
	}
	return nil
}

// recur keeps a recurrent state too, which must sum up what the full cache holds.
func (n *toy) recur(b *Batch, full func(i, position int32) *int32) error {
	if !n.Recurrent {
		return nil
	}
	for i, token := range b.Tokens {
		for other, sequence := range b.Sequences {
			if sequence != b.Sequences[i] && (b.From[other] == b.To[i] || b.To[other] == b.To[i]) {
				return fmt.Errorf("slot %d is written while another sequence uses it", b.To[i])
			}
		}
		state, want := uint32(1), uint32(1)
		if b.From[i] >= 0 {
			state = n.states[b.From[i]]
		}
		for position := range b.Positions[i] {
			want = fold(want, *full(int32(i), position))
		}
		if n.states[b.To[i]] = fold(state, token); state != want {
			return fmt.Errorf("position %d continues another sequence's state", b.Positions[i])
		}
	}
	return nil
}

func (n *toy) Wait() error                       { return nil }
func (n *toy) Sampled() []int32                  { return n.sampled }
func (n *toy) Logits(row int) ([]float32, error) { return n.lend(n.sampled[row]) }
func (n *toy) Hidden(row int) ([]float32, error) { return n.lend(n.hidden[row]) }

func (n *toy) lend(value int32) ([]float32, error) {
	n.row[0] = float32(value)
	return n.row[:], nil
}

type plain struct{ onHost bool }

func (p plain) Sampling() (Sampling, bool)         { return Sampling{}, p.onHost }
func (plain) Pick(logits []float32) (int32, error) { return int32(logits[0]), nil }
func (plain) Accept(int32) bool                    { return false }

func count(from, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(from + i)
	}
	return tokens
}

func generate(t testing.TB, ctx context.Context, e *Engine, prompt []int32, n int) *Job {
	t.Helper()
	j, err := e.Submit(ctx, Request{Prompt: prompt, Sampler: plain{}, MaxTokens: n})
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func drain(j *Job) (tokens []int32, err error) {
	for {
		token, ok, err := j.Next()
		if !ok {
			return tokens, err
		}
		tokens = append(tokens, token)
	}
}

func expect(t testing.TB, j *Job) {
	t.Helper()
	got, err := drain(j)
	if want := continuation(j.request.Prompt, j.request.MaxTokens); err != nil || !slices.Equal(got, want) {
		t.Errorf("generated %v, %v; want %v", got, err, want)
	}
}

var roomy = Config{Context: 256, Batch: 64, Chunk: 16, Parallel: 4, Scored: 4, Queue: 4, Pages: 32}

var errLost = errors.New("device lost")

func TestAnyMixGivesEachRequestItsOwnResult(t *testing.T) {
	var preemptions, reused, interruptions int64
	rapid.Check(t, func(t *rapid.T) {
		between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		c := Config{Context: 160, Parallel: between(1, 6), Chunk: between(1, 40), Queue: 100, Pages: between(4, 12), Overlap: between(0, 1) == 1}
		c.Batch, c.Scored = c.Parallel+between(0, 70), c.Parallel+between(0, 9)
		encoder := c.Pages == 4
		if encoder {
			c.Pages, c.Batch = 0, c.Batch+c.Context
		} else {
			c.Window, c.Recurrent = between(0, 1)*between(1, 70), between(0, 1) == 1
		}
		var submitted sync.WaitGroup
		submitted.Add(1)
		// Some requests are cancelled during a step, and one step may fail after it has written.
		steps, failing, cancels := 0, between(0, 1)*between(1, 60), map[int]context.CancelFunc{}
		e := start(t, c, func(*Batch) error {
			submitted.Wait()
			steps++
			if cancel := cancels[steps]; cancel != nil {
				cancel()
			}
			if steps == failing {
				return errLost
			}
			return nil
		})
		release := sync.OnceFunc(submitted.Done)
		defer release()

		var jobs []*Job
		got, want := map[int][]int32{}, map[int][]int32{}
		for i := range between(1, 12) {
			r := Request{Prompt: append(count(0, between(0, 80)), count(between(0, 2), between(1, 40))...)}
			if n := len(r.Prompt); !encoder && between(0, 2) > 0 {
				r.Sampler, r.MaxTokens = plain{between(0, 1) == 1}, c.Context-n-between(0, 39)
				want[i] = continuation(r.Prompt, r.MaxTokens)
			} else {
				r.From, r.Hidden = between(0, n-1), between(0, 1) == 1
				if r.To = between(r.From+1, n); encoder && !r.Hidden {
					r.To = r.From + 1
				}
				r.Row = func(position int, row []float32) { got[i] = append(got[i], int32(position), int32(row[0])) }
				for position := r.From; position < r.To; position++ {
					want[i] = append(want[i], int32(position), digest(r.Prompt[:position+1]))
				}
			}
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			if between(0, 3) == 0 {
				cancels[between(1, 60)] = cancel
			}
			j, err := e.Submit(ctx, r)
			if err != nil {
				t.Fatal(err)
			}
			jobs = append(jobs, j)
		}
		release()
		generated, cutShort := make([][]int32, len(jobs)), make([]bool, len(jobs))
		for i, j := range jobs {
			var err error
			if generated[i], err = drain(j); err == errLost || err == context.Canceled {
				cutShort[i] = true
				interruptions++
			} else if err != nil {
				t.Fatal(err)
			}
		}
		e.Close()
		for i := range jobs {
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
	})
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
		"a reply is part of the next turn":         {0, true, [][]int32{system, slices.Concat(system, continuation(system, 100), system)}, []int{0, 192}},
		"a branch gets a checkpoint": {0, true, [][]int32{
			slices.Concat(system[:40], count(500, 300)), slices.Concat(system[:40], count(900, 300)), slices.Concat(system[:40], count(1300, 9)),
		}, []int{0, 0, 32}},
		"a window is kept for the next turn": {40, false, [][]int32{history, append(history[:290:290], 7)}, []int{0, 288}},
		"a window's early pages are gone":    {40, false, [][]int32{count(0, 900), system}, []int{0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Context: 1024, Batch: 64, Chunk: 64, Parallel: 2, Scored: 2, Pages: 100, Window: c.window, Recurrent: c.recurrent}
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
		e := start(t, roomy, func(b *Batch) error { <-gate; sizes = append(sizes, len(b.Tokens)); return nil })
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

func TestCancellingAQueuedRequestFreesItsPlaceAndTouchesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, gate := roomy, make(chan struct{})
		c.Parallel, c.Queue = 1, 1
		e := start(t, c, func(*Batch) error { <-gate; return nil })
		ctx, cancel := context.WithCancel(t.Context())
		a, b := generate(t, t.Context(), e, count(0, 40), 50), generate(t, ctx, e, count(0, 40), 50)
		r := Request{Prompt: count(0, 1), Sampler: plain{}, MaxTokens: 1}
		if _, err := e.Submit(t.Context(), r); err != ErrBusy {
			t.Errorf("a third request got %v, want ErrBusy", err)
		}
		cancel()
		if _, err := drain(b); err != context.Canceled {
			t.Errorf("the cancelled request got %v", err)
		}
		third := generate(t, t.Context(), e, count(7, 40), 5)
		r.Admitted = true
		if _, err := e.Submit(t.Context(), r); err != nil {
			t.Errorf("the later part of a call got %v", err)
		}
		close(gate)
		expect(t, third) // while nobody reads a
		expect(t, a)
	})
}

func TestCloseEndsEveryJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		e := start(t, roomy, func(*Batch) error { <-gate; return nil })
		var readers sync.WaitGroup
		for i := range 6 {
			j := generate(t, t.Context(), e, count(i, 10), 100)
			readers.Go(func() {
				if _, err := drain(j); err != ErrClosed {
					t.Errorf("job %d ended with %v", i, err)
				}
			})
		}
		gate <- struct{}{}
		go e.Close()
		synctest.Wait()
		close(gate)
		readers.Wait()
		if _, err := e.Submit(t.Context(), Request{Prompt: count(0, 1)}); err != ErrClosed || e.Stats().UsedPages != 0 {
			t.Errorf("after Close: %v, %+v", err, e.Stats())
		}
	})
}

func TestAFailedStepEndsItsJobsAndCachesNothing(t *testing.T) {
	for _, fail := range []func() error{
		func() error { return errLost },
		func() error { panic("device lost") },
	} {
		failed := false
		e := start(t, roomy, func(*Batch) error {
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
	e := New(idle{make([]int32, 1)}, c)
	defer e.Close()
	b.ReportAllocs()
	for left := b.N; left > 0; left -= 8000 {
		if _, err := drain(generate(b, b.Context(), e, count(left, 1), min(left, 8000))); err != nil {
			b.Fatal(err)
		}
	}
}

// idle is a network that takes no time.
type idle struct{ sampled []int32 }

func (idle) Start(context.Context, *Batch) error { return nil }
func (idle) Wait() error                         { return nil }
func (n idle) Sampled() []int32                  { return n.sampled }
func (idle) Logits(int) ([]float32, error)       { return nil, nil }
func (idle) Hidden(int) ([]float32, error)       { return nil, nil }
