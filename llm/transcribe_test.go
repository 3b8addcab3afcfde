package llm_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

func hum(seconds float64) []float32 {
	samples, _ := audio.Decode(context.Background(), bytes.NewReader(testenv.Hum(seconds)), nil)
	return samples
}

func transcribe(ctx context.Context, m *llm.Model, samples []float32, options *llm.TranscribeOptions) (all []llm.Segment, _ error) {
	for s, err := range m.Transcribe(ctx, samples, options) {
		if err != nil {
			return all, err
		}
		all = append(all, s)
	}
	return all, nil
}

func joined(segments []llm.Segment) (text string) {
	for _, s := range segments {
		text += s.Text
	}
	return text
}

func tinyWhisper(t *testing.T, mix string, options llm.Options) *llm.Model {
	options.Context = 72 // three pages
	return load(t, must(modeltest.Open("whisper", mix))(t), &options)
}

// The calls outnumber the slots, and their prompts are equal, so neither a slot nor a cached page may pass between them.
func TestConcurrentTranscriptionsShareStepsAndChangeNoBit(t *testing.T) {
	alone, shared := tinyWhisper(t, "q8_0", llm.Options{Parallel: 1}), tinyWhisper(t, "q8_0", llm.Options{Parallel: 3, Cache: 128, Batch: 16})
	options := &llm.TranscribeOptions{Language: "en", Prompt: strings.Repeat("1", 50), Temperature: 0.8}
	var calls sync.WaitGroup
	want := make([][]llm.Segment, 5)
	for i := range want {
		want[i] = must(transcribe(t.Context(), alone, hum(6)[i*16000:][:20000], options))(t)
	}
	for i := range want {
		calls.Go(func() {
			if got, err := transcribe(t.Context(), shared, hum(6)[i*16000:][:20000], options); err != nil || !reflect.DeepEqual(got, want[i]) {
				t.Errorf("call %d: got %v, want %v: %v", i, got, want[i], err)
			}
		})
	}
	calls.Wait()
	if reflect.DeepEqual(want[0], want[1]) || shared.Stats().Steps >= alone.Stats().Steps {
		t.Errorf("the calls took %d steps together and %d alone, and gave %v", shared.Stats().Steps, alone.Stats().Steps, want)
	}
}

func TestWhisperOnSeveralDevices(t *testing.T) {
	run := func(options llm.Options) []llm.Segment {
		return must(transcribe(t.Context(), tinyWhisper(t, "f32", options), hum(0.9), &llm.TranscribeOptions{Unguarded: true}))(t)
	}
	want := run(llm.Options{})
	for _, split := range []llm.Split{{}, {Tensor: true}} {
		got := run(llm.Options{Devices: openCPUs(t, 2), Split: split})
		if joined(got) != joined(want) || math.Abs(float64(got[0].LogProb-want[0].LogProb)) > 1e-3 {
			t.Errorf("with %+v, got %v, want %v", split, got, want)
		}
	}
}

func TestTranscribeStreamsAndStops(t *testing.T) {
	m, options := tinyWhisper(t, "q8_0", llm.Options{Parallel: 1}), &llm.TranscribeOptions{Unguarded: true, NoTimestamps: true}
	windows := 0
	m.Profile(func(tokens int, _ []backend.Timing) {
		if tokens == 50 {
			windows++
		}
	})
	for range m.Transcribe(t.Context(), hum(5), options) {
		if windows != 1 {
			t.Errorf("the first segment comes after %d windows", windows)
		}
		// A reader that waits holds no slot.
		must(transcribe(t.Context(), m, hum(1), options))(t)
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	m.Profile(func(int, []backend.Timing) { cancel() })
	if _, err := transcribe(ctx, m, hum(5), options); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	var last error
	for _, last = range m.Transcribe(t.Context(), hum(5), options) {
		m.Close()
	}
	if !errors.Is(last, llm.ErrClosed) {
		t.Errorf("got %v", last)
	}
}

// With random weights every text is improbable, and the greedy one repeats itself.
func TestALoopIsDecodedAgain(t *testing.T) {
	m := load(t, must(modeltest.Open("whisper", "q8_0"))(t), &llm.Options{Context: 448})
	greedy := must(transcribe(t.Context(), m, hum(1), &llm.TranscribeOptions{NoTimestamps: true, Unguarded: true}))(t)
	guarded := must(transcribe(t.Context(), m, hum(1), &llm.TranscribeOptions{NoTimestamps: true}))(t)
	if greedy[0].Compression < 2.4 || guarded[0].Compression > 2.4 || guarded[0].Temperature == 0 {
		t.Errorf("got %+v, and without guards %+v", guarded, greedy)
	}
}

func TestTranscribeRefusesWhatItCannotHonour(t *testing.T) {
	m := tinyWhisper(t, "q8_0", llm.Options{})
	for want, c := range map[string]struct {
		samples []float32
		llm.TranscribeOptions
	}{
		"sample 1 is NaN": {samples: []float32{0, float32(math.NaN())}}, "sample 0 is 32767": {samples: []float32{32767}},
		`no language "fr", only en de`: {TranscribeOptions: llm.TranscribeOptions{Language: "fr"}},
		"from 0 to 1":                  {TranscribeOptions: llm.TranscribeOptions{Temperature: 2}},
	} {
		if _, err := transcribe(t.Context(), m, c.samples, &c.TranscribeOptions); !errors.Is(err, llm.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, samples := range [][]float32{nil, {1}, make([]float32, 50000)} {
		if got, err := transcribe(t.Context(), m, samples, nil); err != nil || got != nil {
			t.Errorf("%d samples give %v, %v", len(samples), got, err)
		}
	}
	// As text, a control token's spelling is several tokens.
	before := m.Stats().PromptTokens
	must(transcribe(t.Context(), m, hum(1), &llm.TranscribeOptions{Prompt: "<|0.00|>", Unguarded: true, NoTimestamps: true}))(t)
	if n := m.Stats().PromptTokens - before; n != 1+1+9+4 {
		t.Errorf("the prompts have %d tokens", n)
	}
	if _, err := llm.Collect(m.Generate(t.Context(), "a", nil)); !errors.Is(err, llm.ErrInvalid) || !m.Info().Transcribes {
		t.Errorf("Generate gives %v", err)
	}
	english := must(modeltest.Open("whisper", "q8_0"))(t)
	english.Metadata.Set("whisper.multilingual", false)
	m = load(t, english, &llm.Options{Context: 32})
	got := must(transcribe(t.Context(), m, hum(1), &llm.TranscribeOptions{Language: "en-GB", Unguarded: true}))(t)
	if _, err := transcribe(t.Context(), m, hum(1), &llm.TranscribeOptions{Language: "de"}); !errors.Is(err, llm.ErrInvalid) ||
		m.Stats().PromptTokens%2 != 0 || !slices.ContainsFunc(got, func(s llm.Segment) bool { return s.Language == "en" }) {
		t.Errorf("an English model gives %v, and for German %v", got, err)
	}
}
