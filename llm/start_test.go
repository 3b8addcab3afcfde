package llm_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

// replies reads a call of Start, and returns each choice's pieces.
func replies(t *testing.T, m *llm.Model, prompts []llm.Prompt, choices int, o *llm.GenerateOptions) [][]llm.Piece {
	t.Helper()
	all := make([][]llm.Piece, len(prompts)*choices)
	for piece, err := range must(m.Start(t.Context(), prompts, choices, o))(t) {
		all[piece.Choice] = append(all[piece.Choice], must(piece, err)(t))
	}
	return all
}

func TestChoicesAreOneCallAndShareTheirPrompt(t *testing.T) {
	const choices, seedStride = 9, 0x9e3779b97f4a7c15
	m := small(t, &llm.Options{Parallel: 2, Queue: -1})
	prompts := []llm.Prompt{{Tokens: randomTokens(1, 100)}, {Tokens: randomTokens(2, 100)}}
	o := llm.GenerateOptions{MaxTokens: 6, IgnoreEnd: true, Temperature: 1, Seed: 5}
	all := replies(t, m, prompts, choices, &o)
	if s := m.Stats(); s.PromptTokens-s.ReusedTokens != 2*(96+4*choices) || s.Running+s.Waiting != 0 {
		t.Errorf("each prompt's full pages must be computed once: %+v", s)
	}
	for i, pieces := range all {
		alone := o
		alone.Seed += uint64(i%choices) * seedStride
		var got []llm.Token
		for _, p := range pieces {
			got = append(got, p.Token)
		}
		if want := tokensOf(t, m.GenerateTokens(t.Context(), prompts[i/choices].Tokens, &alone)); !slices.Equal(got, want) || pieces[5].Finish != llm.FinishLength {
			t.Errorf("choice %d is %v, and alone %v", i, got, want)
		}
	}
}

func TestACallIsRefusedWholeOrNotAtAll(t *testing.T) {
	m, o := small(t, &llm.Options{Parallel: 1, Queue: -1}), &llm.GenerateOptions{MaxTokens: 2, Schema: []byte(`{"type":"string"}`)}
	hi := llm.Prompt{Text: "hi"}
	if _, err := m.Start(t.Context(), []llm.Prompt{hi, {Text: strings.Repeat("a", 4<<20)}}, 8, o); !errors.Is(err, llm.ErrTooLong) || !strings.Contains(err.Error(), "prompt 2") {
		t.Errorf("a second prompt that is too long gave %v", err)
	}
	many := slices.Repeat([]llm.Prompt{{Tokens: randomTokens(1, 500)}}, 256)
	if _, err := small(t, &llm.Options{Parallel: 256, Cache: 512}).Start(t.Context(), many, 1, &llm.GenerateOptions{PromptLogProbs: true, TopLogProbs: vocabulary}); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("a call that would hold too much gave %v", err)
	}
	stream, finished := must(m.Start(t.Context(), []llm.Prompt{hi}, 128, o))(t), 0
	for piece, err := range stream {
		if must(piece, err)(t).Finish != "" {
			finished++
		}
		if finished == 128 {
			must(llm.Collect(m.Generate(t.Context(), "its place is free with its last piece", o)))(t)
		} else if _, err := m.Start(t.Context(), []llm.Prompt{hi}, 1, o); err != llm.ErrBusy {
			t.Fatalf("after %d choices, another call got %v", finished, err)
		}
	}
	if finished != 128 {
		t.Errorf("%d choices finished", finished)
	}
}

func TestManyChoicesWithLogProbsHoldLittle(t *testing.T) {
	m := stories(t, &llm.Options{Context: 8192})
	heap := func() int64 {
		var s runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&s)
		return int64(s.HeapAlloc)
	}
	before, pieces := heap(), 0
	for piece, err := range must(m.Start(t.Context(), []llm.Prompt{{Text: opening}}, 128, &llm.GenerateOptions{TopLogProbs: 20, IgnoreEnd: true}))(t) {
		if pieces++; len(must(piece, err)(t).LogProb.Top) != 20 {
			t.Fatalf("%+v", piece)
		}
		if pieces == 2000 {
			if held := heap() - before; held > 2<<20 {
				t.Errorf("the call holds %d KB", held>>10)
			}
			break
		}
	}
}

func TestPromptLogProbsAreTheScores(t *testing.T) {
	m, prompt := small(t, &llm.Options{Context: 70}), randomTokens(1, 70)
	for _, o := range []llm.GenerateOptions{{PromptOnly: true}, {MaxTokens: 1}} {
		o.PromptLogProbs, o.TopLogProbs, prompt = true, 2, prompt[:70-o.MaxTokens]
		scores, logits := must(m.Score(t.Context(), prompt, 1))(t), must(m.Logits(t.Context(), prompt, 0))(t)
		for _, pieces := range replies(t, m, []llm.Prompt{{Tokens: prompt}}, 2, &o) {
			first := pieces[0]
			if len(pieces) != 1 || len(first.Prompt) != len(scores) || first.Usage.Generated != o.MaxTokens || first.Finish == "" {
				t.Fatalf("%+v gave %+v", o, pieces)
			}
			for i, p := range first.Prompt {
				if p.Token != prompt[i+1] || p.Value != scores[i] || len(p.Top) != 2 || logits[i][p.Top[0].Token] != slices.Max(logits[i]) {
					t.Fatalf("token %d has %+v, and the score %v", i+1, p, scores[i])
				}
			}
		}
	}
	if reply := must(llm.Collect(m.GenerateTokens(t.Context(), prompt[:1], &llm.GenerateOptions{PromptOnly: true, PromptLogProbs: true})))(t); len(reply.PromptLogProbs) != 0 {
		t.Errorf("one token gave %+v", reply)
	}
}

func TestStopTokensAndMinTokens(t *testing.T) {
	const x = firstByte + 'x'
	m, bias := small(t, nil), map[llm.Token]float32{eos: 300, x: 200, x + 1: 100}
	for _, c := range []struct {
		options    llm.GenerateOptions
		text, stop string
	}{
		{llm.GenerateOptions{MinTokens: 3}, "xxx", ""},
		{llm.GenerateOptions{IgnoreEnd: true, StopTokens: []llm.Token{eos}}, "", ""},
		{llm.GenerateOptions{MinTokens: 2, StopTokens: []llm.Token{x}}, "yy", ""},
		{llm.GenerateOptions{MinTokens: 2, Stop: []string{"x"}}, "xx", ""},
		{llm.GenerateOptions{MinTokens: 2, Stop: []string{"z", "xx"}, LogitBias: map[llm.Token]float32{x: 100}}, "xx", "xx"},
	} {
		if c.options.LogitBias == nil {
			c.options.LogitBias = bias
		}
		var text string
		pieces := replies(t, m, []llm.Prompt{{Text: "hi"}}, 1, &c.options)[0]
		for _, p := range pieces {
			text += p.Text
		}
		if last := pieces[len(pieces)-1]; text != c.text || last.Stop != c.stop || last.Finish != llm.FinishStop {
			t.Errorf("%+v gave %q and ended with %+v", c.options, text, last)
		}
	}
}

func TestNoCallSeesAnotherScopesPrompt(t *testing.T) {
	m, tokens := small(t, nil), randomTokens(1, 100)
	for name, call := range map[string]func(context.Context) error{
		"generate": func(ctx context.Context) error {
			return errorOf(llm.Collect(m.GenerateTokens(ctx, tokens, &llm.GenerateOptions{MaxTokens: 1})))
		},
		"score": func(ctx context.Context) error { return errorOf(m.Score(ctx, tokens, 99)) },
		"embed": func(ctx context.Context) error {
			_, _, err := m.EmbedTokens(ctx, [][]llm.Token{tokens}, nil)
			return err
		},
	} {
		for _, want := range []int64{0, 96} {
			for _, scopes := range [][]string{{}, {""}, {"a"}, {"b"}, {"ab"}, {"a", "b"}} {
				ctx, before := llm.WithCacheScope(t.Context(), name), m.Stats().ReusedTokens
				for _, scope := range scopes {
					ctx = llm.WithCacheScope(ctx, scope)
				}
				if err := call(ctx); err != nil || m.Stats().ReusedTokens-before != want {
					t.Errorf("%s in %q reused %d tokens, want %d: %v", name, scopes, m.Stats().ReusedTokens-before, want, err)
				}
			}
		}
	}
}

func TestRecommendedSampling(t *testing.T) {
	f, log := newFixture("llama"), new(bytes.Buffer)
	for key, value := range map[string]any{"temp": float32(0), "top_k": int32(20), "top_p": float32(7), "penalty_repeat": 1.25, "mirostat": int32(2)} {
		f.metadata.Set("general.sampling."+key, value)
	}
	got := load(t, f.file(t, tensor.Q8_0), &llm.Options{Logger: slog.New(slog.NewTextHandler(log, nil))}).Info().Sampling
	if diff := cmp.Diff(llm.Sampling{Temperature: new(float32(0)), TopK: new(20), RepeatPenalty: new(float32(1.25))}, got); diff != "" {
		t.Error(diff)
	}
	if !strings.Contains(log.String(), "top_p") || !strings.Contains(log.String(), "mirostat") {
		t.Errorf("the log has %q", log)
	}
}

func TestOneLogitThatIsNotFiniteFailsItsCall(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		f := newFixture("llama")
		f.weights["output.bias"] = weight{tensor.Shape{vocabulary}, make([]float32, vocabulary)}
		f.weights["output.bias"].values[77] = float32(bad)
		m, ctx := load(t, f.file(t, tensor.Q8_0), nil), t.Context()
		errs := []error{errorOf(m.Score(ctx, []llm.Token{1, 2}, 1)), errorOf(m.Logits(ctx, []llm.Token{1}, 0))}
		for _, o := range []llm.GenerateOptions{
			{}, {Temperature: 1, TopK: 5}, {PresencePenalty: 1}, {LogProbs: true}, {Schema: []byte("{}")}, {PromptOnly: true, PromptLogProbs: true},
			{LogitBias: map[llm.Token]float32{77: float32(math.Inf(-1))}},
		} {
			errs = append(errs, errorOf(llm.Collect(m.Generate(ctx, "a", &o))))
		}
		for i, err := range errs {
			if err == nil || !strings.Contains(err.Error(), "not finite") {
				t.Errorf("with a logit of %v, call %d gave %v", bad, i, err)
			}
		}
	}
}
