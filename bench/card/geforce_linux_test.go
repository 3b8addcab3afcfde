package card

import (
	"testing"

	"github.com/heddle/heddle/backend/cuda"
)

// asGeForce has the card run the code of an RTX 40, with its choices.
var asGeForce = cuda.Options{As: "sm_89"}

func TestGeForceIsNearerToF32ThanTheCPUIs(t *testing.T) {
	const tokens = 128
	c := beginParallel(t)
	file, gpu := c.synthetic(modelName("llama-1b")), c.gpu(asGeForce)
	want := c.logits(c.edited(file, dequantized), c.cpu(), tokens, tokens, 0)
	bound := worstError(c.logits(file, c.cpu(), tokens, tokens, 0), want)
	c.note("CPU %.4f", bound)
	for _, batch := range batches {
		off := worstError(c.logits(file, gpu, batch, tokens, 0), want)
		if c.note("batch %d %.4f", batch, off); !(off <= min(bound, maxRoundingError)) {
			t.Errorf("at batch %d a token's logits are off by more than the CPU's, or than %v", batch, maxRoundingError)
		}
	}
}

func TestGeForceLogitsOfThe8B(t *testing.T) {
	const tokens = 48
	c := beginParallel(t)
	file, gpu := c.synthetic(modelName("llama-8b")), c.gpu(asGeForce)
	want := c.logits(file, c.cpu(), tokens, tokens, 0)
	for _, batch := range []int{1, tokens} {
		off := worstError(c.logits(file, gpu, batch, tokens, 0), want)
		if c.note("batch %d %.4f", batch, off); !(off <= maxLogitError) {
			t.Errorf("at batch %d a token's logits are off by more than %v", batch, maxLogitError)
		}
	}
}
