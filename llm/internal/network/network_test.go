package network_test

import (
	"context"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/llm/internal/network"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start runs a tiny model on the CPU, where results do not depend on the batch.
func start(t *testing.T, f *gguf.File, embeddings bool) *engine.Engine {
	m, device := must(families.Open(f)), must(cpu.Open(&cpu.Options{Threads: 1}))
	c := engine.Config{
		Context: 128, Batch: 33, Chunk: 33, Parallel: 1, Scored: 8, Pages: 16,
		Window: m.Window, Recurrent: m.Recurrent, LongRoPE: m.LongRoPE, Embeddings: embeddings,
	}
	n := must(network.New(m, c, network.Layout{{Devices: []backend.Device{device}, Shares: []float64{1}, Layers: m.Layers}}))
	must(0, n.Load(t.Context()))
	e := engine.New(n, c, nil)
	t.Cleanup(func() {
		e.Close()
		n.Close()
		device.Close()
	})
	return e
}

func run(t *testing.T, e *engine.Engine, r engine.Request) (tokens []int32, reused int) {
	ctx, end := context.WithCancel(t.Context())
	defer end()
	call := must(e.Admit(ctx, step.Digest{}, engine.Size{}))
	for s := call.Submit(r); ; {
		if token, ok, _ := s.Next(); ok {
			tokens = append(tokens, token)
		} else if must(s.Finished()) {
			return tokens, s.Reused()
		} else {
			call.Wait()
		}
	}
}

// lastLogits returns the logits after a prompt.
func lastLogits(t *testing.T, e *engine.Engine, p step.Prompt) (logits []float32, reused int) {
	_, reused = run(t, e, engine.Request{Prompt: p, From: p.Len() - 1, To: p.Len(), Row: func(_ int, row []float32) { logits = slices.Clone(row) }})
	return logits, reused
}

func count(from, n int) (tokens []int32) {
	for i := range n {
		tokens = append(tokens, int32(from+i))
	}
	return tokens
}

func TestEmbeddingsStandInForTokens(t *testing.T) {
	f := must(modeltest.Open("mistral", "f32"))
	source, _ := f.Tensor("token_embd.weight")
	table, width := view.As[float32](must(tensor.Read(source)).Bytes()), source.Shape()[1]
	plain, e := start(t, f, false), start(t, f, true)
	// After the cached page, the last position is a step of its own, which must not go to the decode program.
	const before, length = 10, 23
	for _, first := range []int{100, 150} {
		rows := step.Span{Tokens: make([]int32, length), Embeddings: table[first*width:][:length*width]}
		want, _ := lastLogits(t, plain, step.Text(append(count(0, before), count(first, length)...)))
		for _, wantReused := range []int{0, 32} {
			if got, reused := lastLogits(t, e, step.Prompt{{Tokens: count(0, before)}, rows}); !slices.Equal(got, want) || reused != wantReused {
				t.Errorf("the rows from %d, with %d tokens reused, give their tokens' logits: %v", first, reused, slices.Equal(got, want))
			}
		}
	}
}
