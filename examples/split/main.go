// Split runs one network on two devices in each of the ways that a graph can be
// spread, and shows what each device then holds.
//
//	go run ./examples/split cuda:0 cuda:1
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

const width, layers = 512, 4

func noise(seed, n int, deviation float64) []float32 {
	r, values := rand.New(rand.NewPCG(uint64(seed), 0)), make([]float32, n)
	for i := range values {
		values[i] = float32(deviation * r.NormFloat64())
	}
	return values
}

// try prints the weights on each device and the network's first output.
func try(ctx context.Context, name string, device backend.Device, split graph.Split) error {
	g := graph.New()
	x := g.Input(tensor.F32, g.Dim(8), width)
	y := x
	for i := range layers {
		y = y.Linear(graph.Const(g, noise(i, width*width, 0.05), width, width)).Tanh()
	}

	options := &graph.Options{Split: split}
	plan, err := g.Plan(device, options, y)
	if err != nil {
		return err
	}
	program, err := g.Compile(ctx, device, options, y)
	if err != nil {
		return err
	}
	defer program.Close()
	r, err := program.NewRunner()
	if err != nil {
		return err
	}
	defer r.Close()

	var first [1]float32
	if err := errors.Join(graph.Set(r, x, noise(layers, width, 1)), r.Run(ctx), graph.GetAt(r, y, 0, first[:])); err != nil {
		return err
	}
	fmt.Printf("%-10s y[0] = %.3f, weights:", name, first[0])
	for _, m := range plan {
		fmt.Printf(" %.0f MiB", float64(m.Weights)/(1<<20))
	}
	fmt.Println()
	return nil
}

func run(ctx context.Context, firstName, secondName string) error {
	first, err := auto.Open(firstName, nil)
	if err != nil {
		return err
	}
	defer first.Close()
	second, err := auto.Open(secondName, nil)
	if err != nil {
		return err
	}
	defer second.Close()

	peers := []backend.Device{second}
	return errors.Join(
		try(ctx, "whole", first, graph.Split{}),
		try(ctx, "pipeline", first, graph.Split{Peers: peers, Stages: 2}),
		try(ctx, "tensor", first, graph.Split{Peers: peers}),
		try(ctx, "tensor 3:1", first, graph.Split{Peers: peers, Shares: []float64{3, 1}}),
	)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: split DEVICE DEVICE")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
