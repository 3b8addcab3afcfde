package card

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/tensor"
)

// TestQwen4 holds the benchmark's model to F32 arithmetic on the CPU. All its weights would take 140 GB in F32.
// So one check has four layers with all experts, where sparse attention hides a third of the text. The other has all
// layers, and no choice of experts or groups: over so many, rounding the weights to F16 moves even the CPU's logits by 0.13.
func TestQwen4(t *testing.T) {
	if testing.Short() {
		t.Skip("takes 40 GB of host memory")
	}
	t.Parallel()
	t.Run("AllExperts", func(t *testing.T) { beginParallel(t).compareQwen4(4, 256, 2048, 3072) })
	t.Run("AllLayers", func(t *testing.T) { beginParallel(t).compareQwen4(40, chosenExperts, 128, 128) })
}

const chosenExperts = 8

// qwen4 returns the model's first layers and experts. A token attends to budget others.
func (c *check) qwen4(layers, experts, budget int) *gguf.File {
	file := c.synthetic("qwen4-35b-a3b:q4_k_m")
	file.Metadata.Set("qwen4exp.block_count", uint32(layers))
	file.Metadata.Set("qwen4exp.expert_count", uint32(experts))
	file.Metadata.Set("qwen4exp.attention.indexer.top_k", uint32(budget))
	file.Tensors = slices.DeleteFunc(slices.Clone(file.Tensors), func(t gguf.Tensor) bool {
		var block int
		_, err := fmt.Sscanf(t.Name, "blk.%d.", &block)
		return err == nil && block >= layers
	})
	return c.edited(file, func(t gguf.Tensor) (tensor.Source, error) {
		switch size := t.Shape()[0]; {
		case experts > chosenExperts && strings.HasSuffix(t.Name, "down_exps.weight") && !strings.HasPrefix(t.Name, fmt.Sprint("blk.", layers-1, ".")):
			// A choice that rounding changes in an earlier layer reaches later tokens through the recurrent
			// state, and changes theirs. That puts even F32 weights 0.017 off, so only the last layer's count.
			bytes, _ := t.Type().Size(t.Shape()) // the file has checked it
			return tensor.FromBytes(t.Type(), make([]byte, bytes), t.Shape()...)
		case strings.HasSuffix(t.Name, "_exps.weight"), strings.HasSuffix(t.Name, "ffn_gate_inp.weight"):
			return derive.Sliced{Source: t.Source, End: experts}, nil
		case strings.HasSuffix(t.Name, "attn_q_norm.weight"):
			// Random queries attend to everything alike, which would hide a wrong choice of groups.
			return tensor.New(slices.Repeat([]float32{5}, size), size)
		}
		return t.Source, nil
	})
}

// compareQwen4 takes the median error of the last tokens, since rounding can change a token's experts or groups.
func (c *check) compareQwen4(layers, experts, budget, length int) {
	const compared = 40
	file := c.qwen4(layers, experts, budget)
	wide := c.edited(file, func(t gguf.Tensor) (tensor.Source, error) {
		if strings.Contains(t.Name, "token_embd") { // its rows are exact as they are
			return t.Source, nil
		}
		return derive.Widen(t.Source), nil
	})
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
	want, gpu := logits(wide, c.cpu(), chunkTokens), c.gpu(cuda.Options{})
	distance := func(file *gguf.File, batch int) float64 {
		var errors []float64
		for i, row := range logits(file, gpu, batch) {
			errors = append(errors, relativeError(row, want[i]))
		}
		slices.Sort(errors)
		return errors[compared/2]
	}
	for _, batch := range batches {
		off := distance(file, batch)
		if c.note("batch %d %.4f", batch, off); !(off <= maxRoundingError) {
			c.Errorf("at batch %d the logits are off by %.4f", batch, off)
		}
	}
	off := distance(c.qwen4(layers, experts, budget/2), chunkTokens)
	if c.note("half the groups %.4f", off); off <= maxRoundingError {
		c.Errorf("the check misses the loss of half the groups, at %.4f", off)
	}
}
