package gpu_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/tensor"
)

// must returns a function's result, and panics with its error.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

var kinds = []backend.MemoryKind{backend.Local, backend.Coherent}

func TestBuffersHoldWhatIsWritten(t *testing.T) {
	d := standin.Open(t)
	for _, kind := range kinds {
		for _, size := range []int{0, 1, 4099, 5<<20 + 3} {
			for range 2 { // the second time, pinned memory is reused
				b := must(d.Alloc(int64(size), kind))
				want := make([]byte, size)
				copy(want[size/3:], randomBytes(size/2))
				must(b.WriteAt(want[size/3:][:size/2], int64(size/3)))
				got := make([]byte, size+1)
				if n, err := b.ReadAt(got, 0); n != size || err != io.EOF || !bytes.Equal(got[:n], want) {
					t.Errorf("kind %d: reading past %d bytes gave %d and %v, or the wrong bytes", kind, size, n, err)
				}
				if (b.Bytes() != nil) != (kind == backend.Coherent) {
					t.Errorf("kind %d: Bytes is %v", kind, b.Bytes())
				}
				for _, offset := range []int64{-1, int64(size), math.MaxInt64} {
					if _, err := b.WriteAt([]byte{1}, offset); err == nil {
						t.Errorf("kind %d: a write at %d of %d bytes succeeded", kind, offset, size)
					}
				}
				must(b.WriteAt(randomBytes(size), 0))
				b.Close()
			}
		}
	}
}

func TestLackOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	d := standin.NewCard(t, standin.Options{Memory: 8 << 20}).Open(t)
	held := must(d.Alloc(5<<20, backend.Local))
	for _, size := range []int64{4 << 20, math.MaxInt64} {
		_, err := d.Alloc(size, backend.Local)
		if lack, ok := errors.AsType[*backend.MemoryError](err); !ok || lack.Needed != size || lack.Free != 3<<20 {
			t.Errorf("asking for %d bytes with 3 MiB free: %v", size, err)
		}
	}
	held.Close()
	must(d.Alloc(8<<20, backend.Local)).Close()
	if info := d.Info(); info.Memory != 8<<20 || info.FreeMemory != 8<<20 {
		t.Errorf("Info is %+v", info)
	}
}

func TestCoherentMemoryOutlivesItsDevice(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	d := card.Open(t)
	local, coherent := must(d.Alloc(64, backend.Local)), must(d.Alloc(64, backend.Coherent))
	memory := coherent.Bytes()
	d.Close()
	if n := card.Counts(); n.DeviceBytes != 0 || n.HostBytes == 0 {
		t.Errorf("after Close, the card holds %+v", n)
	}
	memory[63] = 1 // would crash if it had been freed
	for _, b := range []backend.Buffer{local, coherent} {
		if _, err := b.ReadAt(make([]byte, 1), 0); !errors.Is(err, backend.ErrClosed) {
			t.Errorf("ReadAt after the device's Close: %v", err)
		}
		if err := errors.Join(b.Close(), b.Close()); err != nil {
			t.Error(err)
		}
	}
	if _, err := d.Alloc(1, backend.Local); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("Alloc after Close: %v", err)
	}
}

func TestLoadReportsAShortSource(t *testing.T) {
	card := standin.NewCard(t, standin.Options{})
	src := must(tensor.NewSource(tensor.F32, tensor.Shape{1 << 20}, bytes.NewReader(make([]byte, 3<<20)), 0))
	_, err := card.Open(t).Load(t.Context(), src, "")
	if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), "3145728") {
		t.Errorf("Load: %v", err)
	}
	if n := card.Counts(); n.DeviceBytes != 0 {
		t.Errorf("the failed Load kept %d bytes", n.DeviceBytes)
	}
}
