package sample

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
)

type only []uint64

func (o only) Allowed() ([]uint64, error) { return o, nil }
func (only) Accept(int32)                 {}

// A waiter is a sampler that waits until it is ready.
type waiter struct {
	*Sampler
	woken chan struct{}
}

func newSampler(t *testing.T, p Params, vocabulary int, prompt []int32, c Constraint) waiter {
	t.Helper()
	woken := make(chan struct{}, 1)
	g, err := NewGroup(p, NewWorkspace(vocabulary), func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return waiter{g.New(t.Context(), prompt, 1, c), woken}
}

func (w waiter) pick(logits []float32) (int32, error) {
	for !w.Ready() {
		<-w.woken
	}
	return w.Pick(logits)
}

// greedy returns n choices from the same logits.
func greedy(t *testing.T, p Params, prompt []int32, c Constraint, logits []float32, n int) (ids []int32) {
	t.Helper()
	s, original := newSampler(t, p, len(logits), prompt, c), slices.Clone(logits)
	for range n {
		id, err := s.pick(logits)
		if err != nil {
			t.Fatal(err)
		}
		s.Accept(id)
		ids = append(ids, id)
	}
	if !slices.Equal(logits, original) {
		t.Error("Pick changed the logits")
	}
	return ids
}

func TestPenalties(t *testing.T) {
	for _, c := range []struct {
		name         string
		params       Params
		logits       []float32
		prompt, want []int32
	}{
		{"none", Params{}, []float32{4, 3, 1}, nil, []int32{0, 0, 0}},
		{"repeat counts the prompt, once", Params{RepeatPenalty: 2}, []float32{4, 3, 1.2}, []int32{0, 0}, []int32{1, 0, 0}},
		{"repeat lowers negatives", Params{RepeatPenalty: 2}, []float32{-2, -3, -9}, nil, []int32{0, 1, 0}},
		{"repeat forgets", Params{RepeatPenalty: 9, RepeatLastN: 2}, []float32{4, 3, 2, 1}, nil, slices.Repeat([]int32{0, 1, 2}, 60)},
		{"repeat forgets nothing", Params{RepeatPenalty: 9, RepeatLastN: -1}, []float32{4, 3, 2}, append([]int32{0}, slices.Repeat([]int32{2}, 99)...), []int32{1, 0}},
		{"ends wait for the least number", Params{Ends: []int32{0}, MinTokens: 2}, []float32{4, 3, 1}, nil, []int32{1, 1, 0}},
		{"presence ignores the prompt", Params{PresencePenalty: 2}, []float32{4, 3, 1}, []int32{0}, []int32{0, 1, 0, 0}},
		{"frequency grows", Params{FrequencyPenalty: 0.8}, []float32{4, 3, 1}, nil, []int32{0, 0, 1, 0, 1}},
		{"bias", Params{Bias: map[int32]float32{0: minusInf, 2: 2.5}}, []float32{4, 3, 1}, nil, []int32{2}},
	} {
		if got := greedy(t, c.params, c.prompt, nil, c.logits, len(c.want)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestConstraintComesBeforeTopK(t *testing.T) {
	logits := make([]float32, 200) // more logits than the constraint knows tokens
	for i := range logits {
		logits[i] = float32(i)
	}
	got := greedy(t, Params{Settings: sampling.Settings{op.SampleTemperature: 1, op.SampleTopK: 1}}, nil, only{1 << 3, 1 << 6}, logits, 1)
	if got[0] != 70 {
		t.Errorf("got token %d, want 70", got[0])
	}
	if _, err := newSampler(t, Params{}, 200, nil, only{0}).pick(logits); err == nil {
		t.Error("no error when every token is forbidden")
	}
}

func TestBadParams(t *testing.T) {
	nan := float32(math.NaN())
	for want, p := range map[string]Params{
		"temperature": {Settings: sampling.Settings{op.SampleTemperature: nan}},
		"top-k":       {Settings: sampling.Settings{op.SampleTopK: -1}},
		"top-p":       {Settings: sampling.Settings{op.SampleTopP: 1.5}},
		"stop token":  {Ends: []int32{10}},
		"token 10":    {Bias: map[int32]float32{10: 1}},
		"token 1 is":  {Bias: map[int32]float32{1: nan}},
	} {
		if _, err := NewGroup(p, NewWorkspace(10), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestLogProbs(t *testing.T) {
	var logits []float32
	for _, p := range []float64{0.1, 0.4, 0.2, 0.3} {
		logits = append(logits, float32(7+math.Log(p)))
	}
	row := make([]Scored, 3)
	Score(row, logits, 0)
	chosen, top := row[0].LogProb, row[1:]
	near := func(logProb float32, p float64) bool { return math.Abs(float64(logProb)-math.Log(p)) < 1e-6 }
	if !near(chosen, 0.1) || top[0].ID != 1 || !near(top[0].LogProb, 0.4) || top[1].ID != 3 || !near(top[1].LogProb, 0.3) {
		t.Errorf("got %v and %v", chosen, top)
	}
}

func TestImpossibleTokensAreListedOnceAndLast(t *testing.T) {
	row := make([]Scored, 5)
	Score(row, []float32{minusInf, minusInf, 3, minusInf, minusInf}, 2)
	if want := []Scored{{2, 0}, {2, 0}, {0, minusInf}, {1, minusInf}, {3, minusInf}}; !slices.Equal(row, want) {
		t.Errorf("got %v, want %v", row, want)
	}
}

func TestADrawDoesNotDependOnWhenItIsAskedFor(t *testing.T) {
	s := newSampler(t, Params{}, 4, nil, nil)
	want := []sampling.Settings{s.Settings(0), s.Settings(1), s.Settings(2)}
	for i := range want {
		if got := s.Settings(0); got != want[i] || i > 0 && got == want[i-1] {
			t.Errorf("token %d has the settings %v, and those seen ahead were %v", i, got, want)
		}
		s.Accept(0)
	}
}

// A gate is a constraint whose every mask waits for a signal, and panics once it is closed.
type gate chan bool

func (g gate) Allowed() ([]uint64, error) {
	if !<-g {
		panic("closed")
	}
	return nil, nil
}
func (gate) Accept(int32) {}

func TestAMaskIsComputedElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := make(gate)
		s := newSampler(t, Params{}, 2, nil, g)
		for range 3 {
			if synctest.Wait(); s.Ready() {
				t.Fatal("ready before the mask is")
			}
			g <- true
			if id, err := s.pick([]float32{0, 1}); id != 1 || err != nil || s.Accept(id) {
				t.Fatalf("got token %d, %v", id, err)
			}
		}
		close(g)
		if _, err := s.pick([]float32{0, 1}); err == nil || !strings.Contains(err.Error(), "closed") {
			t.Errorf("a panic in the constraint gave %v", err)
		}
	})
}

func TestUnreadLogProbsStallTheSampler(t *testing.T) {
	s, unread := newSampler(t, Params{LogProbs: true, TopLogProbs: 3}, 4, nil, nil), 0
	for ; s.Ready() && unread <= ringEntries; unread++ {
		logits := make([]float32, 4)
		logits[unread%3] = 1
		id, _ := s.Pick(logits)
		s.Accept(id)
	}
	for i := range unread {
		s.NextLogProbs(func(row []Scored) {
			if row[0].ID != int32(i%3) || row[1] != row[0] {
				t.Fatalf("row %d is %v", i, row)
			}
		})
	}
	if unread != ringEntries/4 || !s.Ready() {
		t.Errorf("stalled after %d rows, and ready again: %v", unread, s.Ready())
	}
}

// Writing to a map that the engine's goroutine is ranging over would end the process.
func TestTheCallersBiasIsNotKept(t *testing.T) {
	bias := map[int32]float32{1: 5}
	s := newSampler(t, Params{Bias: bias}, 2, nil, nil)
	clear(bias)
	if id, err := s.pick([]float32{1, 0}); id != 1 || err != nil {
		t.Errorf("got token %d, %v", id, err)
	}
}

func TestStepDoesNotAllocate(t *testing.T) {
	logits := []float32{4, 3, 2, 1}
	settings := sampling.Settings{op.SampleTemperature: 1, op.SampleTopP: 0.9}
	s := newSampler(t, Params{Settings: settings, RepeatPenalty: 1.1, PresencePenalty: 1, LogProbs: true, TopLogProbs: 2}, 4, nil, only{7})
	if n := testing.AllocsPerRun(1000, func() {
		id, _ := s.pick(logits)
		s.Accept(id)
		s.NextLogProbs(func([]Scored) {})
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
