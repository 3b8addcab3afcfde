package cuda_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func ExampleOpen() {
	device, err := cuda.Open(nil)
	if err != nil {
		log.Printf("using the CPU: %v", err)
		if device, err = cpu.Open(nil); err != nil {
			log.Fatal(err)
		}
	}
	defer device.Close()

	ctx, g := context.Background(), graph.New()
	x := g.Input(tensor.F32, 3)
	y := x.Mul(x)
	program, err := g.Compile(ctx, device, nil, y)
	if err != nil {
		log.Fatal(err)
	}
	defer program.Close()
	runner, err := program.NewRunner()
	if err != nil {
		log.Fatal(err)
	}
	defer runner.Close()

	if err := graph.Set(runner, x, []float32{1, 2, 3}); err != nil {
		log.Fatal(err)
	}
	if err := runner.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(graph.Get[float32](runner, y, nil))
	// Output: [1 4 9] <nil>
}
