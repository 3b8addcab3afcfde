package gpu_test

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestManagedMemoryIsOptIn(t *testing.T) {
	d := standin.Open(t)
	if _, err := d.Alloc(1, backend.Managed); err == nil || slices.Contains(d.Info().Kinds, backend.Managed) {
		t.Errorf("Alloc gave %v, and the kinds are %v", err, d.Info().Kinds)
	}
}

func TestManagedMemoryIsNotOversubscribedUnlessAsked(t *testing.T) {
	for _, asked := range []bool{false, true} {
		d := standin.NewCard(t, standin.Options{Memory: 8 << 20, Managed: true, Oversubscribe: asked}).Open(t)
		pages := must(d.Alloc(5<<20, backend.Managed))
		for _, side := range []backend.Side{backend.DeviceSide, backend.HostSide} {
			if err := pages.(backend.Migrator).Prefetch(side); err != nil {
				t.Fatal(err)
			}
			must(d.Alloc(3<<20, backend.Local)).Close()
		}
		for _, kind := range []backend.MemoryKind{backend.Managed, backend.Local} {
			b, err := d.Alloc(4<<20, kind)
			if lack, _ := errors.AsType[*backend.MemoryError](err); asked && err != nil || !asked && (lack == nil || lack.Free != 3<<20) {
				t.Errorf("oversubscribing with %v memory, asked %v: %v", kind, asked, err)
			}
			if err == nil {
				b.Close()
			}
		}
		pages.Close()
		if free := d.Info().FreeMemory; free != 8<<20 {
			t.Errorf("%d bytes are free at the end", free)
		}
	}
}

func TestHintsReachTheDriver(t *testing.T) {
	card := standin.NewCard(t, standin.Options{Managed: true})
	b := must(card.Open(t).Alloc(4096, backend.Managed))
	pages := b.(backend.Migrator)
	for _, c := range []struct {
		advice backend.Advice
		side   backend.Side
		want   [3]int64
	}{
		{backend.ReadMostly, backend.DeviceSide, [3]int64{1, 0, 4096}},
		{backend.PreferHost, backend.HostSide, [3]int64{0, -1, 0}},
		{backend.PreferDevice, backend.DeviceSide, [3]int64{0, 1, 4096}},
		{backend.NoAdvice, backend.DeviceSide, [3]int64{0, 0, 4096}},
	} {
		err := cmp.Or(pages.Advise(c.advice), pages.Prefetch(c.side))
		if n := card.Counts(); err != nil || [3]int64{n.ReadMostly, n.PreferredSide, n.DeviceBytes} != c.want {
			t.Errorf("%+v gave %v and %+v", c, err, n)
		}
	}
	b.Close()
	if err := pages.Prefetch(backend.HostSide); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("Prefetch after Close: %v", err)
	}
}

func TestRunsUseTheHostsOwnBytes(t *testing.T) {
	d := standin.NewCard(t, standin.Options{Managed: true}).Open(t)
	for _, kind := range d.Info().Kinds {
		g := graph.New()
		x := g.Input(tensor.F32, 3)
		y := x.Neg()
		p := must(g.Compile(t.Context(), d, &graph.Options{Memory: kind}, y))
		r := must(p.NewRunner())
		input := must(graph.View[float32](r, x))
		copy(input, []float32{1, 2, 3})
		if err := cmp.Or(graph.Set(r, x, input), r.Run(t.Context())); err != nil || !slices.Equal(must(graph.View[float32](r, y)), []float32{-1, -2, -3}) {
			t.Errorf("%v memory: %v", kind, err)
		}
		// A view may outlive its runner, which therefore leaves these open.
		viewed := []backend.Buffer{must(r.Buffer(x)), must(r.Buffer(y))}
		r.Close()
		p.Close()
		for _, b := range viewed {
			b.Close()
		}
	}
}

func TestDevicesNameTheMemoryThatTheyShare(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	first, second, other := card.Open(t).Info(), card.Open(t).Info(), standin.NewCard(t, standin.Options{}).Open(t).Info()
	if first.Pool == "" || first.Pool != second.Pool || first.Pool == other.Pool {
		t.Errorf("one card has the pools %q and %q, and another %q", first.Pool, second.Pool, other.Pool)
	}

	// The driver's count of free memory is far from the host's, which is the one that holds.
	const memory = 1 << 50
	integrated := standin.NewCard(t, standin.Options{Integrated: true, Memory: memory}).Open(t).Info()
	if integrated.Pool != backend.HostPool || integrated.FreeMemory <= 0 || integrated.FreeMemory > memory/2 {
		t.Errorf("an integrated card has %d bytes free in the pool %q", integrated.FreeMemory, integrated.Pool)
	}
}
