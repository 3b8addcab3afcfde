package bench_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

var (
	target      = flag.String("target", "", "the GGUF `file` of a published chat model, for BenchmarkSpeculation")
	draftModel  = flag.String("draft", "", "the GGUF `file` of its draft model")
	replyTokens = flag.Int("tokens", 192, "the most `tokens` in a reply of BenchmarkSpeculation")
)

// A decoding is a reply, and its time from the first token to the last.
type decoding struct {
	tokens  []llm.Token
	usage   llm.Usage
	seconds float64
}

func decode(b *testing.B, m *llm.Model, prompt string, o llm.GenerateOptions) (d decoding) {
	var first time.Time
	for piece, err := range m.Chat(b.Context(), []llm.Message{{Role: llm.RoleUser, Content: prompt}}, &o) {
		if check(b, err); d.tokens == nil {
			first = time.Now()
		}
		d.tokens, d.usage, d.seconds = append(d.tokens, piece.Token), piece.Usage, time.Since(first).Seconds()
	}
	return d
}

// BenchmarkSpeculation answers each prompt of testdata/speculation with and without drafts, in
// turns. It prints each kind of work's sums, and fails on the CPU if a text differs.
func BenchmarkSpeculation(b *testing.B) {
	if *target == "" {
		b.Skip("name a model with -target: random weights would flatter the figures")
	}
	device := openDevice(b)
	m := must(llm.Open(b.Context(), *target, &llm.Options{Devices: []backend.Device{device}, DraftModel: *draftModel, Context: 1024, Parallel: 1}))(b)
	closeLater(b, m)
	for _, work := range []struct {
		name        string
		temperature float32
	}{{"edit", 0}, {"prose", 0.8}, {"code", 0}} {
		b.Run(work.name, func(b *testing.B) {
			var tokens, steps, plainSeconds, seconds float64
			for i, prompt := range strings.Split(string(must(os.ReadFile("testdata/speculation/"+work.name+".txt"))(b)), "\n====\n") {
				b.Run(fmt.Sprint(i), func(b *testing.B) {
					var with, without decoding
					o := llm.GenerateOptions{MaxTokens: *replyTokens, Temperature: work.temperature, Seed: 1}
					for round := i; b.Loop(); round++ {
						for turn := range 2 {
							if o.NoSpeculation = (round+turn)%2 == 0; o.NoSpeculation {
								without = decode(b, m, strings.TrimSpace(prompt), o)
							} else {
								with = decode(b, m, strings.TrimSpace(prompt), o)
							}
						}
					}
					if device.Info().Host && !slices.Equal(with.tokens, without.tokens) {
						b.Error("drafts changed the text")
					}
					n := float64(len(with.tokens) - 1)
					plain := without.seconds * n / float64(len(without.tokens)-1)
					tokens, steps, plainSeconds, seconds = tokens+n, steps+n-float64(with.usage.Accepted), plainSeconds+plain, seconds+with.seconds
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(n, "tokens")
					b.ReportMetric(n/(n-float64(with.usage.Accepted)), "tokens/step")
					b.ReportMetric(n/plain, "plain-tokens/s")
					b.ReportMetric(plain/with.seconds, "speed-up")
				})
			}
			fmt.Printf("%s in all: %.2f tokens a step; %.1f tokens a second against %.1f, which is %.3f times\n",
				work.name, tokens/steps, tokens/seconds, tokens/plainSeconds, plainSeconds/seconds)
		})
	}
}

// BenchmarkNothingToMatch has streams draw at so high a temperature that their texts never
// repeat. It reports the median ratio of their rates with and without speculation.
func BenchmarkNothingToMatch(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		for _, streams := range []int{1, 32, 256} {
			b.Run(fmt.Sprint("streams=", streams), func(b *testing.B) {
				const tokens = 64
				work, device := bench.Work{Decode: tokens, Depth: *depth, Streams: streams}, openDevice(b)
				plain := loadModel(b, file, device, work.Options())
				work.Speculate = true
				drafting := loadModel(b, file, device, work.Options())
				rate := func(m *llm.Model) float64 {
					var all sync.WaitGroup
					began := time.Now()
					for i := range streams {
						o := llm.GenerateOptions{MaxTokens: tokens, IgnoreEnd: true, Temperature: 100}
						all.Go(func() {
							if _, err := llm.Collect(m.GenerateTokens(b.Context(), randomTokens(m, uint64(i), *depth+1), &o)); err != nil {
								b.Error(err)
							}
						})
					}
					all.Wait()
					return float64(streams*tokens) / time.Since(began).Seconds()
				}
				rate(plain) // these fill the caches
				rate(drafting)
				var rates, ratios []float64
				for b.Loop() {
					rates = append(rates, rate(plain))
					ratios = append(ratios, rate(drafting)/rates[len(rates)-1])
				}
				b.ReportMetric(bench.Median(rates), "plain-tokens/s")
				b.ReportMetric(bench.Median(ratios), "ratio")
			})
		}
	})
}
