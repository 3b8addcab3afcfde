package bench_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// The shape of llama-1b.
const layers, width, heads, kvHeads, headSize = 16, 2048, 32, 8, 64

// upMixes names the synthetic files in which the up projections have each type.
var upMixes = []string{"f32", "f16", "bf16", "q8_0", "q6_k", "q5_k_s", "q5_1", "q5_0", "q4_k_s", "q4_1", "q4_0"}

// upWeights returns llama-1b's up projections. Together they outgrow any cache.
func upWeights(b *testing.B, mix string) (weights []tensor.Source) {
	file, err := gguf.OpenFS(synthetic.FS(), "llama-1b:"+mix)
	check(b, err)
	closeLater(b, file)
	for layer := range layers {
		w, _ := file.Tensor(fmt.Sprintf("blk.%d.ffn_up.weight", layer))
		weights = append(weights, w)
	}
	return weights
}

func normal(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rand.NormFloat64())
	}
	return values
}

func newRunner(b *testing.B, g *graph.Graph, outputs ...graph.Value) *graph.Runner {
	program, err := g.Compile(b.Context(), openDevice(b), nil, outputs...)
	check(b, err)
	closeLater(b, program)
	r, err := program.NewRunner()
	check(b, err)
	closeLater(b, r)
	return r
}

// measure times runs that each need the given traffic and arithmetic.
func measure(b *testing.B, r *graph.Runner, bytes, operations int) {
	check(b, r.Run(b.Context()))
	for b.Loop() {
		check(b, r.Run(b.Context()))
	}
	report(b, bytes, "GB/s")
	report(b, operations, "Gop/s")
}

// report gives the rate, in billions a second, of an amount that each iteration does.
func report(b *testing.B, amount int, unit string) {
	b.ReportMetric(float64(amount)*float64(b.N)/float64(b.Elapsed()), unit)
}

// products returns a runner that multiplies some tokens by each weight.
func products(b *testing.B, weights []tensor.Source, tokens int) (r *graph.Runner, bytes, operations int) {
	g := graph.New()
	x := g.Input(tensor.F32, tokens, width)
	var sum graph.Value
	for i, w := range weights {
		if y := x.Linear(g.Weight(w)); i == 0 {
			sum = y
		} else {
			sum = y.Add(sum)
		}
		size, err := w.Type().Size(w.Shape())
		check(b, err)
		bytes, operations = bytes+int(size), operations+2*tokens*w.Shape().Elements()
	}
	r = newRunner(b, g, sum)
	check(b, graph.Set(r, x, normal(tokens*width)))
	return r, bytes, operations
}

// BenchmarkLinear multiplies by weights of 8192×2048. GB/s counts the weights alone.
func BenchmarkLinear(b *testing.B) {
	for _, mix := range upMixes {
		weights := upWeights(b, mix)
		for _, tokens := range []int{1, 8, 32, 512} {
			b.Run(fmt.Sprintf("type=%v/tokens=%d", weights[0].Type(), tokens), func(b *testing.B) {
				r, bytes, operations := products(b, weights, tokens)
				measure(b, r, bytes, operations)
			})
		}
	}
}

// BenchmarkPagedAttention attends over every layer's cache, from the last tokens
// of one sequence. GB/s counts the cache once.
func BenchmarkPagedAttention(b *testing.B) {
	for _, c := range []struct{ tokens, depth int }{{1, 512}, {1, 4096}, {512, 512}, {512, 4096}} {
		b.Run(fmt.Sprintf("tokens=%d/depth=%d", c.tokens, c.depth), func(b *testing.B) {
			g, pages := graph.New(), c.depth/graph.PageSize
			batch := graph.Batch{
				Sequences: graph.Const(g, make([]int32, c.tokens), c.tokens),
				Positions: g.Input(tensor.I32, c.tokens),
				Pages:     graph.Const(g, count(0, pages), 1, pages),
			}
			y := graph.Const(g, normal(c.tokens*heads*headSize), c.tokens, heads, headSize)
			entries := graph.Const(g, normal(c.tokens*kvHeads*headSize), c.tokens, kvHeads, headSize)
			for range layers {
				cache := g.State(graph.NewCache(pages, kvHeads, headSize)).WriteCache(entries, entries, batch)
				y = y.PagedAttention(cache, batch, nil)
			}
			r := newRunner(b, g, y)
			// Memory that was never written would be one shared page of zeros.
			stride := max(c.tokens, graph.PageSize)
			for end := stride; end <= c.depth; end += stride {
				check(b, graph.Set(r, batch.Positions, count(end-c.tokens, c.tokens)))
				check(b, r.Run(b.Context()))
			}
			seen := c.tokens * (2*c.depth - c.tokens + 1) / 2
			measure(b, r, layers*c.depth*kvHeads*headSize*4, layers*seen*heads*headSize*4)
		})
	}
}

func count(first, n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(first + i)
	}
	return numbers
}

// BenchmarkTinyGraph shows what a run costs besides its arithmetic: it has ten
// ops on 16 numbers.
func BenchmarkTinyGraph(b *testing.B) {
	const n = 16
	g := graph.New()
	x := g.Input(tensor.F32, 1, n)
	vector := func() graph.Value { return graph.Const(g, normal(n), n) }
	matrix := func() graph.Value { return graph.Const(g, normal(n*n), n, n) }
	y := x.Linear(matrix()).Add(vector()).Tanh().RMSNorm(vector(), 1e-5).Linear(matrix()).Mul(x).Softmax().Log().Sub(x).Sum(1)
	r := newRunner(b, g, y)
	check(b, graph.Set(r, x, normal(n)))
	b.ReportAllocs()
	for b.Loop() {
		check(b, r.Run(b.Context()))
	}
}
