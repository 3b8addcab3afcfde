// Memory runs one graph with its input and output in each kind of memory that a
// device offers.
//
//	go run ./examples/memory cuda
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// copied works on every device: Set and Get move the data wherever it has to go.
func copied(ctx context.Context, r *graph.Runner, x, y graph.Value) ([]float32, error) {
	if err := errors.Join(graph.Set(r, x, []float32{1, 2, 3}), r.Run(ctx)); err != nil {
		return nil, err
	}
	return graph.Get[float32](r, y, nil)
}

// inPlace writes and reads the very bytes that the device does.
func inPlace(ctx context.Context, r *graph.Runner, x, y graph.Value) ([]float32, error) {
	in, err := graph.View[float32](r, x)
	if err != nil {
		return nil, err
	}
	in[0], in[1], in[2] = 1, 2, 3
	if err := errors.Join(graph.Set(r, x, in), prefetch(r, x), r.Run(ctx)); err != nil {
		return nil, err
	}
	return graph.View[float32](r, y)
}

// prefetch moves managed pages ahead of the run, which would otherwise fault them in.
func prefetch(r *graph.Runner, x graph.Value) error {
	buffer, err := r.Buffer(x)
	if managed, ok := buffer.(backend.Migrator); ok {
		return managed.Prefetch(backend.DeviceSide)
	}
	return err
}

func show(ctx context.Context, device backend.Device, kind backend.MemoryKind) error {
	g := graph.New()
	x := g.Input(tensor.F32, 3)
	y := x.Mul(x)
	program, err := g.Compile(ctx, device, &graph.Options{Memory: kind}, y)
	if err != nil {
		return err
	}
	defer program.Close()
	r, err := program.NewRunner()
	if err != nil {
		return err
	}
	defer r.Close()

	compute := inPlace
	if kind == backend.Local {
		compute = copied
	}
	squares, err := compute(ctx, r, x, y)
	if err == nil {
		fmt.Println(kind, squares)
	}
	return err
}

func run(ctx context.Context, device backend.Device) error {
	info := device.Info()
	fmt.Printf("coherent memory: %v; page faults: %v\n", info.Coherence, info.PageFaults)
	for _, kind := range append([]backend.MemoryKind{backend.Local}, info.Kinds...) {
		if err := show(ctx, device, kind); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	managed := flag.Bool("managed", false, "try managed memory too")
	flag.Parse()
	device, err := auto.Open(flag.Arg(0), &auto.Options{Managed: *managed})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), device), device.Close()); err != nil {
		log.Fatal(err)
	}
}
