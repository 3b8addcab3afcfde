package llmtest

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// CompareSpeech is [CompareSpeechFile] for a tiny Whisper in a mix of types.
func CompareSpeech(ctx context.Context, mixName string, options llm.Options) (float64, error) {
	file, err := modeltest.Open("whisper", mixName)
	if err != nil {
		return 0, err
	}
	return CompareSpeechFile(ctx, file, options)
}

// CompareSpeechFile has a Whisper transcribe a few recordings at once, with the given options.
// It runs the same weights as F32 on the CPU, and returns the largest difference in a
// log-probability: that of no speech, or the mean of a text. Rounding can tip a near tie
// between tokens, so one text in four may differ. If more do, the result is infinite.
func CompareSpeechFile(ctx context.Context, file *gguf.File, options llm.Options) (worst float64, err error) {
	wide, err := widened(file)
	if err != nil {
		return 0, err
	}
	got, errGot := listen(ctx, file, options)
	want, errWant := listen(ctx, wide, llm.Options{})
	if err := cmp.Or(errGot, errWant); err != nil {
		return 0, err
	}
	differ := 0
	for i, s := range got {
		if len(s.Tokens) == 0 || !slices.Equal(s.Tokens, want[i].Tokens) {
			differ++
		} else {
			worst = max(worst, math.Abs(float64(s.LogProb-want[i].LogProb)))
		}
		worst = max(worst, math.Abs(math.Log(float64(s.NoSpeech/want[i].NoSpeech))))
	}
	if 4*differ > len(got) || math.IsNaN(worst) {
		return math.Inf(1), nil
	}
	return worst, nil
}

// listen returns the first segment of each of a few sweeps, of which every other has a prompt.
func listen(ctx context.Context, file *gguf.File, options llm.Options) ([]llm.Segment, error) {
	const recordings, tokens = 4, 16
	options.Context = tokens
	m, err := llm.Load(ctx, file, &options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	var calls sync.WaitGroup
	first, errs := make([]llm.Segment, recordings), make([]error, recordings)
	for i := range recordings {
		samples := make([]float32, llm.SampleRate)
		for j := range samples {
			t := float64(j) / llm.SampleRate
			samples[j] = float32(math.Sin(2 * math.Pi * float64(i+1) * (100 + 700*t) * t))
		}
		calls.Go(func() {
			for first[i], errs[i] = range m.Transcribe(ctx, samples, &llm.TranscribeOptions{Unguarded: true, Language: "en", Prompt: "1234"[:i%2*4]}) {
				break
			}
		})
	}
	calls.Wait()
	return first, cmp.Or(errs...)
}
