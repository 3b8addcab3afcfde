package cpu_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func ExampleOpen() {
	device, err := cpu.Open(&cpu.Options{Threads: 2, Memory: 1 << 30})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()

	g := graph.New()
	x := g.Input(tensor.F32, 1, 2)
	y := x.Linear(graph.Const(g, []float32{1, 2, 3, 4}, 2, 2))
	program, err := g.Compile(context.Background(), device, nil, y)
	if err != nil {
		log.Fatal(err)
	}
	defer program.Close()
	runner, err := program.NewRunner()
	if err != nil {
		log.Fatal(err)
	}
	defer runner.Close()

	if err := graph.Set(runner, x, []float32{10, 1}); err != nil {
		log.Fatal(err)
	}
	if err := runner.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(graph.Get[float32](runner, y, nil))
	// Output: [12 34] <nil>
}
