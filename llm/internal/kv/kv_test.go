package kv

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func pagesOf(values ...int32) (tokens []int32) {
	for _, v := range values {
		tokens = append(tokens, slices.Repeat([]int32{v}, PageSize)...)
	}
	return tokens
}

// compute takes a new sequence through the tokens, and returns how many were cached.
func compute(t *testing.T, p *Pool, tokens []int32) (*Sequence, int) {
	t.Helper()
	s := p.NewSequence(len(tokens), nil)
	reused, ok := s.Allocate(Scope{}, tokens, len(tokens))
	if !ok {
		t.Fatalf("no room for %d tokens", len(tokens))
	}
	s.Commit(tokens)
	return s, reused
}

func TestAPageIsSharedOnlyAfterTheSamePrefix(t *testing.T) {
	p := NewPool(Sizes{Pages: 8})
	compute(t, p, pagesOf(1, 2, 3))
	if _, reused := compute(t, p, pagesOf(1, 2, 4)); reused != 2*PageSize {
		t.Errorf("reused %d tokens of a common prefix", reused)
	}
	if _, reused := compute(t, p, pagesOf(2, 3)); reused != 0 {
		t.Errorf("reused %d tokens from other positions", reused)
	}
	if p.Used() != 6 {
		t.Errorf("%d pages in use, want 6", p.Used())
	}
}

func TestDuplicatesMergeIntoOnePage(t *testing.T) {
	p, tokens := NewPool(Sizes{Pages: 4}), pagesOf(1, 2)
	a, b := p.NewSequence(64, nil), p.NewSequence(64, nil)
	a.Allocate(Scope{}, tokens, 64)
	b.Allocate(Scope{}, tokens, 64)
	a.Commit(tokens)
	b.Commit(tokens)
	if p.Used() != 2 || !slices.Equal(a.Table(), b.Table()) {
		t.Errorf("tables %v and %v use %d pages", a.Table(), b.Table(), p.Used())
	}
}

func TestEvictionTakesTheTailFirst(t *testing.T) {
	p := NewPool(Sizes{Pages: 3})
	for _, turn := range []struct {
		tokens []int32
		reused int
	}{{pagesOf(1, 2, 3), 0}, {pagesOf(9), 0}, {pagesOf(1, 2, 3), 2 * PageSize}} {
		s, reused := compute(t, p, turn.tokens)
		if s.Release(); reused != turn.reused {
			t.Errorf("reused %d tokens, want %d", reused, turn.reused)
		}
	}
}

func TestARefusalChangesNothing(t *testing.T) {
	p := NewPool(Sizes{Pages: 3})
	held, _ := compute(t, p, pagesOf(1, 2))
	s := p.NewSequence(128, nil)
	if _, ok := s.Allocate(Scope{}, pagesOf(1, 2), 128); ok || held.Grow(128) || len(s.Table()) != 0 || p.Used() != 2 {
		t.Errorf("ok %v, table %v, %d pages in use", ok, s.Table(), p.Used())
	}
}

// Sequences are given up at any point, even within a step, as a failed one leaves them.
func TestWindowsAndSlotsNeitherRunOutNorLeak(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
		const batch, longest = 70, 8 * PageSize
		runs := make([]struct {
			*Sequence
			tokens        []int32
			computed, end int
		}, between(1, 8))
		p := NewPool(SizesFor(between(8, 64), len(runs), batch, between(1, 70), true))
		for i := range runs {
			runs[i].Sequence = p.NewSequence(longest, nil)
		}
		for range 50 {
			budget := batch
			for i := range runs {
				r := &runs[i]
				if len(r.Table()) == 0 {
					r.tokens = append(make([]int32, between(0, longest/2)), slices.Repeat([]int32{int32(between(0, 2))}, between(1, longest/2))...)
					r.computed, _ = r.Allocate(Scope{}, r.tokens[:len(r.tokens)-1], len(r.tokens))
				}
				if r.end = r.computed; len(r.Table()) > 0 {
					r.end = r.ChunkEnd(min(r.computed+between(0, budget), len(r.tokens)))
				}
				if budget -= r.end - r.computed; r.end > r.computed {
					r.Prepare(r.end, false)
				}
				if p.windows.free < 0 || p.slots.free < 0 {
					t.Fatal("a side pool ran out")
				}
			}
			for i := range runs {
				r, givenUp := &runs[i], between(0, 9) == 0
				if !givenUp && r.end > r.computed {
					r.computed = r.end
					r.Commit(r.tokens[:r.end])
				}
				if givenUp || r.computed == len(r.tokens) {
					r.Release()
				}
			}
		}
		for _, r := range runs {
			r.Release()
		}
		for _, s := range []freeList{p.freeList, p.windows.freeList, p.slots.freeList} {
			if s.free != int(s.head()) || slices.ContainsFunc(s.links, func(l link) bool { return l.references != 0 }) {
				t.Fatalf("%d of %d blocks are free: %v", s.free, s.head(), s.links)
			}
		}
	})
}

func TestChurnAllocatesNothing(t *testing.T) {
	p, tokens := NewPool(Sizes{Pages: 16}), pagesOf(0, 1, 2)
	s := p.NewSequence(len(tokens), nil)
	if n := testing.AllocsPerRun(1, func() {
		for range 10000 {
			tokens[0]++
			s.Allocate(Scope{}, tokens, len(tokens))
			s.Commit(tokens)
			s.Release()
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
