package card

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/llm"
)

// TestStreams serves many greedy requests at once, from a cache too small for them
// all, and has the CPU judge each token.
func TestStreams(t *testing.T) {
	// Only near ties may go the other way. A wrong page or position costs far more.
	const maxShortfall = 0.25
	c, streams, generated := beginParallel(t), 32, 80
	if testing.Short() {
		streams, generated = 3, 4
	}
	file := c.stories("")
	m, err := llm.Load(t.Context(), file, &llm.Options{Devices: []backend.Device{c.gpu(cuda.Options{})}, Context: 256, Cache: 1536})
	c.must(err)
	defer m.Close()

	texts := make([][]llm.Token, streams)
	var callers sync.WaitGroup
	for i := range texts {
		callers.Go(func() {
			for k := range 1 + 3*i {
				texts[i] = append(texts[i], llm.Token(259+(k*k+i%8*k)%200)) // every eighth begins alike
			}
			for piece, err := range m.GenerateTokens(t.Context(), texts[i], &llm.GenerateOptions{MaxTokens: generated, IgnoreEnd: true}) {
				if texts[i] = append(texts[i], piece.Token); err != nil {
					t.Error(err)
				}
			}
		})
	}
	if callers.Wait(); t.Failed() {
		return
	}

	reference, worst := c.load(file, c.cpu(), chunkTokens), 0.0
	for _, text := range texts {
		first := len(text) - generated
		rows, err := reference.Logits(t.Context(), text[:len(text)-1], first-1)
		c.must(err)
		for i, logits := range rows {
			worst = math.Max(worst, float64(slices.Max(logits)-logits[text[first+i]]))
		}
	}
	s := m.Stats()
	c.note("%d tokens in %d steps, with %d reused and %d preemptions; at worst %.4f below the CPU's best logit",
		s.GeneratedTokens, s.Steps, s.ReusedTokens, s.Preemptions, worst)
	if !(worst <= maxShortfall) || s.UsedPages != 0 {
		t.Fail()
	}
}
