package bench

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle/heddle/backend"
)

// A Kernel sums the calls of one kernel on operands of one size.
type Kernel struct {
	backend.Timing // whose Duration, Bytes and Operations are totals
	Calls          int
}

// ProfilePrefill reads one new prompt and returns its kernels, slowest first.
func (t *Timer) ProfilePrefill(ctx context.Context) ([]Kernel, error) {
	var timings []backend.Timing
	t.model.Profile(func(_ int, step []backend.Timing) { timings = append(timings, step...) })
	defer t.model.Profile(nil)
	if _, err := t.Prefill(ctx); err != nil {
		return nil, err
	}
	return sum(timings), nil
}

// ProfileDecode returns the kernels of one step of all the streams, slowest
// first. Each duration is the median over several steps.
func (t *Timer) ProfileDecode(ctx context.Context) ([]Kernel, error) {
	const steps = 16
	var profiles [][]backend.Timing
	var rows int // the most that have shared a step, since streams start and end a little apart
	t.model.Profile(func(tokens int, step []backend.Timing) {
		if rows < tokens && tokens <= len(t.starts)*(1+t.work.Verify) {
			rows, profiles = tokens, nil
		}
		if tokens == rows {
			profiles = append(profiles, step)
		}
	})
	defer t.model.Profile(nil)
	if _, err := t.decode(ctx, min(steps, t.work.Decode)); err != nil || len(profiles) == 0 {
		return nil, err
	}
	typical := profiles[len(profiles)/2]
	for i := range typical {
		var durations []float64
		for _, p := range profiles {
			if len(p) == len(typical) {
				durations = append(durations, float64(p[i].Duration))
			}
		}
		typical[i].Duration = time.Duration(Median(durations))
	}
	return sum(typical), nil
}

func sum(timings []backend.Timing) []Kernel {
	var kernels []Kernel
	for _, t := range timings {
		i := slices.IndexFunc(kernels, func(k Kernel) bool { return k.Name == t.Name && k.Bytes == t.Bytes*int64(k.Calls) })
		if i < 0 {
			kernels = append(kernels, Kernel{t, 1})
			continue
		}
		k := &kernels[i]
		k.Calls++
		k.Duration += t.Duration
		k.Bytes += t.Bytes
		k.Operations += t.Operations
	}
	slices.SortStableFunc(kernels, func(a, b Kernel) int { return cmp.Compare(b.Duration, a.Duration) })
	return kernels
}
