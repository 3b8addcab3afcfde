package draft

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

var (
	xeon   = []backend.Info{{Host: true, Features: []string{"avx512"}}}
	hopper = []backend.Info{{Features: []string{"sm_90a"}}}
)

func count(from, n int) (tokens []int32) {
	for i := range n {
		tokens = append(tokens, int32(from+i))
	}
	return tokens
}

// propose returns the drafts that are chosen for a stream that is alone, and has the text.
func propose(p *Speculator, s *Stream, text []int32) []int32 {
	text = append(make([]int32, 0, len(text)+MaxDrafts), text...)
	s.Begin(text, MaxDrafts, 0)
	p.Propose(context.Background(), []*Stream{s}, 1, MaxDrafts+1)
	return text[len(text):][:s.Chosen()]
}

func firstDrafts(c Costs, text []int32) []int32 {
	return propose(New(0, c, Suffix{}), NewStream(text, Options{}), text)
}

func TestASuffixDraftsWhatFollowedIt(t *testing.T) {
	for _, c := range []struct{ text, want []int32 }{
		{[]int32{1}, nil},
		{[]int32{1, 2, 3}, nil},
		{[]int32{1, 2, 3, 4, 5, 9, 1, 2}, []int32{3, 4, 5}},
		{[]int32{1, 2, 3, 4, 8, 2, 7, 1, 2}, []int32{3, 4, 8}}, // the longer match, not the later
		{[]int32{2, 3, 2, 4, 2}, []int32{4}},                   // the later of two as long
		{[]int32{5, 6, 5, 6, 5}, []int32{6, 5, 6, 5}},          // a match runs on into its own drafts
	} {
		if got := firstDrafts(Costs{}, c.text); len(got) < len(c.want) || !slices.Equal(got[:len(c.want)], c.want) || c.want == nil && len(got) > 0 {
			t.Errorf("after %v come the drafts %v, want %v first", c.text, got, c.want)
		}
	}
}

func TestTheLengthFollowsTheMatchAndTheCosts(t *testing.T) {
	drafts := func(devices []backend.Info, m Shape, matched int) int {
		return len(firstDrafts(Estimate(devices, m), slices.Concat(count(0, 100), count(0, matched))))
	}
	mixture := Shape{Experts: 128, Chosen: 8, Routed: 0.6}
	lengths := []int{drafts(hopper, Shape{}, 40), drafts(xeon, Shape{}, 40), drafts(xeon, Shape{}, 4), drafts(xeon, mixture, 4)}
	if !slices.IsSortedFunc(lengths, func(a, b int) int { return b - a }) || len(slices.Compact(slices.Clone(lengths))) != len(lengths) || lengths[3] != 0 {
		t.Errorf("the lengths are %v, want each less than the one before, and none at last", lengths)
	}
}

// Each match of eight tokens goes on differently, until the text begins to repeat.
func TestAStreamBacksOffAndComesBack(t *testing.T) {
	text := count(0, 100)
	p, s := New(0, Estimate(xeon, Shape{}), Suffix{}), NewStream(text, Options{})
	var lengths []int
	for i := range 30 {
		text = slices.Concat(text, count(3*i, 3))
		lengths = append(lengths, len(propose(p, s, text)))
		text = append(text, int32(1000+i))
	}
	if lengths[0] < 3 || lengths[29] > 1 {
		t.Errorf("rejected drafts had the lengths %v", lengths)
	}
	for i := range int32(24) {
		text = append(text, i)
		lengths[0] = len(propose(p, s, text))
	}
	if lengths[0] < 7 {
		t.Errorf("a long match has %d drafts", lengths[0])
	}
}

func TestRowsGoToTheLikeliestDrafts(t *testing.T) {
	p := New(0, Costs{}, Suffix{})
	for limit, want := range map[int][2]int{2: {0, 0}, 6: {0, 4}} {
		var streams []*Stream
		for _, matched := range []int{1, 40} {
			text := slices.Grow(slices.Concat(count(0, 100), count(0, matched)), MaxDrafts)
			streams = append(streams, NewStream(text, Options{}))
			streams[len(streams)-1].Begin(text, MaxDrafts, 0)
		}
		if p.Propose(t.Context(), streams, 2, limit); [2]int{streams[0].Chosen(), streams[1].Chosen()} != want {
			t.Errorf("%d rows give %d and %d drafts, want %v", limit, streams[0].Chosen(), streams[1].Chosen(), want)
		}
	}
}

func TestTheClockCorrectsCostsButNotARequestThatMustRepeat(t *testing.T) {
	for _, c := range []struct {
		devices          []backend.Info
		matched          int
		repeats, changes bool
	}{{hopper, 2, false, true}, {hopper, 2, true, false}, {xeon, 4, true, true}} {
		text := slices.Concat(count(0, 100), count(0, c.matched))
		costs := Estimate(c.devices, Shape{})
		p := New(0, costs, Suffix{})
		before := len(propose(p, NewStream(text, Options{Repeats: c.repeats}), text))
		const slower = 3.5
		for i := range 200 {
			rows := 1 + i%2*7
			took := time.Duration(1e6 * (1 + slower*costs.extra[rows]))
			if i%11 == 0 {
				took *= 20 // an interruption
			}
			p.Timed(1, rows, took)
		}
		after := len(propose(p, NewStream(text, Options{Repeats: c.repeats}), text))
		if scale := p.budget.learned.scale; math.Abs(scale/slower-1) > 0.2 || (after < before) != c.changes {
			t.Errorf("%+v: rows were found %.2f times as slow, and %d drafts became %d", c, scale, before, after)
		}
	}
}

func TestDraftingAllocatesNothing(t *testing.T) {
	text := slices.Grow(slices.Concat(count(0, 100), count(0, 9)), MaxDrafts)
	p, streams := New(0, Estimate(xeon, Shape{}), Suffix{}), []*Stream{NewStream(text, Options{})}
	if n := testing.AllocsPerRun(10, func() {
		streams[0].Begin(text, MaxDrafts, 0)
		p.Propose(t.Context(), streams, 1, MaxDrafts+1)
	}); n != 0 || streams[0].Chosen() == 0 {
		t.Errorf("%d drafts took %v allocations", streams[0].Chosen(), n)
	}
}

// A stubborn network always drafts token 0, and is fairly sure of it.
type stubborn struct{ passes int }

func (n *stubborn) Start(context.Context, *step.Batch) error { n.passes++; return nil }
func (n *stubborn) Sampled() []int32                         { return []int32{0} }
func (n *stubborn) Carried(int) ([]float32, error)           { return nil, nil }

func (n *stubborn) Pick(_ context.Context, picks []step.Pick) error {
	for _, p := range picks {
		p.LogProbs[0].Value = -0.4
	}
	return nil
}

func TestAUselessModelIsSeldomRun(t *testing.T) {
	const tokens = 1000
	n, costs := new(stubborn), Estimate(hopper, Shape{DrafterWeights: 0.16, DrafterLayers: 0.5})
	m := NewModel(n, Sizes{Context: 2 * tokens, Batch: 512, Parallel: 1, TableWidth: 64, Memory: kv.Sizes{Pages: 64}, Vocabulary: 2 * tokens})
	p, s := New(0, costs, Around(m)...), NewStream(count(1, 10), Options{})
	var took float64
	for i := range tokens {
		took += costs.step(1 + len(propose(p, s, count(1, 11+i))))
	}
	if took += float64(n.passes) * costs.pass(1); took > 1.015*tokens || n.passes < 10 {
		t.Errorf("with %d passes, %d tokens took the time of %.0f", n.passes, tokens, took)
	}
}
