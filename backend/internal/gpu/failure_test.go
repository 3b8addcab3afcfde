package gpu_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// use takes a device through a program's whole life.
func use(d backend.Device) error {
	l, err := newLookup(d)
	if err != nil {
		return err
	}
	return errors.Join(l.check(maxNumbers, maxPicks, 0), l.close())
}

// failEachCall makes each driver call of a device's life fail in turn, on a
// card of its own, and hands then the device with the error that came of it.
func failEachCall(t *testing.T, code driver.Code, then func(backend.Device, error)) {
	healthy := standin.NewCard(t, standin.Options{})
	if err := use(healthy.Open(t)); err != nil {
		t.Fatal(err)
	}
	for spare := range int(healthy.Counts().Calls) {
		card := standin.NewCard(t, standin.Options{})
		card.Plant("", spare, code)
		if d, err := card.TryOpen(driver.Share{}); err == nil {
			then(d, use(d))
			d.Close()
		} else if !driver.Is(err, code) {
			t.Errorf("Open: %v", err)
		}
	}
}

func TestAfterAStickyErrorEveryCallFails(t *testing.T) {
	src := must(tensor.New([]float32{1}, 1))
	failEachCall(t, standin.IllegalAddress, func(d backend.Device, first error) {
		_, allocErr := d.Alloc(1, backend.Coherent)
		_, loadErr := d.Load(t.Context(), src, "")
		for i, err := range []error{first, allocErr, loadErr, use(d)} {
			if !driver.Is(err, standin.IllegalAddress) {
				t.Errorf("call %d on %s gave %v", i, d.Info().Name, err)
			}
		}
	})
}

func TestABrokenCardsCoherentMemoryIsNotTrusted(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	l := openLookup(t, card.Open(t))
	card.Plant("cuEventRecord", 0, standin.IllegalAddress)
	for _, err := range []error{l.check(2, 2, 0), graph.Set(l.runner, l.numbers, []float32{1}), l.runner.Run(t.Context())} {
		if !driver.Is(err, standin.IllegalAddress) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAfterAnyOtherErrorTheDeviceWorks(t *testing.T) {
	failEachCall(t, driver.OutOfMemory, func(d backend.Device, first error) {
		if errors.Is(first, errWrong) {
			t.Errorf("a failed call gave no error, but a %v", first)
		}
		if err := use(d); err != nil {
			t.Errorf("after %v: %v", first, err)
		}
	})
}

func TestAProgramTooLargeIsRefusedWithTheBytes(t *testing.T) {
	card := standin.NewCard(t, standin.Options{Memory: 1 << 20})
	d := card.Open(t)
	g := graph.New()
	x := g.Input(tensor.F32, 1024)
	p, err := g.Compile(t.Context(), d, nil, x.Unsqueeze(1).Mul(x).Sum(0))
	if err == nil {
		_, err = p.NewRunner()
		p.Close()
	}
	if lack, ok := errors.AsType[*backend.MemoryError](err); !ok || lack.Needed < 4<<20 || lack.Free != 1<<20 {
		t.Errorf("a 4 MiB value on a 1 MiB card gave %v", err)
	}
	if err := use(d); err != nil {
		t.Error(err)
	}
}

func TestOpeningAndClosingLeaksNothing(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	var first standin.Counts
	d := card.Open(t)
	for i := range 50 {
		other := must(card.TryOpen(driver.Share{}))
		if err := errors.Join(use(d), use(other), other.Close()); err != nil {
			t.Fatal(err)
		}
		n := card.Counts()
		if i == 0 {
			first = n
		}
		if n.DeviceBytes != 0 || n.HostBytes != first.HostBytes || n.Handles != first.Handles {
			t.Fatalf("after round %d the card holds %+v, and after the first %+v", i, n, first)
		}
	}
	d.Close()
	eventually(t, "every device's thread has ended", func(stacks string) bool { return !strings.Contains(stacks, threadFunction) })
}
