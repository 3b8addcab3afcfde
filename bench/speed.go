package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
)

// Work says what to time.
type Work struct {
	Prefill int // tokens in a prompt
	Decode  int // tokens that each stream generates
	Depth   int // tokens that are in the cache before either begins
	Streams int // that decode at once; 0 is 1

	// Speculate lets streams draft. Random weights fall into loops, which flatters the rate.
	Speculate bool
	// Verify, if not 0, gives each stream so many wrong drafts in each step, so that its rate is that of such steps.
	Verify int
}

// Options returns the least that a model must be opened with to do the work.
func (w Work) Options() llm.Options {
	streams := max(w.Streams, 1)
	pages := func(tokens int) int { return (tokens + backend.PageSize - 1) / backend.PageSize * backend.PageSize }
	prefill, decode := w.Depth+w.Prefill+1, w.Depth+w.Decode+w.Verify+2
	return llm.Options{
		Context: max(prefill, decode), Parallel: streams, Cache: pages(prefill) + streams*pages(decode),
		NoSpeculation: !w.Speculate && w.Verify == 0,
	}
}

// A Timer does a Work on a model, through [llm.Model.GenerateTokens].
type Timer struct {
	model  *llm.Model
	work   Work
	random *rand.Rand
	starts [][]llm.Token // of each stream: Depth tokens and one more
}

// NewTimer fills the model's cache to the work's depth.
func NewTimer(ctx context.Context, m *llm.Model, w Work) (*Timer, error) {
	if min(w.Prefill, w.Decode, w.Depth, w.Streams, w.Verify) < 0 {
		return nil, errors.New("the counts of tokens and streams cannot be negative")
	}
	if need, have := w.Options(), m.Info(); need.Context > have.Context || need.Parallel > have.Parallel {
		return nil, fmt.Errorf("the work needs a context of %d and %d streams, but the model has %d and %d",
			need.Context, need.Parallel, have.Context, have.Parallel)
	}
	// Unseeded, so that no prompt meets the pages of another timer's.
	t := &Timer{model: m, work: w, random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	for range max(w.Streams, 1) {
		start := t.tokens(w.Depth + 1)
		if _, err := t.generate(ctx, start, 1); err != nil {
			return nil, err
		}
		t.starts = append(t.starts, start)
	}
	return t, nil
}

// Prefill reads one new prompt, and returns the tokens a second up to the first
// token of the reply. Only tokens that were computed count.
func (t *Timer) Prefill(ctx context.Context) (float64, error) {
	prompt := slices.Concat(t.starts[0][:t.work.Depth], t.tokens(t.work.Prefill))
	began := time.Now()
	s, err := t.generate(ctx, prompt, 1)
	return float64(s.usage.Prompt-s.usage.Reused) / s.first.Sub(began).Seconds(), err
}

// Decode runs the streams together, and returns the sum of their tokens a second,
// from the first token that any of them delivers to the last.
func (t *Timer) Decode(ctx context.Context) (float64, error) {
	return t.decode(ctx, t.work.Decode)
}

func (t *Timer) decode(ctx context.Context, n int) (float64, error) {
	spans, errs := make([]span, len(t.starts)), make([]error, len(t.starts))
	var streams sync.WaitGroup
	for i, start := range t.starts {
		streams.Go(func() { spans[i], errs[i] = t.generate(ctx, start, 1+n) })
	}
	streams.Wait()
	first, last := spans[0].first, spans[0].last
	for i, s := range spans {
		if errs[i] != nil {
			return 0, errs[i]
		}
		if s.first.Before(first) {
			first = s.first
		}
		if s.last.After(last) {
			last = s.last
		}
	}
	return float64(len(spans)*n) / last.Sub(first).Seconds(), nil
}

// Plain returns a timer of the same streams that has no drafts.
func (t *Timer) Plain() *Timer {
	plain := *t
	plain.work.Speculate, plain.work.Verify = false, 0
	return &plain
}

// A span is when a stream's first and last tokens arrived.
type span struct {
	first, last time.Time
	usage       llm.Usage
}

func (t *Timer) generate(ctx context.Context, prompt []llm.Token, n int) (s span, err error) {
	o := llm.GenerateOptions{MaxTokens: n, IgnoreEnd: true, NoSpeculation: !t.work.Speculate}
	if t.work.Verify > 0 && n > 1 {
		o.MaxTokens, o.NoSpeculation, o.VerifyDrafts = n+t.work.Verify, false, t.work.Verify // the last step has room for its drafts too
	}
	for piece, err := range t.model.GenerateTokens(ctx, prompt, &o) {
		if err != nil {
			return s, err
		}
		if s.last, s.usage = time.Now(), piece.Usage; s.first.IsZero() {
			s.first = s.last
		}
		if s.usage.Generated == n {
			break
		}
	}
	return s, nil
}

func (t *Timer) tokens(n int) []llm.Token {
	tokens := make([]llm.Token, n)
	for i := range tokens {
		tokens[i] = llm.Token(t.random.IntN(t.model.Info().Vocabulary))
	}
	return tokens
}

// Repeat calls run once to warm up, and returns the median of so many more calls.
func Repeat(ctx context.Context, repeats int, run func(context.Context) (float64, error)) (float64, error) {
	if repeats < 1 {
		return 0, errors.New("there must be at least one repeat")
	}
	var rates []float64
	for range 1 + repeats {
		rate, err := run(ctx)
		if err != nil {
			return 0, err
		}
		rates = append(rates, rate)
	}
	return Median(rates[1:]), nil
}

// Alternate is like [Repeat] for two runs that take turns.
func Alternate(ctx context.Context, repeats int, a, b func(context.Context) (float64, error)) (ofA, ofB float64, err error) {
	var rates []float64
	ofA, err = Repeat(ctx, repeats, func(ctx context.Context) (float64, error) {
		rate, err := b(ctx)
		if rates = append(rates, rate); err != nil {
			return 0, err
		}
		return a(ctx)
	})
	if err != nil {
		return 0, 0, err
	}
	return ofA, Median(rates[1:]), nil
}

// Median returns the middle of one or more values.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
