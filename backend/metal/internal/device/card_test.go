//go:build linux && amd64

package device_test

import (
	"cmp"
	"context"
	"flag"
	"math"
	"math/rand/v2"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/metal/internal/device"
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/backend/metal/internal/standin"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/quant"
)

var (
	onCard = flag.Bool("card", false, "run the kernels on an NVIDIA card, compiled by $NVCC")
	model  = flag.String("model", "llama-8b:q4_k_m", "the synthetic model to run on the card")
	depth  = flag.Int("depth", 8192, "the tokens of its context")
)

func openCard(t *testing.T) (backend.Device, *standin.Card) {
	if !*onCard {
		t.Skip("it needs -card and an NVIDIA GPU")
	}
	card := standin.OnCard(t)
	d := must(device.Open(true))
	t.Cleanup(func() { d.Close() })
	return card.Keep(d), card
}

func TestEmulatedCard(t *testing.T) {
	card := standin.OnEmulatedCard(t)
	d := card.Keep(must(device.Open(true)))
	defer d.Close()
	options := &backendtest.Options{Match: regexp.MustCompile(`^Startup/(attention|norm)`).MatchString}
	whole := backendtest.TestDevice(t.Context(), d, options)
	share := must(card.Confine(driver.Share{Of: 3}))
	if err := cmp.Or(whole, backendtest.TestDevice(t.Context(), d, options)); err != nil || share != 16 || card.Busy() == 0 {
		t.Errorf("got %v on %d multiprocessors, after %v", err, share, card.Busy())
	}
}

// TestCardCompiles fills the cache in parallel, since a device compiles one library at a time.
func TestCardCompiles(t *testing.T) {
	_, card := openCard(t)
	libraries := []kernels.Library{{}}
	for _, weights := range quant.Types() {
		libraries = append(libraries, kernels.ForWeights(weights))
	}
	var compilers sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	for _, l := range libraries {
		slots <- struct{}{}
		compilers.Go(func() {
			if _, err := standin.Cubin(l.Source(true), card.Arch); err != nil {
				t.Errorf("%+v: %v", l, err)
			}
			<-slots
		})
	}
	compilers.Wait()
}

func TestCardConformance(t *testing.T) {
	d, card := openCard(t)
	ran := 0
	options := &backendtest.Options{Quick: !*large, Match: regexp.MustCompile(*cases).MatchString, Report: func(r backendtest.Result) {
		if ran++; r.Err != nil {
			t.Errorf("%s: %v", r.Name, r.Err)
		}
	}}
	// Stopping short of -test.timeout shows how far a run under a sanitizer came.
	ctx := t.Context()
	if deadline, ok := t.Deadline(); ok {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Second))
		defer cancel()
	}
	if err := backendtest.TestDevice(ctx, d, options); err != nil && !t.Failed() {
		t.Error(err)
	}
	t.Logf("%d cases on %s", ran, card.Name)
}

func loadModel(t *testing.T, d backend.Device, options llm.Options) *llm.Model {
	options.Devices = []backend.Device{d}
	m := must(llm.Load(t.Context(), must(gguf.OpenFS(synthetic.FS(), *model)), &options))
	t.Cleanup(func() { m.Close() })
	return m
}

// The last token of a whole number of batches and one more is decoded alone.
func TestCardLogits(t *testing.T) {
	// The CPU rounds its activations to 8 bits, which moves a Q4_K_M model's logits by about 0.07.
	const bound, batch = 0.1, 256
	d, _ := openCard(t)
	host := must(cpu.Open(nil))
	t.Cleanup(func() { host.Close() })
	var logits [2][][]float32
	var models sync.WaitGroup
	for i, d := range []backend.Device{d, host} {
		models.Go(func() {
			m := loadModel(t, d, llm.Options{Context: *depth + batch, Parallel: 1, Batch: batch})
			random, tokens := rand.New(rand.NewPCG(1, 2)), make([]llm.Token, *depth+1)
			for i := range tokens {
				tokens[i] = llm.Token(random.IntN(m.Info().Vocabulary))
			}
			logits[i] = must(m.Logits(t.Context(), tokens, *depth-1))
		})
	}
	models.Wait()
	for i, name := range []string{"prefill", "decode"} {
		var difference, size float64
		for j, want := range logits[1][i] {
			difference, size = difference+math.Pow(float64(logits[0][i][j]-want), 2), size+math.Pow(float64(want), 2)
		}
		off := math.Sqrt(difference / size)
		if t.Logf("%s, %s at %d: the logits are %.4f from the CPU's", *model, name, *depth, off); !(off <= bound) {
			t.Fail()
		}
	}
}

// A third of an H100 has about as many cores as the GPU of a Max chip. A kernel with too
// few threadgroups starves both.
func TestCardKeepsItsRateAtDepth(t *testing.T) {
	const least, repeats = 0.7, 3
	d, card := openCard(t)
	work := bench.Work{Decode: 16, Depth: *depth}
	m := loadModel(t, d, work.Options())
	began := time.Now()
	deep := must(bench.NewTimer(t.Context(), m, work))
	t.Logf("the whole card read the context in %v", time.Since(began))
	work.Depth = 0
	shallow := must(bench.NewTimer(t.Context(), m, work))
	t.Logf("%s, %d multiprocessors", card.Name, must(card.Confine(driver.Share{Of: 3})))

	// The mock's encoding and copies take as long at any depth, so they would flatter the ratio.
	measure := func(timer *bench.Timer) (rate float64, kernels time.Duration) {
		before := card.Busy()
		rate = must(bench.Repeat(t.Context(), repeats, timer.Decode))
		return rate, (card.Busy() - before) / time.Duration((1+repeats)*(1+work.Decode))
	}
	firstRate, first := measure(shallow)
	laterRate, later := measure(deep)
	kept := first.Seconds() / later.Seconds()
	t.Logf("%s: %.1f and %.1f tokens a second; a step's kernels take %v and %v, which keeps %.3f", *model, firstRate, laterRate, first, later, kept)
	for _, k := range must(deep.ProfileDecode(t.Context())) {
		t.Logf("%s: %d calls, %v", k.Name, k.Calls, k.Duration)
	}
	if !(kept >= least) {
		t.Errorf("less than %v of the rate is left after %d tokens", least, *depth)
	}
}
