package networks

import (
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

type value = graph.Value

type cases []sweepCase

func (c *cases) add(name string, build func(*trial) value) { *c = append(*c, sweepCase{name, build}) }

// along adds an op on a large input with entries of each shape.
func (c *cases) along(name string, apply func(t *trial, x value) value, entries ...[]int) {
	for _, entry := range entries {
		c.add(fmt.Sprint(name, "/", entry), func(t *trial) value { return apply(t, t.rows(entry...)) })
	}
}

func sweepCases() (c cases) {
	c.elementwise()
	c.reductions()
	c.moves()
	c.images()
	for _, precision := range []string{"", "F16"} {
		c.products(precision)
		c.attention(precision)
	}
	c.sequences()
	return c
}

func (c *cases) elementwise() {
	for _, f := range []struct {
		name  string
		apply func(value) value
	}{
		{"Neg", value.Neg}, {"Exp", value.Exp}, {"Tanh", value.Tanh}, {"GELU", value.GELU}, {"Erf", value.Erf},
		{"Softplus", value.Softplus}, {"Sin", value.Sin},
		{"LargeSin", func(x value) value { return x.Scale(1e6).Sin() }},
		{"Pow", func(x value) value { return x.Abs().Pow(x) }},
		{"Cast", func(x value) value { return x.Cast(tensor.I32) }},
		{"Chain", func(x value) value { return x.Mul(x).Add(x).Greater(x).Where(x.Sigmoid(), x.Neg()) }},
	} {
		c.along(f.name, func(_ *trial, x value) value { return f.apply(x) }, []int{1024})
	}
	c.along("Add", func(t *trial, x value) value { return x.Add(t.floats(x.Shape()...)) }, []int{1024})
	c.along("AddRow", func(t *trial, x value) value { return x.Add(t.floats(x.Size(1))) }, []int{3}, []int{768})
	c.along("MulChannel", func(t *trial, x value) value { return x.Mul(t.floats(x.Size(1), 1)) }, []int{255, 49})
}

func (c *cases) reductions() {
	lines := [][]int{{2}, {49}, {1000}, {4_000_000}}
	columns := [][]int{{1_000_000, 3}, {4096, 1000}, {3, 999}}
	c.along("Sum", func(_ *trial, x value) value { return x.Sum(1) }, slices.Concat(lines, columns)...)
	c.along("CumSum", func(_ *trial, x value) value { return x.CumSum(1) }, slices.Concat(lines, columns)...)
	c.along("Max", func(_ *trial, x value) value { return x.Max(1) }, lines[1], lines[3], columns[0])
	c.along("ArgMax", func(_ *trial, x value) value { return x.ArgMax(1) }, lines[1], lines[3], columns[0])
	c.along("Prod", func(_ *trial, x value) value { return x.Prod(1) }, lines[2])
	c.along("Softmax", func(_ *trial, x value) value { return x.Softmax() }, append(lines, []int{10}, []int{197}, []int{9000}, []int{50257})...)
	vectors := func(t *trial, x value) (scale, shift value) { return t.floats(x.Size(1)), t.floats(x.Size(1)) }
	c.along("RMSNorm", func(t *trial, x value) value { return x.RMSNorm(t.floats(x.Size(1)), 1e-5) }, lines...)
	c.along("LayerNorm", func(t *trial, x value) value {
		scale, shift := vectors(t, x)
		return x.LayerNorm(scale, shift, 1e-5)
	}, lines...)
	c.along("GroupNorm", func(t *trial, x value) value {
		scale, shift := vectors(t, x)
		return x.GroupNorm(8, scale, shift, 1e-5)
	}, []int{64, 256, 256}, []int{32, 7, 7})
	for _, s := range [][2]int{{8, 2}, {128, 8}, {1000, 5}, {4096, 64}, {50257, 40}, {1_000_000, 100}, {4_000_000, 10}, {100_000, 100_000}} {
		c.along(fmt.Sprint("TopK/", s[1]), func(t *trial, x value) value {
			best, _ := x.TopK(s[1])
			t.bytes += 4 * best.Shape().Elements() // the indices
			return best
		}, s[:1])
	}
	c.along("Sample", func(t *trial, x value) value {
		row := [graph.SampleSettings]float32{graph.SampleTemperature: 0.7, graph.SampleTopK: 40, graph.SampleDraw: 0.5}
		return x.Sample(graph.Const(t.Graph, slices.Repeat(row[:], x.Size(0)), x.Size(0), len(row)))
	}, []int{1000}, []int{128256})
}

func (c *cases) moves() {
	c.along("Transpose", func(_ *trial, x value) value { return x.Transpose() }, []int{2001, 2001}, []int{3, 50176}, []int{50176, 3}, []int{64, 197}, []int{5, 7})
	c.along("SwapHeads", func(_ *trial, x value) value { return x.Transpose(0, 2, 1, 3) }, []int{197, 12, 64}, []int{1000, 999, 2})
	c.along("Slice", func(t *trial, x value) value {
		t.bytes -= 4 * x.Size(0)
		return x.Slice(1, 1, x.Size(1))
	}, []int{3}, []int{1001})
	c.along("Concat", func(t *trial, x value) value { return x.Concat(1, t.floats(x.Shape()...)) }, []int{1}, []int{768})
	c.along("Pad", func(_ *trial, x value) value { return x.Pad(1, 1, 1, 0) }, []int{7}, []int{224})
	for _, width := range []int{1, 768} {
		c.add(fmt.Sprint("Gather/", width), func(t *trial) value {
			t.bytes += 4 * t.n
			return t.table(t.n/width, width).Gather(0, t.below(t.n/width, t.n/width))
		})
		c.along("Scatter", func(t *trial, x value) value {
			return x.Scatter(0, t.below(x.Size(0), x.Size(0)/8), t.floats(x.Size(0)/8, width))
		}, []int{width})
	}
	c.along("GatherElements", func(t *trial, x value) value { return x.GatherElements(1, t.below(x.Size(1), x.Shape()...)) }, []int{1000})
	c.along("ScatterAdd", func(t *trial, x value) value {
		return x.ScatterElements(1, t.below(x.Size(1), x.Size(0), 100), t.floats(x.Size(0), 100), graph.ScatterAdd)
	}, []int{1000})
	c.along("Store", func(t *trial, x value) value { return t.State(graph.NewState(tensor.F32, x.Shape()...)).Store(x) }, []int{1024})
}

func (c *cases) images() {
	pair := func(n int) [2]int { return [2]int{n, n} }
	c.along("MaxPool", func(_ *trial, x value) value {
		return x.MaxPool(graph.PoolOptions{Size: pair(3), Stride: pair(2), Padding: pair(1)})
	}, []int{64, 112, 112}, []int{1, 999, 999})
	for _, size := range []int{2, 7, 56} {
		c.along(fmt.Sprint("AvgPool/", size), func(_ *trial, x value) value { return x.AvgPool(graph.PoolOptions{Size: pair(size)}) }, []int{64, 112, 112})
	}
	for _, name := range []string{"Nearest", "Bilinear"} {
		for _, channels := range []int{1, 64} {
			c.add(fmt.Sprint(name, "/", channels), func(t *trial) value {
				mode := map[string]graph.Interpolation{"Nearest": graph.Nearest, "Bilinear": graph.Bilinear}[name]
				return t.floats(t.n/4/channels/100/100, channels, 100, 100).Interpolate(mode, 199, 201)
			})
		}
	}
}

func (c *cases) products(precision string) {
	for _, s := range [][3]int{{1, 4096, 4096}, {17, 1000, 3001}, {4096, 768, 768}, {1 << 20, 2, 2}} {
		c.add(fmt.Sprint(precision, "Linear/", s), func(t *trial) value {
			t.operations = 2 * s[0] * s[1] * s[2]
			return t.floats(s[0], s[1]).Linear(t.weights(s[2], s[1]))
		})
	}
	for _, s := range [][4]int{{1, 1024, 1024, 1024}, {96, 197, 64, 197}, {1 << 16, 4, 4, 4}, {1, 16, 100_000, 16}} {
		c.add(fmt.Sprint(precision, "MatMul/", s), func(t *trial) value {
			t.operations = 2 * s[0] * s[1] * s[2] * s[3]
			return t.floats(s[0], s[1], s[2]).MatMul(t.floats(s[0], s[2], s[3]))
		})
	}
	for _, s := range []struct {
		name                                     string
		side, in, out, taps, stride, gap, groups int
	}{
		{"3x3", 56, 64, 64, 3, 1, 1, 1}, {"1x1", 28, 512, 128, 1, 1, 1, 1}, {"stem", 224, 3, 64, 7, 2, 1, 1},
		{"dilated", 33, 100, 100, 3, 1, 4, 1}, {"grouped", 56, 128, 128, 3, 1, 1, 32}, {"depthwise", 56, 144, 144, 3, 1, 1, 144},
	} {
		c.add(precision+"Conv/"+s.name, func(t *trial) value {
			filters, padding := t.weights(s.out, s.in/s.groups, s.taps, s.taps), s.taps/2*s.gap
			y := t.floats(t.n>>20, s.in, s.side, s.side).Conv2D(filters, &graph.ConvOptions{
				Stride: [2]int{s.stride, s.stride}, Padding: [2]int{padding, padding}, Dilation: [2]int{s.gap, s.gap}, Groups: s.groups,
			})
			t.operations = 2 * y.Shape().Elements() / s.out * filters.Shape().Elements()
			return y
		})
	}
	for _, s := range [][2]int{{1, 101}, {256, 7}} {
		c.add(fmt.Sprint(precision, "Conv1D/", s), func(t *trial) value {
			t.operations = 2 * t.n / 4 * s[0] * s[1]
			return t.floats(1, s[0], t.n/4/s[0]).Conv1D(t.weights(s[0], s[0], s[1]), nil)
		})
	}
	c.add(precision+"ConvTranspose", func(t *trial) value {
		x := t.floats(t.n>>20, 128, 32, 32)
		t.operations = 2 * x.Shape().Elements() * 64 * 16
		return x.ConvTranspose(t.weights(128, 64, 4, 4), &graph.ConvOptions{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
	})
	c.add(precision+"Experts", func(t *trial) value {
		const tokens, experts, chosen, width, hidden = 256, 16, 2, 1024, 512
		t.operations = 6 * tokens * chosen * width * hidden
		gate, up, down := t.weights(experts, hidden, width), t.weights(experts, hidden, width), t.weights(experts, width, hidden)
		return t.floats(tokens, width).Experts(t.integers(func(i int) int { return i % experts }, tokens, chosen), t.floats(tokens, chosen), gate, up, down, nil)
	})
}

func (c *cases) attention(precision string) {
	for _, s := range []struct {
		kind                      string
		tokens, keys, heads, size int
	}{
		{"plain", 197, 197, 12, 64}, {"plain", 1500, 1500, 12, 64}, {"plain", 2048, 2048, 4, 128}, {"plain", 729, 729, 16, 72},
		{"causal", 2048, 2048, 4, 128}, {"masked", 512, 512, 12, 64}, {"ragged", 40, 40, 12, 32},
		{"cross", 4096, 77, 8, 40}, {"cross", 1, 4096, 8, 64},
	} {
		c.add(fmt.Sprint(precision, "Attention/", s), func(t *trial) value {
			batch, o := max(t.n/4/(max(s.tokens, s.keys)*s.heads*s.size), 1), &graph.AttentionOptions{Causal: s.kind == "causal"}
			q, k := []int{batch, s.tokens, s.heads, s.size}, []int{batch, s.keys, s.heads, s.size}
			t.operations = 4 * batch * s.tokens * s.keys * s.heads * s.size
			switch s.kind {
			case "causal":
				t.operations /= 2
			case "masked":
				o.Mask = t.floats(batch, 1, 1, s.keys)
			case "ragged":
				q = []int{batch * s.tokens, s.heads, s.size}
				k, o.Ends = q, t.integers(func(i int) int { return (i + 1) * s.tokens }, batch)
			}
			return t.floats(q...).Attention(t.floats(k...), t.floats(k...), o)
		})
	}
}

// sequences has the ops of decoders and recurrent layers, on one sequence.
func (c *cases) sequences() {
	const tokens = 1024
	counting := func(t *trial, shape ...int) value { return t.integers(func(i int) int { return i }, shape...) }
	slots := func(t *trial) graph.Slots {
		return graph.Slots{From: t.integers(func(i int) int { return min(i-1, 0) }, tokens), To: t.below(1, tokens)}
	}
	c.along("RoPE", func(t *trial, x value) value { return x.RoPE(counting(t, x.Size(0)), t.floats(x.Size(2)/2), nil) }, []int{32, 128}, []int{12, 32})
	c.add("F16PagedAttention", func(t *trial) value {
		batch := graph.Batch{Sequences: t.below(1, tokens), Positions: counting(t, tokens), Pages: counting(t, 1, tokens/graph.PageSize)}
		cache := t.State(graph.NewCache(tokens/graph.PageSize, 8, 128)).WriteCache(t.floats(tokens, 8, 128), t.floats(tokens, 8, 128), batch)
		t.operations = 2 * tokens * tokens * 32 * 128
		return t.floats(tokens, 32, 128).PagedAttention(cache, batch, nil)
	})
	c.add("ShortConv", func(t *trial) value {
		channels := t.n / tokens
		return t.floats(tokens, channels).ShortConv(t.floats(channels, 4), t.State(graph.NewRecurrence(1, 3, channels)), slots(t), nil)
	})
	c.add("GatedDelta", func(t *trial) value {
		const heads, size = 32, 128
		gate := func(x float32) value {
			return graph.Const(t.Graph, slices.Repeat([]float32{x}, tokens*heads), tokens, heads)
		}
		t.operations = 7 * tokens * heads * size * size
		return t.floats(tokens, 2*heads*size).GatedDelta(gate(-0.1), gate(0.5), t.State(graph.NewRecurrence(1, heads, size, size)), slots(t), 1e-6)
	})
	for _, batch := range []int{1, 128} {
		c.add(fmt.Sprint("LSTM/", batch), func(t *trial) value {
			const steps, size = 64, 256
			t.operations = 2 * steps * batch * 8 * size * size
			y, _, _ := t.floats(steps, batch, size).LSTM(graph.RNNWeights{Input: t.weights(4*size, size), Hidden: t.weights(4*size, size)}, nil)
			return y
		})
	}
}
