package network_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/network"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
)

var minusInf = float32(math.Inf(-1))

// A recorder keeps the latest logits at each position of each job, which a prompt's first token names.
type recorder struct {
	*network.Network
	batch  *step.Batch
	logits map[[2]int32][]float32
}

func (r *recorder) Start(ctx context.Context, b *step.Batch) error {
	r.batch = b
	return r.Network.Start(ctx, b)
}

func (r *recorder) Pick(ctx context.Context, picks []step.Pick) error {
	err := r.Network.Pick(ctx, picks)
	for row := 0; row < len(r.batch.Scored) && err == nil; row++ {
		i := r.batch.Kept[r.batch.Scored[row]]
		r.logits[[2]int32{r.batch.Prompts[r.batch.Sequences[i]][0].Tokens[0], r.batch.Positions[i]}] = slices.Clone(must(r.Logits(row)))
	}
	return err
}

// A whim is a constraint whose mask is a random function of the whole text, and is sometimes late.
type whim struct {
	text  []int32
	words int
}

func (w *whim) Accept(id int32) { w.text = append(w.text, id) }

func (w *whim) Allowed(ahead ...int32) ([]uint64, error) {
	set := maskAfter(slices.Concat(w.text, ahead), w.words)
	if set[0]%64 == 0 {
		time.Sleep(3 * time.Millisecond)
	}
	return set, nil
}

func maskAfter(text []int32, words int) []uint64 {
	seed := uint64(1)
	for _, id := range text {
		seed = seed*1000003 + uint64(id)
	}
	random, set := rand.New(rand.NewPCG(seed, 0)), make([]uint64, words)
	for i := range set {
		set[i] = random.Uint64()
	}
	return set
}

// A job is one generation with its settings and its results.
type job struct {
	sample.Params
	prompt    []int32
	seed      uint64
	maskWords int // 0 without a constraint

	output   []int32
	logProbs [][]step.LogProb // of the prompt after its first token, and then of the output
}

func drawJob(t *rapid.T, index, vocabulary int) *job {
	token := rapid.Int32Range(0, int32(vocabulary-1))
	among := func(name string, values ...float32) float32 { return rapid.SampledFrom(values).Draw(t, name) }
	j := &job{prompt: append([]int32{int32(index)}, rapid.SliceOfN(token, 0, 12).Draw(t, "prompt")...), seed: rapid.Uint64().Draw(t, "seed")}
	j.Settings = sampling.Settings{among("temperature", 0, 0.1, 0.7, 2), among("top-k", 0, 0, 3, 40), among("top-p", 0, 0.5, 0.9), among("min-p", 0, 0, 0.1)}
	j.RepeatPenalty, j.RepeatLastN = among("repeat", 0, 0, 0.2, 1.5), int(among("window", 0, 1, 4, -1))
	j.FrequencyPenalty, j.PresencePenalty = among("frequency", 0, 0, -0.7, 1), among("presence", 0, 0, -6, 1.5)
	j.Bias = rapid.MapOfN(token, rapid.SampledFrom([]float32{minusInf, 0, -1, 7}), 0, int(among("biases", 0, 5))).Draw(t, "bias")
	for id := range int32(among("bias on all", 0, 0, 0, 0, 0, float32(vocabulary))) { // fills a run's list of edits
		j.Bias[id] += float32(id%7) / 4
	}
	j.Ends, j.MinTokens = rapid.SliceOfN(token, 0, 2).Draw(t, "ends"), int(among("least", 0, 0, 5))
	for id, bias := range j.Bias {
		if bias > 6 && j.MinTokens > 0 { // an end that is likely
			j.Ends = append(j.Ends, id)
		}
	}
	j.maskWords = int(among("mask", 0, 0, 2, float32(vocabulary+63)/64))
	if top := int(among("alternatives", -1, -1, 0, 5, 20, 21, float32(vocabulary))); top >= 0 {
		j.LogProbs, j.TopLogProbs = true, top
	}
	return j
}

// adjusted is the plain statement of what the settings do to the logits after some of the output.
func (j *job) adjusted(logits []float32, output []int32) []float32 {
	text, adjusted := slices.Concat(j.prompt, output), slices.Clone(logits)
	if j.RepeatLastN > 0 { // the default is longer than any text here
		text = text[max(len(text)-j.RepeatLastN, 0):]
	}
	counts, mask := map[int32]float32{}, maskAfter(output, j.maskWords)
	for _, id := range output {
		counts[id]++
	}
	for _, id := range text {
		if x := logits[id]; j.RepeatPenalty != 0 && x > 0 {
			adjusted[id] = x / j.RepeatPenalty
		} else if j.RepeatPenalty != 0 {
			adjusted[id] = x * j.RepeatPenalty
		}
	}
	for id := range int32(len(logits)) {
		bias := j.Bias[id]
		if counts[id] > 0 {
			bias -= counts[id]*j.FrequencyPenalty + j.PresencePenalty
		}
		masked := j.maskWords > 0 && (int(id/64) >= len(mask) || mask[id/64]>>(id%64)&1 == 0)
		if adjusted[id] += bias; masked || len(output) < j.MinTokens && slices.Contains(j.Ends, id) {
			adjusted[id] = minusInf
		}
	}
	return adjusted
}

// check replays the job on the host, from the logits that the device had.
func (j *job) check(logitsAt func(position int) []float32, host *sampling.Sampler) error {
	const rounding = 2e-5 // of a sum of weights, by which a draw or top-p may seem to move
	random := rand.NewPCG(j.seed, 0)
	for i, got := range j.output {
		adjusted, draw := j.adjusted(logitsAt(len(j.prompt)-1+i), j.output[:i]), float32(random.Uint64()>>40)/(1<<24)
		pick := func(nudge, nudgeP float32) int32 {
			settings := j.Settings
			settings[op.SampleDraw], settings[op.SampleTopP] = max(draw+nudge, 0), settings[op.SampleTopP]*(1+nudgeP)
			return host.Sample(adjusted, settings)
		}
		if want := pick(0, 0); got != want && (got < pick(-rounding, 0) || got > pick(rounding, 0)) && got != pick(0, rounding) && got != pick(0, -rounding) {
			return fmt.Errorf("token %d is %d, want %d", i, got, want)
		}
	}
	for position, got := range j.logProbs {
		logits, chosen := logitsAt(position), slices.Concat(j.prompt, j.output)[position+1]
		ranked := count(0, len(logits))
		slices.SortStableFunc(ranked, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
		total := sampling.LogSumExp(logits)
		for k, id := range append([]int32{chosen}, ranked[:j.TopLogProbs]...) {
			if want := float64(logits[id]) - total; got[k].Token != id || math.Abs(float64(got[k].Value)-want) > 1e-5 {
				return fmt.Errorf("log-probability %d after position %d is %v, want %v of token %d", k, position, got[k], want, id)
			}
		}
	}
	return nil
}

// generate runs jobs together.
func generate(ctx context.Context, e *engine.Engine, jobs []*job, vocabulary int, drafts bool) (err error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	done := make(chan error)
	for _, j := range jobs {
		call, r := must(e.Admit(ctx, step.Digest{}, engine.Size{})), engine.Request{Prompt: step.Text(j.prompt), MaxTokens: 10}
		var constraint sample.Constraint
		if j.maskWords > 0 {
			constraint = &whim{words: j.maskWords}
		}
		sampler := must(sample.NewGroup(j.Params, vocabulary, e.Wake)).New(ctx, j.prompt, j.seed, constraint)
		if r.Sampler = sampler; drafts {
			r.Drafts = draft.NewStream(j.prompt, draft.Options{})
		}
		var output []int32
		var logProbs [][]step.LogProb
		for ; j.LogProbs && r.To < len(j.prompt)-1; r.To++ {
			logProbs = append(logProbs, make([]step.LogProb, 1+j.TopLogProbs))
		}
		prompt := logProbs
		r.LogProbs = func(position int) []step.LogProb { return prompt[position] }
		s := call.Submit(r)
		go func() {
			for {
				if token, ok, _ := s.Next(); ok {
					output = append(output, token)
					sampler.NextLogProbs(func(row []step.LogProb) { logProbs = append(logProbs, slices.Clone(row)) })
				} else if finished, err := s.Finished(); finished || err != nil {
					j.output, j.logProbs = output, logProbs
					done <- err
					return
				} else {
					call.Wait()
				}
			}
		}()
	}
	for range jobs {
		if failure := <-done; failure != nil {
			err = failure
		}
	}
	return err
}

// hindsight drafts what each job wrote the last time, with every fifth token wrong.
type hindsight struct{ texts [][]int32 }

func (h *hindsight) Draft(_ context.Context, streams []*draft.Stream, _ *draft.Budget) {
	for _, s := range streams {
		text := h.texts[s.Text()[0]]
		for i := len(s.Text()); i < len(text); i++ {
			s.Add([]int32{0, text[i]}[min(i%5, 1)])
		}
	}
}

func TestTheDevicePicksAsTheHostWould(t *testing.T) {
	a, b := must(cpu.Open(&cpu.Options{Threads: 1})), must(cpu.Open(&cpu.Options{Threads: 1}))
	defer a.Close()
	defer b.Close()
	whole := func(d backend.Device) network.Stage {
		return network.Stage{Devices: []backend.Device{d}, Shares: []float64{1}, Layers: 1}
	}
	t.Run("cpu", func(t *testing.T) { testPicks(t, 1100, network.Layout{whole(a)}) })
	t.Run("pipeline", func(t *testing.T) { testPicks(t, 331, network.Layout{whole(a), whole(b)}) })
	t.Run("tensor split", func(t *testing.T) {
		testPicks(t, 331, network.Layout{{Devices: []backend.Device{a, b}, Shares: []float64{1, 1}, Layers: 1}})
	})
	t.Run("gpu", func(t *testing.T) {
		d := must(auto.Open("", nil))
		defer d.Close()
		if d.Info().Host {
			t.Skip("there is no GPU")
		}
		testPicks(t, 4200, network.Layout{whole(d)})
	})
}

func testPicks(t *testing.T, vocabulary int, l network.Layout) {
	sizes := modeltest.Sizes{Layers: len(l), Width: 64, FeedForward: 64, Heads: 2, KVHeads: 2, HeadSize: 64, Vocabulary: vocabulary}
	m := must(families.Open(must(modeltest.OpenSized("mistral", "f32", sizes))))
	c := engine.Config{Context: 32, Batch: 64, Chunk: 24, Parallel: 6, Scored: 25, Verified: 24, Pages: 12, Window: m.Window}
	n := must(network.New(m, c, l))
	must(0, n.Load(t.Context()))
	defer n.Close()

	host, accepted := sampling.New(vocabulary), int64(0)
	rapid.Check(t, func(t *rapid.T) {
		jobs := make([]*job, rapid.IntRange(1, c.Parallel).Draw(t, "jobs"))
		for i := range jobs {
			jobs[i] = drawJob(t, i, vocabulary)
		}
		past := new(hindsight)
		for _, drafts := range []bool{false, true} {
			r := &recorder{Network: n, logits: map[[2]int32][]float32{}}
			e := engine.New(r, c, draft.New(vocabulary, draft.Costs{}, past))
			err := generate(t.Context(), e, jobs, vocabulary, drafts)
			if e.Close(); err != nil {
				t.Fatal(err)
			}
			for i, j := range jobs {
				if err := j.check(func(position int) []float32 { return r.logits[[2]int32{int32(i), int32(position)}] }, host); err != nil {
					t.Fatalf("job %d, drafts %v: %v", i, drafts, err)
				}
				past.texts = append(past.texts, slices.Concat(j.prompt, j.output))
			}
			accepted += e.Stats().AcceptedTokens
		}
	})
	if accepted == 0 {
		t.Error("no draft was accepted")
	}
}
