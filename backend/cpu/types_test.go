package cpu_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/linear"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/tensor"
)

func TestDocsGiveEachTypesResidentSize(t *testing.T) {
	const length = 4096
	page := string(must(os.ReadFile("../../docs/types.md")))
	for _, f := range block.Formats {
		for _, level := range isa.Available() {
			g := linear.Kernels(f.Type, length, level).Geometry()
			file := float64(must(f.Type.Size(tensor.Shape{g.PanelRows, length})))
			bits, growth := 8*float64(f.Bytes())/float64(f.Size()), 100*(float64(g.PanelBytes)/file-1)
			row := fmt.Sprintf("| %v | %d | %.2f | %.0f%% |", f.Type, f.Size(), bits, growth)
			if !strings.Contains(page, "\n"+row) {
				t.Errorf("%v: no row begins %q", level, row)
			}
		}
	}
}

func TestEveryTypesBitsDependOnNeitherBatchNorThreads(t *testing.T) {
	const tokens, length, outputs = 43, 1536, 333 // several strips, and no whole streams or panels
	g, random, input := graph.New(), rand.New(rand.NewPCG(1, 2)), normal(tokens*length)
	x := g.Input(tensor.F32, g.Dim(tokens), length)
	var ys []graph.Value
	for _, f := range block.Formats {
		data := make([]byte, must(f.Type.Size(tensor.Shape{outputs, length})))
		f.Random(data, 0.1, random)
		ys = append(ys, x.Linear(g.Weight(must(tensor.FromBytes(f.Type, data, outputs, length)))))
	}
	var want [][]float32
	for _, threads := range []int{3, 1} {
		program := closeLater(t, must(g.Compile(t.Context(), open(t, cpu.Options{Threads: threads}), nil, ys...)))
		r := closeLater(t, must(program.NewRunner()))
		for _, n := range []int{tokens, 7, 1} {
			if err := errors.Join(graph.Set(r, x, input[:n*length]), r.Run(t.Context())); err != nil {
				t.Fatal(err)
			}
			for i, y := range ys {
				if got := must(graph.Get[float32](r, y, nil)); len(want) == i {
					want = append(want, got)
				} else if !slices.Equal(got, want[i][:n*outputs]) {
					t.Errorf("%v: %d tokens on %d threads differ from the first result", block.Formats[i].Type, n, threads)
				}
			}
		}
	}
}
