package main

import (
	"context"
	"log"

	"github.com/heddle/heddle/backend/cpu"
)

func Example() {
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	if err := run(context.Background(), device); err != nil {
		log.Fatal(err)
	}
	// Output:
	// coherent memory: unified; page faults: false
	// local [1 4 9]
	// coherent [1 4 9]
}
