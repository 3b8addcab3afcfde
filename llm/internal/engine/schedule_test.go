package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/heddle/heddle/llm/internal/step"
)

// onCPU has the CPU's default sizes, but for a shorter context.
var onCPU = Config{Context: 2048, Batch: 512, Chunk: 64, Parallel: 8, Scored: 8, Queue: 256, Pages: 64}

// A clock lets an engine take one step at a time, in a synctest bubble.
type clock struct {
	*testing.T
	engine *Engine
	tick   chan struct{}
}

func stepwise(t *testing.T, c Config, test func(*testing.T, clock)) {
	synctest.Test(t, func(t *testing.T) {
		tick := make(chan struct{})
		e := start(t, c, func(*step.Batch) error { <-tick; return nil })
		defer close(tick)
		test(t, clock{t, e, tick})
	})
}

// run takes up to so many steps until done, and returns how many it took.
func (c clock) run(most int, done func() bool) int {
	for steps := range most {
		if synctest.Wait(); done != nil && done() {
			return steps
		}
		c.tick <- struct{}{}
	}
	return most
}

// finish fails unless the sequence ends within so many steps.
func (c clock) finish(s *Sequence, most int) {
	c.Helper()
	if c.run(most+1, s.done.Load) > most {
		c.Fatalf("not finished after %d steps: %+v", most, c.engine.Stats())
	}
}

func (c clock) submit(requests ...Request) []*Sequence {
	ctx, end := context.WithCancel(c.Context())
	sequences := submit(c, ctx, c.engine, requests...)
	go func() {
		defer end()
		for slices.ContainsFunc(sequences, func(s *Sequence) bool { return !s.done.Load() }) && sequences[0].call.err() == nil {
			sequences[0].call.Wait()
		}
	}()
	return sequences
}

func embedding(tokens []int32) Request {
	return Request{Prompt: step.Text(tokens), Hidden: true, From: len(tokens) - 1, To: len(tokens), Row: func(int, []float32) {}}
}

// A gated sampler is never ready until it is opened, as with a mask that takes for ever.
type gated struct {
	plain
	open atomic.Bool
}

func (g *gated) Ready(int) bool { return g.open.Load() }

func TestASmallCallOvertakesBulkWork(t *testing.T) {
	choices := func(calls, n int) func(clock) {
		return func(c clock) {
			for i := range calls {
				c.submit(slices.Repeat([]Request{continuing(count(i, 20), 200)}, n)...)
			}
		}
	}
	ingest := func(calls, length int) func(clock) {
		return func(c clock) {
			for i := range calls {
				texts := make([]Request, 250)
				for k := range texts {
					texts[k] = embedding(count(i*250+k, length))
				}
				c.submit(texts...)
			}
		}
	}
	encoder := Config{Context: 512, Batch: 512, Chunk: 64, Parallel: 64, Scored: 64, Queue: 256}
	for name, load := range map[string]struct {
		config Config
		begin  func(clock)
	}{
		"8 choices":                {onCPU, choices(1, 8)},
		"128 choices":              {onCPU, choices(1, 128)},
		"20 calls of 8 choices":    {onCPU, choices(20, 8)},
		"40 streams":               {onCPU, choices(40, 1)},
		"6 ingests":                {onCPU, ingest(6, 100)},
		"6 ingests of long texts":  {onCPU, ingest(6, 2040)},
		"6 ingests in an encoder":  {encoder, ingest(6, 100)},
		"80 ingests in an encoder": {encoder, ingest(80, 500)},
		"a prompt that waits for pages": {onCPU, func(c clock) {
			c.submit(continuing(count(0, 300), 1000))
			c.submit(continuing(count(500, 1900), 100))
		}},
		"a stream that has every page": {onCPU, func(c clock) { c.submit(continuing(count(0, 1960), 88)) }},
		"a long prompt beside a stream": {onCPU, func(c clock) {
			c.submit(continuing(count(0, 5), 100))
			c.submit(continuing(count(9, 1800), 9))
		}},
		"a long text to score": {onCPU, func(c clock) {
			c.submit(Request{Prompt: step.Text(count(0, 1500)), To: 1500, Row: func(int, []float32) {}})
		}},
		"masks that never come": {onCPU, func(c clock) {
			c.submit(continuing(count(0, 5), 200))
			for i := range 7 {
				c.submit(Request{Prompt: step.Text(count(i, 9)), Sampler: new(gated), MaxTokens: 200})
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, after := range []int{1, 2, 17, 40} {
				stepwise(t, load.config, func(t *testing.T, c clock) {
					load.begin(c)
					c.run(after, nil)
					small := continuing(count(7000, 12), 10)
					if load.config.Pages == 0 {
						small = embedding(count(7000, 10))
					}
					c.finish(c.submit(small)[0], 30)
				})
			}
		})
	}
}

// Nothing says how long these calls will be, so they are not small.
func TestACallWithoutALimitGetsItsShare(t *testing.T) {
	for name, load := range map[string][][]Request{
		"8 choices":                     {slices.Repeat([]Request{continuing(count(0, 20), 200)}, 8)},
		"a prompt that waits for pages": {{continuing(count(0, 300), 1000)}, {continuing(count(500, 1900), 100)}},
		"a long prompt beside a stream": {{continuing(count(0, 5), 100)}, {continuing(count(9, 1800), 9)}},
	} {
		t.Run(name, func(t *testing.T) {
			stepwise(t, onCPU, func(t *testing.T, c clock) {
				for _, requests := range load {
					c.submit(requests...)
				}
				c.run(2, nil)
				s := c.submit(continuing(count(7000, 12), 2000))[0]
				if steps := c.run(31, func() bool { return s.published.Load() >= 12+10 }); steps > 30 {
					t.Errorf("no ten tokens after %d steps", steps)
				}
			})
		})
	}
}

func TestCallsShareThePlacesEqually(t *testing.T) {
	stepwise(t, onCPU, func(t *testing.T, c clock) {
		var calls []*Call
		for i := range 4 {
			calls = append(calls, c.submit(slices.Repeat([]Request{continuing(count(i, 9), 150)}, 16)...)[0].call)
			c.run(2*quantum, nil)
		}
		synctest.Wait()
		for i, call := range calls {
			if call.running != 2 {
				t.Errorf("call %d has %d of the 8 places", i, call.running)
			}
		}
	})
}

func TestNothingWaitsForEverBehindSmallCalls(t *testing.T) {
	for name, bulk := range map[string]Request{
		"a prompt that needs every page": continuing(count(0, 2030), 18),
		"a long stream":                  continuing(count(0, 20), 100),
		"a long text":                    embedding(count(0, 2048)),
	} {
		t.Run(name, func(t *testing.T) {
			stepwise(t, onCPU, func(t *testing.T, c clock) {
				// Twenty small calls are always there, and are replaced as they end.
				var small [20]*Sequence
				made := 0
				refill := func() {
					for i, s := range small {
						if s == nil || s.done.Load() {
							made++
							small[i] = c.submit(continuing(count(made, 1+made%200), 1+made%smallOutput))[0]
						}
					}
				}
				c.run(5, func() bool { refill(); return false })
				s := c.submit(bulk)[0]
				if steps := c.run(1000, func() bool { refill(); return s.done.Load() }); steps == 1000 {
					t.Errorf("%d small calls were served, and it has computed %d tokens", made, s.furthest)
				}
			})
		})
	}
}

func TestStreamsAdvanceWhileAMaskIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, mask := start(t, roomy, nil), new(gated)
		blocked := submit(t, t.Context(), e, Request{Prompt: step.Text(count(0, 40)), Sampler: mask, MaxTokens: 20})[0]
		expect(t, generate(t, t.Context(), e, count(1, 9), 100))
		if s := e.Stats(); s.GeneratedTokens != 100 || s.Steps > 102 {
			t.Errorf("beside the blocked mask: %+v", s)
		}
		mask.open.Store(true)
		e.Wake()
		if expect(t, blocked); e.Stats().Preemptions != 0 {
			t.Errorf("it did not keep its place: %+v", e.Stats())
		}
	})
}

func TestASequenceThatStaysStalledGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, reader := roomy, new(gated)
		c.Parallel = 1
		e := start(t, c, nil)
		stalled := submit(t, t.Context(), e, Request{Prompt: step.Text(count(0, 40)), Sampler: reader, MaxTokens: 200})[0]
		expect(t, generate(t, t.Context(), e, count(1, 9), 200))
		reader.open.Store(true)
		e.Wake()
		expect(t, stalled)
	})
}

func TestWhatCallsHoldIsBounded(t *testing.T) {
	e := start(t, roomy, nil)
	admit := func(ctx context.Context, bytes int64) error {
		_, err := e.Admit(ctx, step.Digest{}, Size{Bytes: bytes})
		return err
	}
	first, end := context.WithCancel(t.Context())
	got := []error{admit(first, 1<<40), admit(t.Context(), Budget/2+Allowance), admit(t.Context(), Allowance+1), admit(t.Context(), Allowance)}
	end()
	if got = append(got, admit(t.Context(), Budget/2)); !slices.Equal(got, []error{nil, nil, ErrBusy, nil, nil}) {
		t.Errorf("got %v", got)
	}
}
