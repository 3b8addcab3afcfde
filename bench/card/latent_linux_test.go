package card

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/llmtest"
	"github.com/heddle/heddle/tensor"
)

// TestLatentAttention holds layers of GLM-4.7-Flash's sizes to F32 arithmetic on the CPU, at
// the end of a text that has a page for each multiprocessor.
func TestLatentAttention(t *testing.T) {
	c, length := beginParallel(t), 4500
	if testing.Short() {
		length = 200
	}
	// Random queries attend to everything alike, which would hide a page that is left out.
	file := c.edited(c.synthetic("glm-tiny:q4_k_m"), func(w gguf.Tensor) (tensor.Source, error) {
		if size := w.Shape()[0]; strings.HasSuffix(w.Name, "attn_q_a_norm.weight") {
			return tensor.New(slices.Repeat([]float32{3}, size), size)
		}
		return w.Source, nil
	})
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]llm.Token, length)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(1000))
	}
	last := func(file *gguf.File, device backend.Device, batch int) [][]float32 {
		m, err := llm.Load(t.Context(), file, &llm.Options{Devices: []backend.Device{device}, Context: length + 1, Parallel: 1, Batch: batch, AllLogits: true})
		c.must(err)
		defer m.Close()
		rows, err := m.Logits(t.Context(), tokens, length-64)
		c.must(err)
		return rows
	}
	wide, gpu := c.edited(file, dequantized), c.gpu(cuda.Options{})
	want := last(wide, c.cpu(), chunkTokens)
	compare := func(what string, file *gguf.File, batch int) {
		off := llmtest.Distance(file, last(file, gpu, batch), want)
		if c.note("%s at batch %d %.4f", what, batch, off); off > llmtest.GPUTolerance {
			t.Errorf("%s at batch %d: the logits are off by %.4f deviations", what, batch, off)
		}
	}
	compare("F32", wide, 32)
	for _, batch := range batches {
		compare("Q4_K_M", file, batch)
	}
	clear(tokens[:length/10])
	off := llmtest.Distance(file, last(file, gpu, chunkTokens), want)
	if c.note("the first tenth changed %.4f", off); off <= llmtest.GPUTolerance {
		t.Error("the check misses a change to the start of the text")
	}
}
