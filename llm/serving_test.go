package llm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

func openCPU(t testing.TB, options *cpu.Options) []backend.Device {
	device := must(cpu.Open(options))(t)
	t.Cleanup(func() { device.Close() })
	return []backend.Device{device}
}

// pause holds the model in its next step until resume is called.
func pause(m *llm.Model) (resume func()) {
	gate := make(chan struct{})
	m.Profile(func(int, []backend.Timing) { <-gate })
	return func() {
		m.Profile(nil)
		close(gate)
	}
}

func waitForRequests(m *llm.Model, n int) {
	for s := m.Stats(); s.Running+s.Waiting != n; s = m.Stats() {
		time.Sleep(time.Millisecond)
	}
}

// An outcome is all that a model says about a prompt: the logits along its end,
// and every log-probability along a sampled continuation.
type outcome struct {
	Logits   [][]float32
	LogProbs []llm.LogProb
}

func observe(t *testing.T, m *llm.Model, prompt []llm.Token) (o outcome, reused int) {
	reply, err := llm.Collect(m.GenerateTokens(t.Context(), prompt,
		&llm.GenerateOptions{MaxTokens: 40, IgnoreEnd: true, Temperature: 1, Seed: 1, TopLogProbs: vocabulary}))
	logits, logitsErr := m.Logits(t.Context(), prompt, len(prompt)-20)
	if err := errors.Join(err, logitsErr); err != nil {
		t.Error(err)
	}
	return outcome{logits, reply.LogProbs}, reply.Usage.Reused
}

func (o outcome) equal(other outcome) bool {
	return slices.EqualFunc(o.Logits, other.Logits, slices.Equal) && slices.EqualFunc(o.LogProbs, other.LogProbs, func(a, b llm.LogProb) bool {
		return a.Token == b.Token && slices.EqualFunc(a.Top, b.Top, func(a, b llm.LogProb) bool { return a.Token == b.Token && a.Value == b.Value })
	})
}

func TestResultsAreBitIdenticalHoweverTheyAreServed(t *testing.T) {
	for _, c := range []struct {
		family   string
		matrices tensor.Type
	}{{"llama", tensor.Q4_K}, {"llama", tensor.Q6_K}, {"qwen2", tensor.Q8_0}, {"qwen3", tensor.Q4_0}, {"llama", tensor.F16}, {"qwen3", tensor.F32}} {
		t.Run(fmt.Sprint(c.family, "-", c.matrices), func(t *testing.T) {
			file := newFixture(c.family).file(t, c.matrices)
			alone := load(t, file, &llm.Options{Devices: openCPU(t, &cpu.Options{Threads: 1})})
			var prompts [8][]llm.Token
			var want [8]outcome
			for i := range prompts {
				prompts[i] = randomTokens(uint64(i), 35+29*i)
				want[i], _ = observe(t, alone, prompts[i])
			}
			if got, reused := observe(t, alone, prompts[7]); reused != 224 || !got.equal(want[7]) {
				t.Errorf("with %d tokens reused, the result is the same: %v", reused, got.equal(want[7]))
			}

			for threads, options := range map[int]llm.Options{2: {}, 3: {Batch: 23}, 5: {Context: 320, Cache: 320}} {
				options.Devices = openCPU(t, &cpu.Options{Threads: threads})
				m := load(t, file, &options)
				resume := pause(m)
				var callers sync.WaitGroup
				for i := range prompts {
					callers.Go(func() {
						if got, _ := observe(t, m, prompts[i]); !got.equal(want[i]) {
							t.Errorf("prompt %d differs among others, on %d threads", i, threads)
						}
					})
					waitForRequests(m, i+1)
				}
				resume()
				callers.Wait()
				if s := m.Stats(); s.UsedPages != 0 || (s.Preemptions > 0) != (options.Cache > 0) || s.Steps >= s.GeneratedTokens {
					t.Errorf("on %d threads: %+v", threads, s)
				}
			}
		})
	}
}

// recorder is a device that keeps the buffers which it hands out.
type recorder struct {
	backend.Device
	buffers []backend.Buffer
}

func (r *recorder) Alloc(size int64, kind backend.MemoryKind) (backend.Buffer, error) {
	buffer, err := r.Device.Alloc(size, kind)
	r.buffers = append(r.buffers, buffer)
	return buffer, err
}

func TestWhatAFreedPageHeldHasNoEffect(t *testing.T) {
	file, prompt := newFixture("llama").file(t, tensor.Q8_0), randomTokens(1, 45)
	want, _ := observe(t, load(t, file, nil), prompt)
	device := &recorder{Device: openCPU(t, nil)[0]}
	m := load(t, file, &llm.Options{Devices: []backend.Device{device}, Context: 96, Cache: 96})
	observe(t, m, randomTokens(2, 50))
	var poisoned int64
	for _, buffer := range device.buffers {
		infinities := bytes.Repeat([]byte{0x00, 0x7c}, len(buffer.Bytes())/2)
		poisoned += int64(copy(buffer.Bytes(), infinities))
	}
	if got, _ := observe(t, m, prompt); poisoned < m.Plan().Memory[0].Cache || !got.equal(want) {
		t.Errorf("after %d bytes of Inf, the result is the same: %v", poisoned, got.equal(want))
	}
}

func TestAFullQueueIsBusyAndCancellingAWaiterTouchesNoOther(t *testing.T) {
	m, o := small(t, &llm.Options{Parallel: 1, Queue: 1}), &llm.GenerateOptions{MaxTokens: 30, IgnoreEnd: true}
	want := tokensOf(t, m.Generate(t.Context(), "a", o))
	resume := pause(m)
	a, b := make(chan []llm.Token), make(chan error)
	go func() { a <- tokensOf(t, m.Generate(t.Context(), "a", o)) }()
	waitForRequests(m, 1)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { b <- errorOf(llm.Collect(m.Generate(ctx, "b", o))) }()
	waitForRequests(m, 2)

	if _, _, err := m.Embed(t.Context(), []string{"c"}, nil); !errors.Is(err, llm.ErrBusy) {
		t.Errorf("a third call got %v", err)
	}
	cancel()
	if err := <-b; err != context.Canceled {
		t.Errorf("the cancelled call got %v", err)
	}
	resume()
	if diff := cmp.Diff(want, <-a); diff != "" {
		t.Error(diff)
	}
	if vectors, _, err := m.Embed(t.Context(), make([]string, 50), nil); err != nil || len(vectors) != 50 {
		t.Errorf("one call with more texts than the queue holds: %v", err)
	}
}

func TestTheQueueCountsCallsAndNotTheirTexts(t *testing.T) {
	m, texts := stories(t, &llm.Options{Parallel: 4, Queue: 3}), slices.Repeat([]string{opening}, 250)
	resume := pause(m)
	var callers sync.WaitGroup
	for i, n := range []int{250, 250, 250, 250, 250, 250, 1} {
		callers.Go(func() {
			if vectors, _, err := m.Embed(t.Context(), texts[:n], nil); err != nil || len(vectors) != n {
				t.Errorf("call %d got %d vectors: %v", i, len(vectors), err)
			}
		})
		waitForRequests(m, i+1)
	}
	resume()
	callers.Wait()
}

func TestAStalledReaderDelaysNoOtherAndLosesNothing(t *testing.T) {
	m := small(t, &llm.Options{Parallel: 1})
	for _, top := range []int{0, vocabulary} { // so many log-probabilities stall the stream too
		o := &llm.GenerateOptions{MaxTokens: 100, IgnoreEnd: true, TopLogProbs: top}
		var want, got []llm.Token
		for piece, err := range m.Generate(t.Context(), "a", o) {
			if got = append(got, must(piece, err)(t).Token); want == nil {
				want = tokensOf(t, m.Generate(t.Context(), "a", o))
			}
			if top > 0 && piece.LogProb.Top[0].Token != piece.Token {
				t.Fatalf("token %d has another's log-probabilities", len(got))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestModelsShareTheCPUsWorkersAndLeaveNone(t *testing.T) {
	file := newFixture("llama").file(t, tensor.Q8_0)
	settled := func(want int) int {
		for start := time.Now(); runtime.NumGoroutine() > want && time.Since(start) < 5*time.Second; {
			time.Sleep(time.Millisecond)
		}
		return runtime.NumGoroutine()
	}
	before := runtime.NumGoroutine()
	var models []*llm.Model
	for range 3 {
		models = append(models, load(t, file, nil))
	}
	// Each model has an engine, which is itself a worker while its step runs.
	if limit := before + 3 + runtime.GOMAXPROCS(0) - 1; settled(limit) > limit {
		t.Errorf("three models took %d goroutines on %d processors", runtime.NumGoroutine()-before, runtime.GOMAXPROCS(0))
	}
	for _, m := range models {
		tokensOf(t, m.Generate(t.Context(), "a", &llm.GenerateOptions{MaxTokens: 2}))
		if err := errors.Join(m.Close(), m.Close()); err != nil {
			t.Error(err)
		}
	}
	if after := settled(before); after > before {
		t.Errorf("%d goroutines are left", after-before)
	}
}

// The engine may be filling in a vector as its call gives up, which the race detector would see.
func TestConcurrentCancellationOfEmbeddings(t *testing.T) {
	m, texts := small(t, nil), slices.Repeat([]string{"abcdefgh"}, 500)
	for range 5 {
		ctx, cancel := context.WithCancel(t.Context())
		go func(idle llm.Stats) {
			for m.Stats().Steps < idle.Steps+2 && ctx.Err() == nil {
				runtime.Gosched()
			}
			cancel()
		}(m.Stats())
		vectors, _, err := m.Embed(ctx, texts, nil)
		if cancel(); err != nil && !errors.Is(err, context.Canceled) || (err == nil) != (len(vectors) == len(texts)) {
			t.Fatalf("got %d vectors and the error %v", len(vectors), err)
		}
	}
}
