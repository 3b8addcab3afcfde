package graph_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// A countedSource counts the bytes that are read from it.
type countedSource struct {
	tensor.Source
	read atomic.Int64
}

func (c *countedSource) ReadAt(p []byte, offset int64) (int, error) {
	c.read.Add(int64(len(p)))
	return c.Source.ReadAt(p, offset)
}

func filled(x float32, shape ...int) *tensor.Tensor {
	return must(tensor.New(slices.Repeat([]float32{x}, tensor.Shape(shape).Elements()), shape...))
}

// rowSums multiplies each sum along the last axis by a weight of ones [4, 1].
func rowSums(weight tensor.Source, builds *atomic.Int64) func(*graph.Graph, []graph.Value) ([]graph.Value, error) {
	return func(g *graph.Graph, in []graph.Value) ([]graph.Value, error) {
		builds.Add(1)
		return []graph.Value{in[0].Abs().Sum(-1).Unsqueeze(-1).Linear(g.Weight(weight))}, nil
	}
}

func TestACacheKeepsTheLatestShapesOverOneWeight(t *testing.T) {
	cache, weight := graph.NewProgramCache(openCPU(t), nil, 2), &countedSource{Source: filled(1, 4, 1)}
	var builds atomic.Int64
	for i, step := range []struct{ length, builds int }{{1, 1}, {2, 2}, {1, 2}, {3, 3}, {1, 3}, {2, 4}} {
		out := must(cache.Run(t.Context(), nil, rowSums(weight, &builds), filled(2, 1, step.length)))
		if wantClose(t, out[0], filled(float32(2*step.length), 1, 4), 0); builds.Load() != int64(step.builds) {
			t.Errorf("after call %d there were %d builds, want %d", i, builds.Load(), step.builds)
		}
	}
	if check(t, cache.Close()); weight.read.Load() != 16 {
		t.Errorf("%d bytes were read of a weight of 16", weight.read.Load())
	}
	if _, err := cache.Run(t.Context(), nil, rowSums(weight, &builds), filled(2, 1, 1)); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("a closed cache gives %v", err)
	}
}

func TestCachedProgramsShareTheirScratch(t *testing.T) {
	// Each program needs two megabytes for its input and its scratch.
	device := must(cpu.Open(&cpu.Options{Memory: 16 << 20}))
	defer device.Close()
	cache := graph.NewProgramCache(device, nil, 32)
	defer cache.Close()
	weight := filled(1, 4, 1)
	for length := 1 << 18; length < 1<<18+32; length++ {
		out, err := cache.Run(t.Context(), nil, rowSums(weight, new(atomic.Int64)), filled(1, 1, length))
		check(t, err)
		wantClose(t, out[0], filled(float32(length), 1, 4), 0)
	}
}

func TestConcurrentCallsOfACache(t *testing.T) {
	cache, weight := graph.NewProgramCache(openCPU(t), nil, 3), filled(1, 4, 1)
	defer cache.Close()
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 30 {
				length := 1 + (caller+i)%5*10_000 // the longer ones share buffers
				out, err := cache.Run(t.Context(), nil, rowSums(weight, new(atomic.Int64)), filled(float32(caller), 2, length))
				if err != nil || !slices.Equal(out[0].Bytes(), filled(float32(caller*length), 2, 4).Bytes()) {
					t.Errorf("caller %d, length %d: got %v, %v", caller, length, out, err)
				}
			}
		})
	}
	callers.Wait()
}

func TestACacheOutlivesAFailedCall(t *testing.T) {
	cache, x := graph.NewProgramCache(openCPU(t), nil, 0), filled(1, 1, 2)
	defer cache.Close()
	good := rowSums(filled(1, 4, 1), new(atomic.Int64))
	_, err := cache.Run(t.Context(), nil, func(g *graph.Graph, in []graph.Value) ([]graph.Value, error) {
		return []graph.Value{g.State(graph.NewState(tensor.F32, 1, 2)).Store(in[0]).Neg()}, nil
	}, x)
	wantError(t, err, "cannot have a State")
	_, err = cache.Run(t.Context(), []int{1}, good, x)
	wantError(t, err, "not comparable")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := cache.Run(cancelled, nil, good, x); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantClose(t, must(cache.Run(t.Context(), nil, good, x))[0], filled(2, 1, 4), 0)
}
