package card

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

// TestQwen4 holds the benchmark's model against the CPU, at positions where a third of the text is hidden
// by sparse attention. F32 weights of all its layers would take 140 GB, so that comparison has the first four.
func TestQwen4(t *testing.T) {
	if testing.Short() {
		t.Skip("takes 21 GB of each device")
	}
	t.Parallel()
	t.Run("F32", func(t *testing.T) {
		c := beginParallel(t)
		file := c.qwen4(4, 2048)
		wide := c.edited(file, func(t gguf.Tensor) (tensor.Source, error) { return derive.Widen(t.Source), nil })
		c.compareLateLogits(file, wide, c.qwen4(4, 1024), batches, maxRoundingError)
	})
	t.Run("CPU", func(t *testing.T) {
		c := beginParallel(t)
		file := c.qwen4(40, 2048)
		c.compareLateLogits(file, file, c.qwen4(40, 1024), []int{8, 512}, maxLogitError)
	})
}

// qwen4 returns the model's first layers, in which a token attends to so many others.
func (c *check) qwen4(layers, budget int) *gguf.File {
	file := c.synthetic("qwen4-35b-a3b:q4_k_m")
	file.Metadata.Set("qwen4exp.block_count", uint32(layers))
	file.Metadata.Set("qwen4exp.attention.indexer.top_k", uint32(budget))
	file.Tensors = slices.DeleteFunc(slices.Clone(file.Tensors), func(t gguf.Tensor) bool {
		var block int
		_, err := fmt.Sscanf(t.Name, "blk.%d.", &block)
		return err == nil && block >= layers
	})
	return file
}

// compareLateLogits takes the error that four tokens in five stay under, since rounding can change a token's experts.
func (c *check) compareLateLogits(file, reference, faulty *gguf.File, batches []int, bound float64) {
	const length, compared = 3072, 40
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]llm.Token, length)
	for i := range tokens {
		tokens[i] = llm.Token(random.IntN(1 << 16))
	}
	logits := func(file *gguf.File, device backend.Device, batch int) [][]float32 {
		m, err := llm.Load(c.Context(), file, &llm.Options{Devices: []backend.Device{device}, Context: length, Parallel: 1, Batch: batch})
		c.must(err)
		defer m.Close()
		rows, err := m.Logits(c.Context(), tokens, length-compared)
		c.must(err)
		return rows
	}
	want, gpu := logits(reference, c.cpu(), chunkTokens), c.gpu(cuda.Options{})
	distance := func(file *gguf.File, batch int) float64 {
		var errors []float64
		for i, row := range logits(file, gpu, batch) {
			errors = append(errors, relativeError(row, want[i]))
		}
		slices.Sort(errors)
		return errors[compared*4/5]
	}
	for _, batch := range batches {
		off := distance(file, batch)
		if c.note("batch %d %.4f", batch, off); !(off <= bound) {
			c.Errorf("at batch %d the logits are off by %.4f", batch, off)
		}
	}
	off := distance(faulty, chunkTokens)
	if c.note("half the groups %.4f", off); off <= bound {
		c.Errorf("the check misses the loss of half the groups, at %.4f", off)
	}
}
