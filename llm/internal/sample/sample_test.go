package sample

import (
	"math"
	"slices"
	"strings"
	"testing"
)

type only []uint64

func (o only) Allowed() ([]uint64, error) { return o, nil }
func (only) Accept(int32)                 {}

// greedy returns n choices from the same logits.
func greedy(t *testing.T, p Params, prompt []int32, c Constraint, logits []float32, n int) (ids []int32) {
	t.Helper()
	s, err := New(p, len(logits), prompt, c)
	if err != nil {
		t.Fatal(err)
	}
	w, original := NewWorkspace(len(logits)), slices.Clone(logits)
	for range n {
		id, err := s.Pick(w, logits, 0.5)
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
	got := greedy(t, Params{Temperature: 1, TopK: 1}, nil, only{1 << 3, 1 << 6}, logits, 1)
	if got[0] != 70 {
		t.Errorf("got token %d, want 70", got[0])
	}
	s, _ := New(Params{}, 200, nil, only{0})
	if _, err := s.Pick(NewWorkspace(200), logits, 0); err == nil {
		t.Error("no error when every token is forbidden")
	}
}

func TestBadParams(t *testing.T) {
	nan := float32(math.NaN())
	for want, p := range map[string]Params{
		"temperature": {Temperature: nan},
		"top-k":       {TopK: -1},
		"top-p":       {TopP: 1.5},
		"token 10":    {Bias: map[int32]float32{10: 1}},
		"token 1 is":  {Bias: map[int32]float32{1: nan}},
	} {
		if _, err := New(p, 10, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestLogProbs(t *testing.T) {
	var logits []float32
	for _, p := range []float64{0.1, 0.4, 0.2, 0.3} {
		logits = append(logits, float32(7+math.Log(p)))
	}
	top := make([]Scored, 2)
	chosen := LogProbs(logits, 0, top)
	near := func(logProb float32, p float64) bool { return math.Abs(float64(logProb)-math.Log(p)) < 1e-6 }
	if !near(chosen, 0.1) || top[0].ID != 1 || !near(top[0].LogProb, 0.4) || top[1].ID != 3 || !near(top[1].LogProb, 0.3) {
		t.Errorf("got %v and %v", chosen, top)
	}
}

func TestImpossibleTokensAreListedOnceAndLast(t *testing.T) {
	top := make([]Scored, 4)
	LogProbs([]float32{minusInf, float32(math.NaN()), 3, minusInf, minusInf}, 2, top)
	if want := []Scored{{2, 0}, {0, minusInf}, {1, minusInf}, {3, minusInf}}; !slices.Equal(top, want) {
		t.Errorf("got %v, want %v", top, want)
	}
}

// Writing to a map that the engine's goroutine is ranging over would end the process.
func TestTheCallersBiasIsNotKept(t *testing.T) {
	bias := map[int32]float32{1: 5}
	s, _ := New(Params{Bias: bias}, 2, nil, nil)
	clear(bias)
	if id, err := s.Pick(NewWorkspace(2), []float32{1, 0}, 0); id != 1 || err != nil {
		t.Errorf("got token %d, %v", id, err)
	}
}

func TestStepDoesNotAllocate(t *testing.T) {
	logits := []float32{4, 3, 2, 1}
	s, _ := New(Params{Temperature: 1, TopP: 0.9, RepeatPenalty: 1.1, PresencePenalty: 1}, 4, nil, only{7})
	w, top := NewWorkspace(4), make([]Scored, 2)
	if n := testing.AllocsPerRun(1000, func() {
		id, _ := s.Pick(w, logits, 0.3)
		LogProbs(logits, id, top)
		s.Accept(id)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
