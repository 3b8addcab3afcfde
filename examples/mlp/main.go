// Mlp builds a two-layer network that computes exclusive or, and runs it on a batch.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	device, err := cpu.Open(nil)
	if err != nil {
		return err
	}
	defer device.Close()

	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(64), 2) // up to 64 rows
	hidden := x.Linear(graph.Const(g, []float32{1, 1, 1, 1}, 2, 2)).Add(graph.Const(g, []float32{0, -1}, 2)).ReLU()
	y := hidden.Linear(graph.Const(g, []float32{1, -2}, 1, 2)).Reshape(-1)

	program, err := g.Compile(ctx, device, nil, y)
	if err != nil {
		return err
	}
	defer program.Close()
	runner, err := program.NewRunner()
	if err != nil {
		return err
	}
	defer runner.Close()

	if err := graph.Set(runner, x, []float32{0, 0, 0, 1, 1, 0, 1, 1}); err != nil {
		return err
	}
	if err := runner.Run(ctx); err != nil {
		return err
	}
	result, err := graph.Get[float32](runner, y, nil)
	if err == nil {
		fmt.Println(result)
	}
	return err
}
