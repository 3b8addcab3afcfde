package families_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/network"
	"github.com/heddle/heddle/llm/internal/place"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/llmtest"
)

// A rig is an engine to which rows cost nothing, so that it verifies every draft.
type rig struct {
	*engine.Engine
	t          *testing.T
	vocabulary int
}

func newRig(t *testing.T, m *model.Model, drafter func(*place.Placement) draft.Drafter) rig {
	p := must(place.Fit(m, place.Options{Devices: cpus(t, 1), Context: 192, Parallel: 3, Cache: 2048, Batch: 48, Logger: slog.New(slog.DiscardHandler)}))
	for _, n := range []*network.Network{p.Network, p.Drafter.Network} {
		if n != nil {
			must(0, n.Load(t.Context()))
			t.Cleanup(func() { n.Close() })
		}
	}
	e := engine.New(p.Network, p.Config, draft.New(m.Vocabulary, draft.Costs{}, drafter(p)))
	t.Cleanup(e.Close)
	return rig{e, t, m.Vocabulary}
}

func (r rig) run(scope byte, request engine.Request) (tokens []int32, s *engine.Sequence) {
	ctx, end := context.WithCancel(r.t.Context())
	defer end()
	call := must(r.Admit(ctx, step.Digest{scope}, engine.Size{}))
	for s = call.Submit(request); ; {
		if token, ok, _ := s.Next(); ok {
			tokens = append(tokens, token)
		} else if must(s.Finished()) {
			return tokens, s
		} else {
			call.Wait()
		}
	}
}

// A reply is a request, with a first token that tells it from the others.
type reply struct {
	prompt []int32
	tokens int
	params sample.Params
}

// An outcome is a reply's text, and the logits that the pages which it left in the cache give.
type outcome struct {
	text              []int32
	logits            []float32
	reused            int
	drafted, accepted int
}

func (r rig) generate(scope byte, re reply, drafts bool) (o outcome) {
	sampler := must(sample.NewGroup(re.params, r.vocabulary, r.Wake)).New(r.t.Context(), re.prompt, 1, nil)
	request := engine.Request{Prompt: step.Text(re.prompt), Sampler: sampler, MaxTokens: re.tokens}
	if drafts {
		request.Drafts = draft.NewStream(re.prompt, draft.Options{Scope: step.Digest{scope}})
	}
	tokens, s := r.run(scope, request)
	o.text = slices.Concat(re.prompt, tokens)
	o.drafted, o.accepted = s.Drafted()
	keep := func(_ int, row []float32) { o.logits = slices.Clone(row) }
	_, s = r.run(scope, engine.Request{Prompt: step.Text(o.text), From: len(o.text) - 1, To: len(o.text), Row: keep})
	o.reused = s.Reused()
	return o
}

// compare generates the replies together with drafts, and holds each to its plain outcome.
func (r rig) compare(scope byte, replies []reply, plain []outcome) (drafted, accepted int) {
	outcomes := make([]outcome, len(replies))
	var all sync.WaitGroup
	for i, re := range replies {
		all.Go(func() { outcomes[i] = r.generate(scope, re, true) })
	}
	all.Wait()
	for i, got := range outcomes {
		if want := plain[i]; !slices.Equal(got.text, want.text) || !slices.Equal(got.logits, want.logits) || got.reused != want.reused {
			r.t.Errorf("reply %d has the same text: %v, and the same logits: %v, from %d cached tokens and not %d",
				i, slices.Equal(got.text, want.text), slices.Equal(got.logits, want.logits), got.reused, want.reused)
		}
		drafted, accepted = drafted+got.drafted, accepted+got.accepted
	}
	return drafted, accepted
}

// randomReplies end beyond the tiny models' window, and the first crosses LongRoPE's length.
func randomReplies(random *rand.Rand, params ...sample.Params) (replies []reply) {
	for i, p := range params {
		prompt := []int32{int32(i)}
		for range 10 + random.IntN(30+30*i) {
			prompt = append(prompt, random.Int32N(modeltest.Vocabulary))
		}
		replies = append(replies, reply{prompt, 60 + random.IntN(20), p})
	}
	return replies
}

// A script drafts texts that it knows, and spoils a share of its drafts.
type script struct {
	texts  []outcome
	wrong  float64
	random *rand.Rand
}

func (s *script) Draft(_ context.Context, streams []*draft.Stream, _ *draft.Budget) {
	for _, stream := range streams {
		if len(s.texts) == 0 {
			continue
		}
		rest := s.texts[stream.Text()[0]].text[len(stream.Text()):]
		for _, token := range rest[:min(len(rest), 1+s.random.IntN(9))] {
			if s.random.Float64() < s.wrong {
				token = (token + 1) % modeltest.Vocabulary
			}
			stream.Add(token)
		}
	}
}

var hot = sampling.Settings{graph.SampleTemperature: 1}

func TestDraftsChangeNeitherTheTextNorTheCache(t *testing.T) {
	for i, name := range modeltest.Decoders() {
		t.Run(name, func(t *testing.T) {
			m, random := must(families.Open(must(modeltest.Open(name, "q8_0")))), rand.New(rand.NewPCG(uint64(i), 1))
			replies := randomReplies(random, sample.Params{Settings: hot}, sample.Params{RepeatPenalty: 1.3, RepeatLastN: 8},
				sample.Params{Settings: hot, PresencePenalty: 1, FrequencyPenalty: 0.5})
			for _, m.QuantizedCache = range []bool{false, true} {
				if m.QuantizedCache && m.Architecture == "deepseek2" { // which is refused
					continue
				}
				s := &script{random: rand.New(rand.NewPCG(uint64(i), 2))}
				r := newRig(t, m, func(*place.Placement) draft.Drafter { return s })
				var plain []outcome
				for _, re := range replies {
					plain = append(plain, r.generate(0, re, false))
				}
				for k, wrong := range []float64{0, 0.25, 1} {
					s.texts, s.wrong = plain, wrong
					drafted, accepted := r.compare(byte(1+k), replies, plain)
					if drafted < 100 || (accepted == 0) != (wrong == 1) || (accepted == drafted) != (wrong == 0) {
						t.Errorf("with %v of them wrong, %d of %d drafts stood", wrong, accepted, drafted)
					}
				}
			}
		})
	}
}

// A model that drafts for itself is always right, unless its own cache goes astray. Its
// drafts are rejected only where the reply has a penalty.
func TestADraftModelKeepsItsOwnCacheInStep(t *testing.T) {
	for i, name := range []string{"llama", "gemma3", "qwen35"} { // with windows, and with recurrent layers
		t.Run(name, func(t *testing.T) {
			f := must(modeltest.Open(name, "q8_0"))
			m := must(families.Open(f))
			m.Drafter = must(families.Open(f))
			var spy *spy
			r := newRig(t, m, func(p *place.Placement) draft.Drafter {
				spy = newSpy(p.Drafter.Network)
				return draft.NewModel(spy, p.Drafter.Sizes)
			})
			replies := randomReplies(rand.New(rand.NewPCG(uint64(i), 1)), sample.Params{}, sample.Params{}, sample.Params{PresencePenalty: 1})
			var plain []outcome
			for _, re := range replies {
				plain = append(plain, r.generate(0, re, false))
			}
			if drafted, accepted := r.compare(1, replies[:2], plain); drafted < 100 || accepted != drafted {
				t.Errorf("%d of %d drafts stood", accepted, drafted)
			}
			spy.logits = map[int][]float32{}
			if drafted, accepted := r.compare(2, replies[2:], plain[2:]); accepted == 0 || accepted == drafted {
				t.Errorf("with a penalty, %d of %d drafts stood", accepted, drafted)
			}
			// Whatever was rejected before it, the draft of the last token but one follows the true text.
			text := plain[2].text
			last := len(text) - 3
			r.run(3, engine.Request{Prompt: step.Text(text), From: last, To: last + 1, Row: func(_ int, want []float32) {
				if !slices.Equal(spy.logits[last], want) {
					t.Error("after rejections, the draft model's logits are not those of the text")
				}
			}})
		})
	}
}

// A spy keeps the latest logits that a drafting network gave at each position.
type spy struct {
	*network.Network
	batch  *step.Batch
	logits map[int][]float32
}

func newSpy(n *network.Network) *spy { return &spy{Network: n, logits: map[int][]float32{}} }

func (s *spy) Start(ctx context.Context, b *step.Batch) error {
	s.batch = b
	return s.Network.Start(ctx, b)
}

func (s *spy) Pick(ctx context.Context, picks []step.Pick) error {
	err := s.Network.Pick(ctx, picks)
	for row, token := range s.batch.Kept {
		s.logits[int(s.batch.Positions[token])] = slices.Clone(must(s.Logits(row)))
	}
	return err
}

// firstMTPLogits returns those of the two drafts after the prompt's likeliest token. The
// prompt takes several steps, and then again comes mostly from the cache.
func firstMTPLogits(t *testing.T, f *gguf.File, prompt []int32) (fresh, cached [][]float32) {
	m := must(families.Open(f))
	m.Drafter = must(m.OpenMTP(f))
	var first [][]float32
	r := newRig(t, m, func(p *place.Placement) draft.Drafter {
		spy := newSpy(p.Drafter.Network)
		return afterDrafts{draft.NewMTP(spy, p.Network, p.Drafter.Sizes), func(s *draft.Stream) {
			if last := len(prompt) - 1; first == nil && len(s.Text()) == len(prompt)+3 {
				first = [][]float32{spy.logits[last], spy.logits[last+1]}
			}
		}}
	})
	r.generate(0, reply{prompt: prompt, tokens: 4}, true)
	fresh, first = first, nil
	r.generate(0, reply{prompt: prompt, tokens: 4}, true)
	return fresh, first
}

type afterDrafts struct {
	draft.Drafter
	then func(*draft.Stream)
}

func (a afterDrafts) Draft(ctx context.Context, streams []*draft.Stream, b *draft.Budget) {
	a.Drafter.Draft(ctx, streams, b)
	for _, s := range streams {
		a.then(s)
	}
}

// checkMTP compares the block's logits with those of transformers' MtpModel.
func (t *trial) checkMTP(f *gguf.File, data []byte) {
	want := slices.Collect(slices.Chunk(view.As[float32](data), len(data)/4/2))
	fresh, cached := firstMTPLogits(t.T, f, t.IDs)
	worst := slices.Max(llmtest.Errors(fresh, want))
	t.Logf("the MTP block's logits are off by %.2f%% of a deviation", 100*worst)
	if !(worst <= logitTolerance) || !slices.EqualFunc(fresh, cached, slices.Equal) {
		t.Errorf("the MTP block disagrees; with a cached prefix it gives the same: %v", slices.EqualFunc(fresh, cached, slices.Equal))
	}
	for _, w := range f.Tensors {
		if !strings.Contains(w.Name, ".nextn.") || !strings.HasSuffix(w.Name, "norm.weight") {
			continue
		}
		if got, _ := firstMTPLogits(t.T, edited(f, fill(w.Name, 1)), t.IDs); slices.Max(llmtest.Errors(got, want)) <= logitTolerance {
			t.Errorf("%s without its weights went unnoticed", w.Name)
		}
	}
}
