package graph_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

func negation(t *testing.T, device backend.Device, n int) (p *graph.Program, x, y graph.Value) {
	g := graph.New()
	x = g.Input(tensor.F32, n)
	y = x.Neg()
	p = must(g.Compile(t.Context(), device, nil, y))
	t.Cleanup(func() { p.Close() })
	return p, x, y
}

func TestAStaleViewHarmsNoOtherRunner(t *testing.T) {
	for _, n := range []int{4, 1 << 20} {
		p, x, y := negation(t, openCPU(t), n)
		old := must(p.NewRunner())
		views := [][]float32{must(graph.View[float32](old, x)), must(graph.View[float32](old, y))}
		check(t, old.Close())
		r := must(p.NewRunner())
		run(t, r, x, filled(1, n))
		for _, view := range views {
			for i := range view {
				view[i] = 7
			}
		}
		wantClose(t, must(r.Tensor(y)), filled(-1, n), 0)
		wantClose(t, must(r.Tensor(x)), filled(1, n), 0)
		check(t, r.Close())
	}
}

func TestADroppedRunnerIsFreed(t *testing.T) {
	device := &refdevice.Device{}
	p, _, _ := negation(t, device, 4)
	must(p.NewRunner())
	for deadline := time.Now().Add(time.Minute); device.Buffers.Load() > 0; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("%d buffers are still open", device.Buffers.Load())
		}
	}
}

func TestDroppedRunnersMakeRoomButKeepTheirViews(t *testing.T) {
	const n = 1 << 18
	device := must(cpu.Open(&cpu.Options{Memory: 16 << 20}))
	defer device.Close()
	p, x, y := negation(t, device, n)
	view := func() []float32 {
		r := must(p.NewRunner())
		run(t, r, x, filled(3, n))
		return must(graph.View[float32](r, y))
	}()
	for range 50 {
		r, err := p.NewRunner()
		check(t, err)
		run(t, r, x, filled(1, n))
	}
	wantClose(t, must(tensor.New(view, n)), filled(-3, n), 0)
}
