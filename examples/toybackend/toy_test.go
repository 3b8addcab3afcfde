package toybackend_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"testing"

	"example.com/toybackend"
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestConformance(t *testing.T) {
	var ran []string
	err := backendtest.TestDevice(t.Context(), toybackend.Device{}, &backendtest.Options{
		Quick:   true,
		Partial: true,
		Report: func(r backendtest.Result) {
			if !r.Skipped {
				ran = append(ran, r.Name)
			}
		},
	})
	if err != nil {
		t.Error(err)
	}
	for _, name := range []string{"Map/Add/F32", "Map/Mul/edges", "Map/ReLU/edges", "Device/Buffer"} {
		if !slices.Contains(ran, name) {
			t.Errorf("%s did not run", name)
		}
	}
}

// With the CPU beside it, the toy runs a graph that needs other operations.
func Example() {
	host := must(cpu.Open(nil))
	defer host.Close()

	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(8))
	y := x.Mul(x).CumSum(0).Add(x).ReLU()
	p := must(g.Compile(context.Background(), toybackend.Device{}, &graph.Options{Fallback: []backend.Device{host}}, y))
	defer p.Close()
	fmt.Print(p)

	r := must(p.NewRunner())
	defer r.Close()
	if err := errors.Join(graph.Set(r, x, []float32{-0.5, 2, -3}), r.Run(context.Background())); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(graph.Get[float32](r, y, nil)))
	// Output:
	// %0  F32[≤8]  Input
	// %1  F32[≤8]  Mul(%0, %0)  toy
	// %2  F32[≤8]  CumSum(%1)   cpu
	// %3  F32[≤8]  Add(%2, %0)  toy
	// %4  F32[≤8]  ReLU(%3)     toy
	// outputs: %4
	// [0 6.25 10.25]
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
