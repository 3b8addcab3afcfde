package llm_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

// forward is the whole model in straight lines: one token at a time, in float64,
// with no graph, batch or page.
func (f *fixture) forward(tokens []llm.Token) (logits [][]float64) {
	var keys, values [layers][][]float64
	for position, token := range tokens {
		x := make([]float64, width)
		for i := range x {
			x[i] = float64(f.weights["token_embd.weight"].values[int(token)*width+i])
		}
		for l := range layers {
			blk := fmt.Sprintf("blk.%d.", l)
			h := f.norm(blk+"attn_norm", x)
			q, k, v := f.linear(blk+"attn_q", h), f.linear(blk+"attn_k", h), f.linear(blk+"attn_v", h)
			if f.family == "qwen3" {
				q, k = f.norm(blk+"attn_q_norm", q), f.norm(blk+"attn_k_norm", k)
			}
			f.rotate(q, position)
			f.rotate(k, position)
			keys[l], values[l] = append(keys[l], k), append(values[l], v)
			add(x, f.linear(blk+"attn_output", attend(q, keys[l], values[l])))

			h = f.norm(blk+"ffn_norm", x)
			gate, up := f.linear(blk+"ffn_gate", h), f.linear(blk+"ffn_up", h)
			for i, g := range gate {
				up[i] *= g / (1 + math.Exp(-g))
			}
			add(x, f.linear(blk+"ffn_down", up))
		}
		logits = append(logits, f.linear("output", f.norm("output_norm", x)))
	}
	return logits
}

func (f *fixture) linear(name string, x []float64) (y []float64) {
	for row := range slices.Chunk(f.weights[name+".weight"].values, len(x)) {
		y = append(y, dot(row, x))
	}
	add(y, f.weights[name+".bias"].values)
	return y
}

// norm works on each run of x that is as long as the weight.
func (f *fixture) norm(name string, x []float64) (y []float64) {
	scale := f.weights[name+".weight"].values
	for run := range slices.Chunk(x, len(scale)) {
		rms := math.Sqrt(dot(run, run)/float64(len(run)) + epsilon)
		for i, v := range run {
			y = append(y, v/rms*float64(scale[i]))
		}
	}
	return y
}

func (f *fixture) rotate(x []float64, position int) {
	for head := range slices.Chunk(x, headSize) {
		for i := range headSize / 2 {
			a, b := i, i+headSize/2
			if f.family == "llama" {
				a, b = 2*i, 2*i+1
			}
			sin, cos := math.Sincos(float64(position) * math.Pow(ropeBase, -2*float64(i)/headSize))
			head[a], head[b] = head[a]*cos-head[b]*sin, head[a]*sin+head[b]*cos
		}
	}
}

func attend(q []float64, keys, values [][]float64) []float64 {
	mixed := make([]float64, len(q))
	for h := range heads {
		kv, out, total := h/(heads/kvHeads)*headSize, mixed[h*headSize:][:headSize], 0.0
		for t := range keys {
			weight := math.Exp(dot(q[h*headSize:][:headSize], keys[t][kv:]) / math.Sqrt(headSize))
			for i := range out {
				out[i] += weight * values[t][kv+i]
			}
			total += weight
		}
		for i := range out {
			out[i] /= total
		}
	}
	return mixed
}

func dot[A, B float32 | float64](a []A, b []B) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func add[F float32 | float64](x []float64, y []F) {
	for i := range y {
		x[i] += float64(y[i])
	}
}

func TestLogitsAgreeWithAStraightLineForwardPass(t *testing.T) {
	for _, family := range []string{"llama", "qwen2", "qwen3"} {
		f, tokens := newFixture(family), randomTokens(1, 75)
		want := f.forward(tokens)
		for _, o := range []llm.Options{{}, {Batch: 1}, {Batch: 19, AllLogits: true}} {
			got := must(load(t, f.file(t, tensor.F32), &o).Logits(t.Context(), tokens, 0))(t)
			// The cache is F16, and all else F32.
			if e := worstError(t, got, want); e > 0.01 {
				t.Errorf("%s with %+v: off by %.2g standard deviations", family, o, e)
			}
		}
	}
}
