package gpu_test

import (
	"math"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
)

func TestTheSamplerAgreesWithTheCPU(t *testing.T) {
	generate := func(devices ...backend.Device) (pieces []llm.Piece) {
		m, err := llm.Open(t.Context(), testenv.Data(t, "models/stories260K.gguf"), &llm.Options{Devices: devices, Context: 64, Parallel: 2, Batch: 16})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		for _, top := range []int{0, 3} {
			options := &llm.GenerateOptions{
				MaxTokens: 6, Pattern: "[ a-df-z]*", RepeatPenalty: 1.5, PresencePenalty: 1, LogitBias: map[llm.Token]float32{261: -3}, TopLogProbs: top,
			}
			for piece, err := range m.Generate(t.Context(), "Once upon a time", options) {
				if err != nil {
					t.Fatal(err)
				}
				pieces = append(pieces, piece)
			}
		}
		return pieces
	}
	same := func(a, b llm.LogProb) bool { return a.Token == b.Token && math.Abs(float64(a.Value-b.Value)) < 0.05 }
	got, want := generate(standin.NewCard(t, standin.Options{Overlap: true}).Open(t)), generate()
	for i, w := range want {
		if g := got[i]; g.Token != w.Token || w.LogProb != nil && !(same(*g.LogProb, *w.LogProb) && same(g.LogProb.Top[1], w.LogProb.Top[1])) {
			t.Fatalf("piece %d is %q with %+v, want %q with %+v", i, g.Text, g.LogProb, w.Text, w.LogProb)
		}
	}
}
