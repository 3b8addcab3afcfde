package gpu_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestProductsThroughBLAS(t *testing.T) {
	card := standin.NewCard(t, standin.Options{ForceBLAS: true, Overlap: true})
	options := &backendtest.Options{Quick: true, Match: regexp.MustCompile(`^MatMul`).MatchString}
	if err := backendtest.TestDevice(t.Context(), card.Open(t), options); err != nil {
		t.Error(err)
	}
	if card.Counts().Products == 0 {
		t.Error("the library was never called")
	}
}

// By the stand-in's clock, its library wins on short sums and loses on long ones.
func TestBLASServesWhenItIsInstalledAndFaster(t *testing.T) {
	for _, c := range []struct {
		name              string
		installed, broken bool
		inner             int
		want              bool
	}{
		{"faster", true, false, 64, true},
		{"slower", true, false, 1 << 14, false},
		{"too small to try", true, false, 8, false},
		{"failing", true, true, 64, false},
		{"absent", false, false, 64, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			card := standin.NewCard(t, standin.Options{BLAS: c.installed})
			if c.broken {
				card.Plant("cublasSgemmStridedBatched", 0, 1)
			}
			g := graph.New()
			x := g.Input(tensor.F32, 32, c.inner)
			p := must(g.Compile(t.Context(), card.Open(t), nil, x.MatMul(x.Transpose(1, 0))))
			defer p.Close()
			r := must(p.NewRunner())
			defer r.Close()
			if err := graph.Set(r, x, make([]float32, 32*c.inner)); err != nil {
				t.Fatal(err)
			}
			timings := must(r.Profile(t.Context()))
			if name := timings[len(timings)-1].Name; strings.Contains(name, "BLAS") != c.want {
				t.Errorf("the product was done by %s", name)
			}
		})
	}
}
