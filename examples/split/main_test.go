package main

import (
	"context"
	"log"
)

func Example() {
	if err := run(context.Background(), "cpu", "cpu"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// whole      y[0] = -0.211, weights: 4 MiB
	// pipeline   y[0] = -0.211, weights: 2 MiB 2 MiB
	// tensor     y[0] = -0.211, weights: 2 MiB 2 MiB
	// tensor 3:1 y[0] = -0.211, weights: 3 MiB 1 MiB
}
