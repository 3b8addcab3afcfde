package card

import (
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/gguf"
)

// asGeForce has the card run the code of an RTX 40, with its choices.
var asGeForce = cuda.Options{As: "sm_89"}

// logits returns those of the tokens of randomTokens, and frees the model.
func (c *check) logits(file *gguf.File, device backend.Device, batch, tokens int) [][]float32 {
	m := c.load(file, device, batch)
	defer m.Close()
	logits, err := m.Logits(c.Context(), randomTokens(m, tokens), 0)
	c.must(err)
	return logits
}

func TestGeForceIsNearerToF32ThanTheCPUIs(t *testing.T) {
	const tokens = 128
	c := beginParallel(t)
	file, gpu := c.synthetic(modelName("llama-1b")), c.gpu(asGeForce)
	want := c.logits(c.edited(file, dequantized), c.cpu(), tokens, tokens)
	bound := worstError(c.logits(file, c.cpu(), tokens, tokens), want)
	c.note("CPU %.4f", bound)
	for _, batch := range batches {
		off := worstError(c.logits(file, gpu, batch, tokens), want)
		if c.note("batch %d %.4f", batch, off); !(off <= min(bound, maxRoundingError)) {
			t.Errorf("at batch %d a token's logits are off by more than the CPU's, or than %v", batch, maxRoundingError)
		}
	}
}

func TestGeForceLogitsOfThe8B(t *testing.T) {
	const tokens = 48
	c := beginParallel(t)
	file, gpu := c.synthetic(modelName("llama-8b")), c.gpu(asGeForce)
	want := c.logits(file, c.cpu(), tokens, tokens)
	for _, batch := range []int{1, tokens} {
		off := worstError(c.logits(file, gpu, batch, tokens), want)
		if c.note("batch %d %.4f", batch, off); !(off <= maxLogitError) {
			t.Errorf("at batch %d a token's logits are off by more than %v", batch, maxLogitError)
		}
	}
}
