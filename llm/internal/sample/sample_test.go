package sample

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/step"
)

// Package network's tests compare what a device makes of a sampler with a plain sampler on the host.

func newSampler(t *testing.T, p Params, prompt []int32, c Constraint) *Sampler {
	t.Helper()
	g, err := NewGroup(p, 10, func() {})
	if err != nil {
		t.Fatal(err)
	}
	return g.New(t.Context(), prompt, 1, c)
}

type edits = map[int32][2]float32 // the penalty and the bias of each token

func editsAt(s *Sampler, ahead int) edits {
	var list step.Edits
	s.AppendEdits(&list, ahead)
	all := edits{}
	for i, token := range list.Tokens {
		all[token] = [2]float32{list.Penalties[i], list.Biases[i]}
	}
	return all
}

func TestEdits(t *testing.T) {
	minusInf := float32(math.Inf(-1))
	for name, c := range map[string]struct {
		params         Params
		prompt, output []int32
		want           edits
	}{
		"repeat counts the prompt, once": {Params{RepeatPenalty: 2}, []int32{0, 0}, []int32{1}, edits{0: {2, 0}, 1: {2, 0}}},
		"repeat forgets":                 {Params{RepeatPenalty: 9, RepeatLastN: 2}, []int32{0, 1}, []int32{2, 3, 2}, edits{2: {9, 0}, 3: {9, 0}}},
		"repeat forgets nothing":         {Params{RepeatPenalty: 9, RepeatLastN: -1}, append([]int32{0}, slices.Repeat([]int32{2}, 99)...), nil, edits{0: {9, 0}, 2: {9, 0}}},
		"presence ignores the prompt":    {Params{PresencePenalty: 2}, []int32{0}, []int32{1, 1}, edits{1: {1, -2}}},
		"frequency grows":                {Params{FrequencyPenalty: 0.5, Bias: map[int32]float32{1: 3}}, nil, []int32{1, 1, 2}, edits{1: {1, 2}, 2: {1, -0.5}}},
		"ends wait for the least number": {Params{Ends: []int32{0, 4}, MinTokens: 2, Bias: map[int32]float32{0: 3}}, nil, []int32{1}, edits{0: {1, minusInf}, 4: {1, minusInf}}},
		"and no longer":                  {Params{Ends: []int32{0}, MinTokens: 2}, nil, []int32{1, 1}, edits{}},
	} {
		s := newSampler(t, c.params, c.prompt, nil)
		s.Expect(c.output)
		before, drafted, after := editsAt(s, 0), editsAt(s, len(c.output)), editsAt(s, 0)
		for _, id := range c.output {
			s.Accept(id)
		}
		if got := editsAt(s, 0); !maps.Equal(got, c.want) || !maps.Equal(drafted, c.want) || !maps.Equal(before, after) {
			t.Errorf("%s: got %v, and %v after drafts, which changed %v to %v; want %v", name, got, drafted, before, after, c.want)
		}
	}
}

func TestAPlainRequestNeedsNoPick(t *testing.T) {
	s := newSampler(t, Params{Settings: sampling.Settings{op.SampleTemperature: 1}, RepeatPenalty: 1, Ends: []int32{0}, MinTokens: 1}, nil, nil)
	for ahead, want := range []bool{true, false} {
		if needed, err := s.Pick(ahead, new(step.Pick)); needed != want || err != nil {
			t.Errorf("token %d needs a pick: %v, %v", ahead, needed, err)
		}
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
		if _, err := NewGroup(p, 10, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestADrawDoesNotDependOnWhenItIsAskedFor(t *testing.T) {
	s := newSampler(t, Params{}, nil, nil)
	want := []sampling.Settings{s.Settings(0), s.Settings(1), s.Settings(2)}
	for i := range want {
		if got := s.Settings(0); got != want[i] || i > 0 && got == want[i-1] {
			t.Errorf("token %d has the settings %v, and those seen ahead were %v", i, got, want)
		}
		s.Accept(0)
	}
}

// A gate is a constraint whose every mask waits for a signal, and panics once it is closed.
// Its masks hold the text as a decimal number.
type gate struct {
	open chan bool
	text uint64
}

func (g *gate) Allowed(ahead ...int32) ([]uint64, error) {
	after := *g
	for _, id := range ahead {
		after.Accept(id)
	}
	if !<-g.open {
		panic("closed")
	}
	return []uint64{after.text}, nil
}

func (g *gate) Accept(id int32) { g.text = 10*g.text + uint64(id) }

func TestMasksAreComputedElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &gate{open: make(chan bool)}
		s := newSampler(t, Params{}, nil, g)
		let := func(ahead int, want uint64) {
			t.Helper()
			if synctest.Wait(); s.Ready(ahead) {
				t.Fatal("ready before the mask is")
			}
			g.open <- true
			synctest.Wait()
			var p step.Pick
			if _, err := s.Pick(ahead, &p); err != nil || !s.Ready(ahead) || p.Mask[0] != want {
				t.Fatalf("the mask follows %v, want %d; %v", p.Mask, want, err)
			}
		}
		let(0, 0)
		s.Accept(1)
		s.Expect([]int32{2, 3, 4})
		let(0, 1)
		let(1, 12)
		s.Expect([]int32{5, 6}) // while the mask after 123 is under way
		g.open <- true
		let(1, 15)
		s.Accept(5) // and the one after 156
		s.Accept(7)
		g.open <- true
		let(0, 157)

		close(g.open)
		s.Accept(1)
		synctest.Wait()
		if _, err := s.Pick(0, new(step.Pick)); err == nil || !strings.Contains(err.Error(), "closed") {
			t.Errorf("a panic in the constraint gave %v", err)
		}
	})
}

func TestUnreadLogProbsStallTheSampler(t *testing.T) {
	s, unread := newSampler(t, Params{LogProbs: true, TopLogProbs: 3}, nil, nil), 0
	for ; s.Ready(0) && unread <= ringEntries; unread++ {
		var p step.Pick
		_, _ = s.Pick(0, &p)
		p.LogProbs[0].Token = int32(unread)
		s.Accept(0)
	}
	for i := range unread {
		s.NextLogProbs(func(row []step.LogProb) {
			if row[0].Token != int32(i) {
				t.Fatalf("row %d is %v", i, row)
			}
		})
	}
	if unread != ringEntries/4 || !s.Ready(0) {
		t.Errorf("stalled after %d rows, and ready again: %v", unread, s.Ready(0))
	}
}

// Writing to a map that the engine's goroutine is reading would end the process.
func TestTheCallersBiasIsNotKept(t *testing.T) {
	bias := map[int32]float32{1: 5}
	s := newSampler(t, Params{Bias: bias, PresencePenalty: 1}, nil, nil)
	clear(bias)
	if s.Accept(1); editsAt(s, 0)[1][1] != 4 {
		t.Errorf("got %v", editsAt(s, 0))
	}
}

func TestStepDoesNotAllocate(t *testing.T) {
	g := &gate{open: make(chan bool, 4000)}
	for range cap(g.open) {
		g.open <- true
	}
	s, drafts := newSampler(t, Params{RepeatPenalty: 1.1, PresencePenalty: 1, LogProbs: true, TopLogProbs: 2}, nil, g), []int32{3}
	var p step.Pick
	var list step.Edits
	if n := testing.AllocsPerRun(1000, func() {
		s.Expect(drafts)
		_, _ = s.Pick(1, &p)
		list.Resize(0)
		s.AppendEdits(&list, 1)
		s.Accept(int32(s.chosen % 10))
		s.NextLogProbs(func([]step.LogProb) {})
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
