package bench_test

import (
	"context"
	"math"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/llm"
)

func TestATimerComputesWhatItCounts(t *testing.T) {
	work := bench.Work{Prefill: 50, Decode: 40, Depth: 64, Streams: 3}
	m := loadModel(t, syntheticFile(t, "llama-tiny:q4_k_m"), openDevice(t), work.Options())
	timer := must(bench.NewTimer(t.Context(), m, work))(t)
	for _, part := range []struct {
		run                 func(context.Context) (float64, error)
		computed, generated int64
	}{{timer.Prefill, 50, 1}, {timer.Decode, 3, 3 * 41}} {
		before := m.Stats()
		rate := must(bench.Repeat(t.Context(), 2, part.run))(t)
		after := m.Stats()
		computed := after.PromptTokens - after.ReusedTokens - (before.PromptTokens - before.ReusedTokens)
		if generated := after.GeneratedTokens - before.GeneratedTokens; computed != 3*part.computed || generated != 3*part.generated || after.Preemptions != 0 || rate <= 0 {
			t.Errorf("three runs computed %d prompt tokens and generated %d, at the rate %v; %+v", computed, generated, rate, after)
		}
	}

	var bytes int64
	for _, k := range must(timer.ProfileDecode(t.Context()))(t) {
		bytes += k.Bytes
	}
	if weights := m.Plan().Memory[0].Weights; bytes < weights/2 || bytes > 4*weights {
		t.Errorf("one step reads %d bytes, and the weights are %d", bytes, weights)
	}
	work.Depth++
	if _, err := bench.NewTimer(t.Context(), m, work); err == nil {
		t.Error("work that is longer than the context is accepted")
	}
}

// metered is a share of a card whose counter stands at 5 joules.
type metered struct {
	backend.Device
	card string
}

func (m metered) Info() backend.Info                  { return backend.Info{ID: m.card} }
func (metered) Telemetry() (backend.Telemetry, error) { return backend.Telemetry{Joules: 5}, nil }

func TestJoulesCountsEachCardOnce(t *testing.T) {
	if got := bench.Joules([]backend.Device{metered{card: "a"}, metered{card: "a"}, metered{card: "b"}}); got != 10 {
		t.Errorf("two cards gave %v joules", got)
	}
	if got := bench.Joules(nil); !math.IsNaN(got) {
		t.Errorf("no card gave %v joules", got)
	}
}

func TestMedian(t *testing.T) {
	if odd, even := bench.Median([]float64{9, 1, 2}), bench.Median([]float64{9, 1, 2, 4}); odd != 2 || even != 3 {
		t.Errorf("got %v and %v, want 2 and 3", odd, even)
	}
}

func TestATimerSpeculatesOnlyIfAsked(t *testing.T) {
	m := loadModel(t, syntheticFile(t, "llama-tiny:q4_k_m"), openDevice(t), llm.Options{Context: 512, Parallel: 1})
	for _, work := range []bench.Work{{Decode: 300}, {Decode: 300, Speculate: true}} {
		must(must(bench.NewTimer(t.Context(), m, work))(t).Decode(t.Context()))(t)
		if drafted := m.Stats().DraftedTokens; (drafted > 0) != work.Speculate {
			t.Errorf("%+v had %d drafts", work, drafted)
		}
	}
}
