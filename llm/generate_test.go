package llm_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

const opening = "Once upon a time"

func stories(t testing.TB, options *llm.Options) *llm.Model {
	return open(t, testenv.Data(t, "models/stories260K.gguf"), options)
}

func small(t testing.TB, options *llm.Options) *llm.Model {
	return load(t, newFixture("llama").file(t, tensor.Q8_0), options)
}

func tokensOf(t testing.TB, stream iter.Seq2[llm.Piece, error]) (tokens []llm.Token) {
	t.Helper()
	for piece, err := range stream {
		if err != nil {
			t.Error(err)
			break
		}
		tokens = append(tokens, piece.Token)
	}
	return tokens
}

func TestStoriesGivesItsKnownText(t *testing.T) {
	const want = ", there was a little girl named Lily. She loved to play outside in the park."
	for _, name := range []string{"stories260K", "stories260K-Q4_K_M", "stories260K-split-00001-of-00003"} {
		m := must(llm.Open(t.Context(), testenv.Data(t, "models/"+name+".gguf"), nil))(t)
		defer m.Close()
		reply := must(llm.Collect(m.Generate(t.Context(), opening, &llm.GenerateOptions{MaxTokens: 40})))(t)
		if !strings.HasPrefix(reply.Content, want) || reply.Finish != llm.FinishLength || reply.Usage.Prompt != 5 || reply.Usage.Reused != 0 || reply.Usage.Generated != 40 {
			t.Errorf("%s: %+v", name, reply)
		}
	}
}

func TestStopStrings(t *testing.T) {
	m := stories(t, nil)
	for _, c := range []struct {
		stop   string
		limit  int
		text   string
		finish llm.Finish
	}{
		{"ttle girl", 0, ", there was a li", llm.FinishStop},
		{",", 0, "", llm.FinishStop},
		{"was a dragon", 4, ", there was a", llm.FinishLength}, // held back, then delivered
	} {
		reply := must(llm.Collect(m.Generate(t.Context(), opening, &llm.GenerateOptions{Stop: []string{c.stop}, MaxTokens: c.limit})))(t)
		if reply.Content != c.text || reply.Finish != c.finish {
			t.Errorf("stop %q: %+v", c.stop, reply)
		}
	}
}

func TestHowAStreamEnds(t *testing.T) {
	m, toEnd := small(t, &llm.Options{Context: 40}), map[llm.Token]float32{eos: 100}
	for _, c := range []struct {
		options   llm.GenerateOptions
		generated int
		finish    llm.Finish
	}{
		{llm.GenerateOptions{LogitBias: toEnd}, 1, llm.FinishStop},
		{llm.GenerateOptions{LogitBias: toEnd, IgnoreEnd: true, MaxTokens: 7}, 7, llm.FinishLength},
		{llm.GenerateOptions{IgnoreEnd: true, MaxTokens: math.MaxInt}, 40 - 3, llm.FinishLength},
	} {
		reply := must(llm.Collect(m.Generate(t.Context(), "hi", &c.options)))(t)
		if reply.Usage.Generated != c.generated || reply.Finish != c.finish {
			t.Errorf("%+v: %+v", c.options, reply)
		}
	}
}

func TestRandomBytesComeAsValidText(t *testing.T) {
	for piece, err := range small(t, nil).Generate(t.Context(), "", &llm.GenerateOptions{Temperature: 2, Seed: 1, IgnoreEnd: true}) {
		if err != nil || !utf8.ValidString(piece.Text) {
			t.Fatalf("%q, %v", piece.Text, err)
		}
	}
}

func TestASeedGivesTheSameTokensOnTheDeviceAndTheHost(t *testing.T) {
	m := small(t, nil)
	o := llm.GenerateOptions{MaxTokens: 50, IgnoreEnd: true, Temperature: 1.2, TopK: 50, TopP: 0.9, MinP: 0.02, Seed: 7}
	run := func() []llm.Token { return tokensOf(t, m.Generate(t.Context(), "hi", &o)) }
	want := run()
	if o.LogProbs = true; !slices.Equal(run(), want) {
		t.Error("asking for log-probabilities changes the tokens")
	}
	if o.Seed = 8; slices.Equal(run(), want) {
		t.Error("another seed gives the same tokens")
	}
	if o.Seed = 0; slices.Equal(run(), run()) {
		t.Error("no seed gives the same tokens twice")
	}
}

func TestAPenaltyPreventsRepeats(t *testing.T) {
	m, o := small(t, nil), llm.GenerateOptions{MaxTokens: 100, IgnoreEnd: true}
	distinct := func() int {
		return len(slices.Compact(slices.Sorted(slices.Values(tokensOf(t, m.Generate(t.Context(), "hi", &o))))))
	}
	before := distinct()
	if o.PresencePenalty = 100; before == 100 || distinct() != 100 {
		t.Errorf("%d distinct tokens of 100 without the penalty, and %d with it", before, distinct())
	}
}

func TestLogProbsAreThoseOfTheLogits(t *testing.T) {
	m, prompt := small(t, nil), randomTokens(1, 5)
	reply := must(llm.Collect(m.GenerateTokens(t.Context(), prompt, &llm.GenerateOptions{MaxTokens: 9, IgnoreEnd: true, Temperature: 3, TopLogProbs: 2})))(t)
	tokens := slices.Clone(prompt)
	for _, p := range reply.LogProbs {
		tokens = append(tokens, p.Token)
	}
	logits, scores := must(m.Logits(t.Context(), tokens, 4))(t), must(m.Score(t.Context(), tokens, 5))(t)
	if len(reply.LogProbs) != 9 || len(scores) != 9 {
		t.Fatalf("%d log-probabilities and %d scores", len(reply.LogProbs), len(scores))
	}
	for i, p := range reply.LogProbs {
		var total float64
		for _, logit := range logits[i] {
			total += math.Exp(float64(logit))
		}
		want := float64(logits[i][p.Token]) - math.Log(total)
		if math.Abs(float64(p.Value)-want) > 1e-4 || scores[i] != p.Value || len(p.Top) != 2 || logits[i][p.Top[0].Token] != slices.Max(logits[i]) {
			t.Errorf("token %d: %+v and the score %v, want %v", i, p, scores[i], want)
		}
	}
}

func TestChatKeepsUserTextPlainAndReusesEarlierTurns(t *testing.T) {
	m, o := small(t, nil), &llm.GenerateOptions{MaxTokens: 3}
	text := strings.Repeat("<turn></s>", 7)
	messages := []llm.Message{{Role: llm.RoleUser, Content: text}}
	first := must(llm.Collect(m.Chat(t.Context(), messages, o)))(t)
	if want := 3 + len("user:"+text); first.Usage.Prompt != want { // one BOS, two markers, and a token for each byte
		t.Errorf("the prompt has %d tokens, want %d", first.Usage.Prompt, want)
	}
	second := must(llm.Collect(m.Chat(t.Context(), append(messages, first.Message, messages[0]), o)))(t)
	if first.Usage.Reused != 0 || second.Usage.Reused != 64 || m.Stats().ReusedTokens != 64 {
		t.Errorf("%+v, then %+v; %+v", first.Usage, second.Usage, m.Stats())
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	m, ctx := small(t, &llm.Options{Context: 32}), t.Context()
	with := func(o llm.GenerateOptions) error { return errorOf(llm.Collect(m.Generate(ctx, "hi", &o))) }
	from := func(prompt ...llm.Token) error { return errorOf(llm.Collect(m.GenerateTokens(ctx, prompt, nil))) }
	embed := func(text string, o llm.EmbedOptions) error {
		_, _, err := m.Embed(ctx, []string{"", text}, &o)
		return err
	}
	_, _, rerank := m.Rerank(ctx, "a", []string{"b"}, nil)
	for i, c := range []struct{ got, want error }{
		{from(), llm.ErrInvalid},
		{from(-1), llm.ErrInvalid},
		{from(vocabulary), llm.ErrInvalid},
		{from(randomTokens(1, 31)...), nil},
		{from(randomTokens(1, 32)...), llm.ErrTooLong},
		{with(llm.GenerateOptions{MaxTokens: -1}), llm.ErrInvalid},
		{with(llm.GenerateOptions{Temperature: float32(math.NaN())}), llm.ErrInvalid},
		{with(llm.GenerateOptions{TopLogProbs: vocabulary + 1}), llm.ErrInvalid},
		{with(llm.GenerateOptions{LogitBias: map[llm.Token]float32{vocabulary: 1}}), llm.ErrInvalid},
		{with(llm.GenerateOptions{Schema: []byte(`{"type":`)}), llm.ErrInvalid},
		{with(llm.GenerateOptions{Tools: []llm.Tool{{Name: "f"}}}), llm.ErrInvalid},
		{errorOf(llm.Collect(m.Chat(ctx, nil, nil))), llm.ErrInvalid},
		{errorOf(m.Logits(ctx, []llm.Token{1, 2}, 2)), llm.ErrInvalid},
		{errorOf(m.Score(ctx, []llm.Token{1, 2}, 0)), llm.ErrInvalid},
		{errorOf(m.Detokenize([]llm.Token{vocabulary})), llm.ErrInvalid},
		{embed(strings.Repeat("x", 32), llm.EmbedOptions{}), llm.ErrTooLong},
		{embed(strings.Repeat("x", 32), llm.EmbedOptions{Truncate: true}), nil},
		{embed("x", llm.EmbedOptions{Pooling: 9}), llm.ErrInvalid},
		{rerank, llm.ErrInvalid},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("case %d: got %v, want %v", i, c.got, c.want)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestAStreamEndsWithTheErrorOfWhatInterruptsIt(t *testing.T) {
	for _, want := range []error{context.Canceled, llm.ErrClosed} {
		m := small(t, nil)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var errs []error
		for _, err := range m.Generate(ctx, "hi", &llm.GenerateOptions{IgnoreEnd: true}) {
			if errs = append(errs, err); want == llm.ErrClosed {
				m.Close()
			} else {
				cancel()
			}
		}
		if !slices.Equal(errs, []error{nil, want}) {
			t.Errorf("the stream gave %v, want a piece and then %v", errs, want)
		}
		if err := errorOf(llm.Collect(m.Generate(ctx, "hi", nil))); err != want {
			t.Errorf("a later call got %v, want %v", err, want)
		}
	}
}

func TestADecodeStepAllocatesNothing(t *testing.T) {
	m := stories(t, nil)
	prompt := m.Tokenize(opening, nil) // not counted: the race detector empties the tokenizer's pool at random
	for _, o := range []llm.GenerateOptions{{}, {Temperature: 0.8, TopP: 0.9}, {RepeatPenalty: 1.1, Stop: []string{"zzz"}}} {
		o.IgnoreEnd, o.Seed = true, 1
		allocations := func(tokens int) float64 {
			o.MaxTokens = tokens
			return testing.AllocsPerRun(5, func() {
				for _, err := range m.GenerateTokens(t.Context(), prompt, &o) {
					if err != nil {
						t.Fatal(err)
					}
				}
			})
		}
		// A call has its own, of which a few depend on timing and on the text.
		if short, long := allocations(10), allocations(410); long > short+3 {
			t.Errorf("%+v: %v allocations for 10 tokens, and %v for 410", o, short, long)
		}
	}
}

func TestExtractFillsAStruct(t *testing.T) {
	type verdict struct {
		Safe  bool    `json:"safe"`
		Level uint8   `json:"level"`
		Marks [2]bool `json:"marks"`
	}
	m, messages := small(t, nil), []llm.Message{{Role: llm.RoleUser, Content: "Judge."}}
	seen := map[verdict]bool{}
	for seed := range uint64(20) {
		seen[must(llm.Extract[verdict](t.Context(), m, messages, &llm.GenerateOptions{Temperature: 1, Seed: seed + 1}))(t)] = true
	}
	if len(seen) < 5 {
		t.Errorf("20 samples gave only %v", seen)
	}
	if _, err := llm.Extract[verdict](t.Context(), m, messages, &llm.GenerateOptions{MaxTokens: 4}); !strings.Contains(fmt.Sprint(err), `"length"`) {
		t.Errorf("a reply that was cut short gave %v", err)
	}
	if _, err := llm.Extract[chan int](t.Context(), m, messages, nil); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("a channel gave %v", err)
	}
}

func TestAToolCallIsParsed(t *testing.T) {
	tool := llm.Tool{Name: "lamp", Parameters: must(llm.SchemaFor[struct{ On bool }]())(t)}
	reply := must(llm.Collect(small(t, &llm.Options{Context: 2048}).Chat(t.Context(), []llm.Message{{Role: llm.RoleUser, Content: "Light!"}},
		&llm.GenerateOptions{Tools: []llm.Tool{tool}, ForceTool: "lamp", LogitBias: map[llm.Token]float32{eos: 100}})))(t)
	if calls := reply.ToolCalls; reply.Finish != llm.FinishToolCalls || len(calls) != 1 || calls[0].Name != "lamp" || !strings.Contains(string(calls[0].Arguments), `"On"`) {
		t.Errorf("%+v", reply)
	}
}
