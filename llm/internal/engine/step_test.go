package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/kv"
	"github.com/heddle/heddle/llm/internal/step"
)

// layerKinds runs a test on a toy with each kind of layer, and with all.
func layerKinds(t *testing.T, test func(*testing.T, Config)) {
	for _, window := range []int{0, 40} {
		for _, recurrent := range []bool{false, true} {
			c := Config{Context: 256, Batch: 64, Chunk: 64, Parallel: 2, Scored: 9, Queue: 99, Pages: 64, Window: window, Recurrent: recurrent}
			t.Run(fmt.Sprintf("window %d, recurrent %v", window, recurrent), func(t *testing.T) { test(t, c) })
		}
	}
}

// The toy fails a step in which a token sees anything but its own past in a page, a
// window or a recurrent state.
func TestRejectedDraftsLeaveNoTrace(t *testing.T) {
	const tokens = 150
	layerKinds(t, func(t *testing.T, c Config) {
		prompt := count(0, 20)
		text := slices.Concat(prompt, c.continuation(prompt, tokens))
		// run generates the text, and sees what the next turn, and one with a rejected draft, find cached.
		run := func(drafters ...draft.Drafter) (steps int64, reused [2]int) {
			e, r := start(t, c, nil, drafters...), continuing(prompt, tokens)
			r.Drafts = draft.NewStream(prompt, draft.Options{})
			expect(t, submit(t, t.Context(), e, r)[0])
			if steps = e.Stats().Steps; e.Stats().UsedPages != 0 {
				t.Errorf("left over: %+v", e.Stats())
			}
			spoilt := slices.Clone(text)
			spoilt[5*kv.PageSize-1]++
			for i, next := range [][]int32{text, spoilt} {
				s := generate(t, t.Context(), e, next, 30)
				expect(t, s)
				reused[i] = s.Reused()
			}
			return steps, reused
		}
		plainSteps, want := run()
		if want[0] != 5*kv.PageSize || want[1] > 4*kv.PageSize {
			t.Fatalf("without drafts, %v tokens are reused", want)
		}
		for name, drafts := range map[string]struct {
			wrong func(position int) bool
			steps int64 // at most
		}{
			"right":        {func(int) bool { return false }, plainSteps / 5},
			"partly right": {func(position int) bool { return position%16 == 15 }, plainSteps / 2},
			"wrong":        {func(int) bool { return true }, plainSteps},
		} {
			if steps, reused := run(script{c, 7, drafts.wrong}); steps > drafts.steps || reused != want {
				t.Errorf("%s drafts took %d steps, want at most %d; then %v tokens were reused, want %v", name, steps, drafts.steps, reused, want)
			}
		}
	})
}

func TestAPagesKeyIsItsContentAndScope(t *testing.T) {
	// picture is 50 placeholders, for each of which the toy reads a number.
	picture := func(last float32) (s step.Span, read []int32) {
		for i, value := range append(slices.Repeat([]float32{5}, 49), last) {
			s.Tokens, s.Embeddings, read = append(s.Tokens, 1), append(s.Embeddings, value, float32(i)), append(read, int32(value)+int32(i))
		}
		return s, read
	}
	layerKinds(t, func(t *testing.T, c Config) {
		c.Embeddings = true
		e := start(t, c, nil)
		seen, seenRead := picture(5)
		other, otherRead := picture(6)
		ones := slices.Repeat([]int32{1}, 50)
		for _, turn := range []struct {
			name   string
			scope  byte
			span   step.Span
			read   []int32
			reused int // at most; hybrids may have kept less
		}{
			{"a picture", 0, seen, seenRead, 0},
			{"the same picture", 0, seen, seenRead, 128},
			{"another picture", 0, other, otherRead, 64},
			{"its placeholders", 0, step.Span{Tokens: ones}, ones, 32},
			{"those with an input", 0, step.Span{Tokens: ones, Inputs: map[step.Input][]int32{tint: count(0, 50)}}, count(1, 50), 32},
			{"the picture in another scope", 1, seen, seenRead, 0},
			{"and again there", 1, seen, seenRead, 128},
		} {
			call, err := e.Admit(t.Context(), step.Digest{turn.scope}, Size{})
			if err != nil {
				t.Fatal(err)
			}
			before, after := count(0, 40), count(100, 60)
			s := call.Submit(Request{Prompt: step.Prompt{{Tokens: before}, turn.span, {Tokens: after}}, Sampler: plain{}, MaxTokens: 5})
			got, err := drain(s)
			if want := c.continuation(slices.Concat(before, turn.read, after), 5); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s gave %v, %v; want %v", turn.name, got, err, want)
			}
			if exact := !c.Recurrent && c.Window == 0 || turn.reused == 128; s.Reused() > turn.reused || exact && s.Reused() != turn.reused {
				t.Errorf("%s reused %d tokens, want %d", turn.name, s.Reused(), turn.reused)
			}
		}
	})
	span, _ := picture(0)
	if _, err := drain(submit(t, t.Context(), start(t, roomy, nil), Request{Prompt: step.Prompt{span}, Sampler: plain{}, MaxTokens: 1})[0]); err == nil {
		t.Error("a network without an input for embeddings was given some")
	}
}

func TestASequenceThatOutgrowsTheShortFactorsIsComputedAgain(t *testing.T) {
	layerKinds(t, func(t *testing.T, c Config) {
		c.LongRoPE = 100
		e := start(t, c, nil)
		for _, turn := range []struct{ prompt, tokens, reused, recomputed int }{
			{90, 11, 0, 0}, // its last input is the hundredth
			{101, 5, 0, 0},
			{100, 1, 64, 0},
			{90, 12, 64, 1},
			{101, 1, 64, 0},
		} {
			before := e.Stats().Preemptions
			s := generate(t, t.Context(), e, count(0, turn.prompt), turn.tokens)
			expect(t, s)
			if recomputed := e.Stats().Preemptions - before; min(s.Reused(), 64) != turn.reused || recomputed != int64(turn.recomputed) {
				t.Errorf("%+v: reused %d tokens, and was computed again %d times", turn, s.Reused(), recomputed)
			}
		}
	})
}
