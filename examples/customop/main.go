// Customop adds a median, which heddle lacks, to a graph as a Go function. The
// operations around it still run on the best device that there is.
package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// medians writes the median of each row.
func medians(_ context.Context, out *tensor.Tensor, in []*tensor.Tensor) error {
	rows, err := tensor.Data[float32](in[0])
	if err != nil {
		return err
	}
	results, err := tensor.Data[float32](out)
	width := in[0].Shape().RowLength()
	for i := range results {
		results[i] = slices.Sorted(slices.Values(rows[i*width:][:width]))[width/2]
	}
	return err
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	device, err := auto.Open("auto", nil)
	if err != nil {
		return err
	}
	defer device.Close()

	g := graph.New()
	rows := g.Dim(16)
	x := g.Input(tensor.F32, rows, 5)
	median := graph.Func{Name: "Median", Shape: tensor.Shape{rows, 1}, Run: medians}
	deviations := x.Sub(g.Func(median, x)).Abs()

	program, err := g.Compile(ctx, device, nil, deviations)
	if err != nil {
		return err
	}
	defer program.Close()
	runner, err := program.NewRunner()
	if err != nil {
		return err
	}
	defer runner.Close()

	if err := graph.Set(runner, x, []float32{1, 9, 2, 8, 3, 5, 5, 5, 5, 50}); err != nil {
		return err
	}
	if err := runner.Run(ctx); err != nil {
		return err
	}
	result, err := runner.Tensor(deviations)
	if err == nil {
		fmt.Println(result)
	}
	return err
}
