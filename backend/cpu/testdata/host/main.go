// Host uses the CPU from a thread of C, while it is profiled and preempted, and prints
// the instruction set. Its argument is the size of that thread's own signal stack, or 0.
package main

// void computeOnThread(long size);
import "C"

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"time"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

func main() {
	check(pprof.StartCPUProfile(io.Discard))
	C.computeOnThread(C.long(must(strconv.Atoi(os.Args[1]))))
}

//export compute
func compute() {
	const tokens, size = 64, 512
	ctx, device := context.Background(), must(cpu.Open(&cpu.Options{Threads: 2}))
	ones, data := slices.Repeat([]float32{1}, size*size), make([]byte, must(tensor.Q4_0.Size(tensor.Shape{size, size})))
	check(quant.Quantize(tensor.Q4_0, data, ones))
	g := graph.New()
	x := g.Input(tensor.F32, tokens, size)
	y := x.Linear(g.Weight(must(tensor.FromBytes(tensor.Q4_0, data, size, size))))
	r := must(must(g.Compile(ctx, device, nil, y)).NewRunner())
	check(graph.Set(r, x, ones[:tokens*size]))
	for start := time.Now(); time.Since(start) < 200*time.Millisecond; {
		check(r.Run(ctx))
		if got := must(graph.Get[float32](r, y, nil)); slices.Min(got) < size-0.01 || slices.Max(got) > size+0.01 {
			panic("a wrong result")
		}
	}
	fmt.Print(device.Info().Features[0])
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
