package bench_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

var model = flag.String("model", "llama-1b:q4_k_m,llama-1b:q8_0", "synthetic `models`, such as llama-8b:q4_k_m, with commas between")

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func syntheticFile(t testing.TB, name string) *gguf.File {
	file := must(gguf.OpenFS(synthetic.FS(), name))(t)
	closeLater(t, file)
	return file
}

func loadModel(t testing.TB, file *gguf.File, device backend.Device, options llm.Options) *llm.Model {
	options.Devices = []backend.Device{device}
	m := must(llm.Load(t.Context(), file, &options))(t)
	closeLater(t, m)
	return m
}

// eachModel runs a benchmark on the models that -model names.
func eachModel(b *testing.B, run func(b *testing.B, file *gguf.File)) {
	for name := range strings.SplitSeq(*model, ",") {
		b.Run("model="+name, func(b *testing.B) { run(b, syntheticFile(b, name)) })
	}
}

func randomTokens(m *llm.Model, seed uint64, n int) []llm.Token {
	random, tokens := rand.New(rand.NewPCG(seed, 0)), make([]llm.Token, n)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(m.Info().Vocabulary))
	}
	return tokens
}

func newTimer(b *testing.B, file *gguf.File, device backend.Device, work bench.Work) *bench.Timer {
	return must(bench.NewTimer(b.Context(), loadModel(b, file, device, work.Options()), work))(b)
}

func timeWork(b *testing.B, file *gguf.File, work bench.Work, part func(*bench.Timer, context.Context) (float64, error)) {
	timer := newTimer(b, file, openDevice(b), work)
	must(part(timer, b.Context()))(b)
	var rates []float64
	for b.Loop() {
		rates = append(rates, must(part(timer, b.Context()))(b))
	}
	b.ReportMetric(bench.Median(rates), "tokens/s")
}

func BenchmarkPrefill(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		for _, tokens := range []int{512, 4096} {
			b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
				timeWork(b, file, bench.Work{Prefill: tokens}, (*bench.Timer).Prefill)
			})
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		for _, work := range []bench.Work{{Streams: 1}, {Streams: 1, Depth: 4096}, {Streams: 8, Depth: 256}, {Streams: 32, Depth: 256}} {
			work.Decode = 128
			b.Run(fmt.Sprintf("streams=%d/depth=%d", work.Streams, work.Depth), func(b *testing.B) {
				timeWork(b, file, work, (*bench.Timer).Decode)
			})
		}
	})
}

// BenchmarkFirstToken times a prompt of 2,000 tokens and a question of 10.
func BenchmarkFirstToken(b *testing.B) {
	eachModel(b, func(b *testing.B, file *gguf.File) {
		for _, prefix := range []string{"new", "repeated"} {
			b.Run("prefix="+prefix, func(b *testing.B) {
				m, seed := loadModel(b, file, openDevice(b), llm.Options{Context: 2048, Parallel: 1}), uint64(0)
				ask := func() {
					seed++
					start := randomTokens(m, 0, 2000)
					if prefix == "new" {
						start = randomTokens(m, ^seed, 2000)
					}
					prompt := slices.Concat(start, randomTokens(m, seed, 10))
					must(llm.Collect(m.GenerateTokens(b.Context(), prompt, &llm.GenerateOptions{MaxTokens: 1})))(b)
				}
				if prefix == "repeated" {
					ask()
				}
				for b.Loop() {
					ask()
				}
			})
		}
	})
}

// BenchmarkSchema alternates free generation with one that is held to a schema,
// and reports the second's speed as a share of the first's.
func BenchmarkSchema(b *testing.B) {
	const schema = `{"type": "array", "minItems": 100, "items": {"type": "object", "required": ["name", "age", "kind"],
		"properties": {"name": {"type": "string", "maxLength": 24}, "age": {"type": "integer", "maximum": 150, "minimum": 0},
		"kind": {"enum": ["cat", "dog"]}}, "additionalProperties": false}}`
	eachModel(b, func(b *testing.B, file *gguf.File) {
		m := loadModel(b, file, openDevice(b), llm.Options{Context: 256, Parallel: 1})
		rate := func(o llm.GenerateOptions) float64 {
			o.MaxTokens, o.Temperature, o.TopK = 64, 1, 40
			start := b.Elapsed()
			reply := must(llm.Collect(m.Generate(b.Context(), "", &o)))(b)
			return float64(reply.Usage.Generated) / (b.Elapsed() - start).Seconds()
		}
		var shares []float64
		for b.Loop() {
			free := rate(llm.GenerateOptions{IgnoreEnd: true})
			shares = append(shares, rate(llm.GenerateOptions{Schema: []byte(schema)})/free)
		}
		b.ReportMetric(bench.Median(shares), "of-free-speed")
	})
}

// BenchmarkLoad opens a model from a file that has just been written, and so is in
// the page cache if that has room. The first time stands apart, because a virtual
// machine's host may have to supply the memory.
func BenchmarkLoad(b *testing.B) {
	for name := range strings.SplitSeq(*model, ",") {
		b.Run("model="+name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "model.gguf")
			from, to := must(synthetic.FS().Open(name))(b), must(os.Create(path))(b)
			must(io.Copy(to, from))(b)
			check(b, errors.Join(to.Sync(), to.Close(), from.Close()))
			options := llm.Options{Devices: []backend.Device{openDevice(b)}}
			load := func() float64 {
				start := time.Now()
				m := must(llm.Open(b.Context(), path, &options))(b)
				defer func() { check(b, m.Close()) }()
				return time.Since(start).Seconds()
			}
			first, later := load(), []float64(nil)
			for b.Loop() {
				later = append(later, load())
			}
			b.ReportMetric(first, "first-s")
			b.ReportMetric(bench.Median(later), "median-s")
		})
	}
}
