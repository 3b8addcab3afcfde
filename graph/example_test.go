package graph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func Example() {
	ctx := context.Background()
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()

	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(64), 3)
	w := graph.Const(g, []float32{1, 0, -1, 2, 2, 2}, 2, 3)
	y := x.Linear(w).ReLU()

	p, err := g.Compile(ctx, device, nil, y)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	fmt.Print(p)

	r, err := p.NewRunner()
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	if err := graph.Set(r, x, []float32{1, 2, 3, 0.5, 0, 0}); err != nil {
		log.Fatal(err)
	}
	if err := r.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(r.Tensor(y)))
	// Output:
	// %0  F32[≤64 3]  Input
	// %1  F32[≤64 2]  Linear(%0, F32[2 3])  cpu
	// %2  F32[≤64 2]  ReLU(%1)              cpu
	// outputs: %2
	// [[ 0.  12. ]
	//  [ 0.5  1. ]]
}

// A state carries a running total from one run to the next. (must, here and
// above, panics on an error.)
func ExampleState() {
	ctx := context.Background()
	device := must(cpu.Open(nil))
	defer device.Close()

	g := graph.New()
	x := g.Input(tensor.I32, 2)
	total := g.State(graph.NewState(tensor.I32, 2))
	total = total.Store(total.Add(x))

	p := must(g.Compile(ctx, device, nil))
	defer p.Close()
	r := must(p.NewRunner())
	defer r.Close()
	if err := graph.Set(r, x, []int32{1, 10}); err != nil {
		log.Fatal(err)
	}
	for range 3 {
		if err := r.Run(ctx); err != nil {
			log.Fatal(err)
		}
		fmt.Println(must(r.Tensor(total)))
	}
	// Output:
	// [ 1 10]
	// [ 2 20]
	// [ 3 30]
}

func ExampleGraph_String() {
	g := graph.New()
	scores, _ := g.Input(tensor.F32, g.Dim(8), 1000).Softmax().TopK(5)
	scores.Sum(-1)
	fmt.Print(g)
	// Output:
	// %0      F32[≤8 1000]          Input
	// %1      F32[≤8 1000]          Softmax(%0)
	// %2, %3  F32[≤8 5], I32[≤8 5]  TopK(%1)
	// %4      F32[≤8]               ReduceSum(%2)
}

// The length of the signal, which is not its first axis, differs from call to call.
func ExampleProgramCache() {
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	cache := graph.NewProgramCache(device, nil, 0)
	defer cache.Close()

	differences := func(g *graph.Graph, in []graph.Value) ([]graph.Value, error) {
		return []graph.Value{in[0].Conv1D(graph.Const(g, []float32{-1, 1}, 1, 1, 2), nil)}, nil
	}
	for _, samples := range [][]float32{{1, 4, 9}, {1, 2, 4, 8, 16}} {
		signal, err := tensor.New(samples, 1, 1, len(samples))
		if err != nil {
			log.Fatal(err)
		}
		outputs, err := cache.Run(context.Background(), nil, differences, signal)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tensor.Data[float32](outputs[0]))
	}
	// Output:
	// [3 5] <nil>
	// [1 2 4 8] <nil>
}
