package bench_test

import (
	"fmt"
	"math"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

// BenchmarkTranscribe gives each stream two minutes of audio. With random weights no text
// ends, so the context holds each window to 100 tokens, as many as brisk speech has.
func BenchmarkTranscribe(b *testing.B) {
	const seconds, prompt, tokens = 120, 4, 100
	samples := make([]float32, seconds*llm.SampleRate)
	for i := range samples {
		samples[i] = float32(math.Sin(1e-6 * float64(i) * float64(i)))
	}
	for _, name := range []string{"whisper-base", "whisper-large-v3-turbo"} {
		for _, streams := range []int{1, 32} {
			b.Run(fmt.Sprintf("%s/streams=%d", name, streams), func(b *testing.B) {
				options := &llm.Options{Devices: []backend.Device{openDevice(b)}, Context: prompt + tokens, Parallel: streams}
				m, err := llm.OpenFS(b.Context(), synthetic.FS(), name+":q8_0", options)
				check(b, err)
				closeLater(b, m)
				run := func() {
					var calls sync.WaitGroup
					for range streams {
						calls.Go(func() {
							for s, err := range m.Transcribe(b.Context(), samples, &llm.TranscribeOptions{NoTimestamps: true, Unguarded: true}) {
								if err != nil || len(s.Tokens) != tokens {
									b.Errorf("a window has %d tokens: %v", len(s.Tokens), err)
								}
							}
						})
					}
					calls.Wait()
				}
				run()
				for b.Loop() {
					run()
				}
				b.ReportMetric(float64(b.N*streams*seconds)/b.Elapsed().Seconds(), "audio-s/s")
			})
		}
	}
}
