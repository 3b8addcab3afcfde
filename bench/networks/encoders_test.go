package networks

import (
	"flag"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
)

var encoderFolders = flag.String("encoders", "", "the `folders` of some embedders' checkpoints, with commas between")

// BenchmarkEncoders times Embed with F16 weights and default options, on 2,048 texts of
// 8 to 200 words and on one short query. The first vectors must be those of the CPU in F32.
func BenchmarkEncoders(b *testing.B) {
	if *encoderFolders == "" {
		b.Skip("needs -encoders")
	}
	const compared, leastCosine = 8, 0.9999
	for folder := range strings.SplitSeq(*encoderFolders, ",") {
		b.Run(filepath.Base(folder), func(b *testing.B) {
			open := func(typ string, devices ...backend.Device) *llm.Model {
				path := filepath.Join(b.TempDir(), "model.gguf")
				check(b, convert.File(b.Context(), folder, path, &convert.Options{Type: typ}))
				m, err := llm.Open(b.Context(), path, &llm.Options{Devices: devices})
				check(b, err)
				b.Cleanup(func() { m.Close() })
				return m
			}
			embed := func(m *llm.Model, texts ...string) ([][]float32, int, time.Duration) {
				start := time.Now()
				vectors, usage, err := m.Embed(b.Context(), texts, &llm.EmbedOptions{Normalized: true, Truncate: true})
				check(b, err)
				return vectors, usage.Prompt, time.Since(start)
			}
			m := open("f16", openDevice(b))
			texts := wordsOf(m, 2048)
			got, tokens, _ := embed(m, texts...)
			want, _, _ := embed(open("f32"), texts[:compared]...)
			least := 1.0
			for i, vector := range want {
				var cosine float64
				for k, x := range vector {
					cosine += float64(x) * float64(got[i][k])
				}
				least = min(least, cosine)
			}
			if !(least >= leastCosine) {
				b.Errorf("a vector has a cosine of %v with the CPU's", least)
			}

			query := time.Duration(math.MaxInt64)
			for range 20 {
				_, _, spent := embed(m, "how many people live in berlin")
				query = min(query, spent)
			}
			spent := medianOf(b, func() time.Duration {
				_, _, spent := embed(m, texts...)
				return spent
			})
			b.ReportMetric(float64(len(texts))/spent.Seconds(), "texts/s")
			b.ReportMetric(float64(tokens)/spent.Seconds(), "tokens/s")
			b.ReportMetric(query.Seconds()*1e3, "ms/query")
			b.ReportMetric((1-least)*1e6, "1-cosine(ppm)")
		})
	}
}

// wordsOf returns texts of words that are each one of the model's tokens.
func wordsOf(m *llm.Model, count int) []string {
	var words []string
	for token := range llm.Token(m.Info().Vocabulary) {
		if word := m.TokenText(token); len(word) > 1 && strings.TrimRight(word, "abcdefghijklmnopqrstuvwxyz") == " " {
			words = append(words, word)
		}
	}
	random, texts := rand.New(rand.NewPCG(1, 2)), make([]string, count)
	for i := range texts {
		for range 8 + random.IntN(193) {
			texts[i] += words[random.IntN(len(words))]
		}
	}
	return texts
}
