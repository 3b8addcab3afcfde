package mpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/mpi"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

// Start this with mpirun. Each rank holds a part of every layer.
func Example() {
	ctx := context.Background()
	world, err := mpi.Init(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	file, err := gguf.Open("model.gguf")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	if world.Rank > 0 {
		if err := world.Serve(ctx, device, file); err != nil {
			log.Fatal(err)
		}
		return
	}
	devices, err := world.Devices(ctx, device, file)
	if err != nil {
		log.Fatal(err)
	}
	m, err := llm.Load(ctx, file, &llm.Options{Devices: devices, Split: llm.Split{Tensor: true}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	for piece, err := range m.Generate(ctx, "Once upon a time", nil) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(piece.Text)
	}
}
