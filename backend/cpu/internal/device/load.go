package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/linear"
	"github.com/heddle/heddle/backend/cpu/internal/ops"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/tensor"
)

// panels is the layout of package matrix.
const panels backend.Layout = "panels"

// batchBytes is about how much a loader does between looks at its context, and
// the least that is worth a loader.
const batchBytes = 1 << 20

// A transfer turns a source into a buffer, in units that are independent.
type transfer struct {
	sourceBytes, units int
	unitIn, unitOut    int

	// newConverter returns a function for one goroutine's use. It is nil for a copy.
	newConverter func() func(out, in []byte)
}

func (d *Device) newTransfer(t tensor.Type, shape tensor.Shape, layout backend.Layout) (transfer, error) {
	size, err := t.Size(shape)
	if err != nil {
		return transfer{}, err
	}
	if layout == "" {
		return transfer{sourceBytes: int(size), units: int(size), unitIn: 1, unitOut: 1}, nil
	}
	if layout == panels && len(shape) == 2 && size > 0 {
		if k := linear.Kernels(t, shape[1], d.level); k != nil {
			g, rows := k.Geometry(), shape[0]
			return transfer{int(size), step.Ceil(rows, g.PanelRows), int(size) / rows * g.PanelRows, g.PanelBytes, k.Packer}, nil
		}
	}
	if f := ops.NewFilters(string(layout), t, shape, d.level); f != nil {
		units, in, out := f.Units()
		return transfer{int(size), units, in, out, f.Packer}, nil
	}
	return transfer{}, fmt.Errorf("%s has no layout %q for %v%v", name, layout, t, shape)
}

func (t transfer) bytes() int64 { return int64(t.units) * int64(t.unitOut) }

// Load implements [backend.Device]. It has goroutines of its own, so that a slow
// disk never holds up the workers.
func (d *Device) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (backend.Buffer, error) {
	t, err := d.newTransfer(src.Type(), src.Shape(), layout)
	if err != nil {
		return nil, err
	}
	b, err := d.Alloc(t.bytes(), backend.Local)
	if err != nil {
		return nil, err
	}
	// Each loader has one stretch. Two that touched a huge page at the same time
	// would each have the kernel clear one.
	batch := step.Ceil(batchBytes, t.unitOut)
	share := max(step.Ceil(t.units, d.pool.Workers()), batch)
	var loaders sync.WaitGroup
	failures := make([]error, step.Ceil(t.units, share))
	for i := range failures {
		loaders.Go(func() {
			move := t.mover(b.Bytes(), src)
			first, end := step.Part(i, t.units, share)
			for ; first < end && failures[i] == nil && ctx.Err() == nil; first += batch {
				failures[i] = move(first, min(first+batch, end))
			}
		})
	}
	loaders.Wait()
	if err := cmp.Or(cmp.Or(failures...), ctx.Err()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// mover returns a function that transfers the units in [first, end).
func (t transfer) mover(dst []byte, src io.ReaderAt) func(first, end int) error {
	if t.newConverter == nil {
		return func(first, end int) error { return readFull(src, dst[first:end], first) }
	}
	convert, unit := t.newConverter(), make([]byte, min(t.unitIn, t.sourceBytes))
	return func(first, end int) error {
		for i := first; i < end; i++ {
			in := unit[:min(t.unitIn, t.sourceBytes-i*t.unitIn)]
			if err := readFull(src, in, i*t.unitIn); err != nil {
				return err
			}
			convert(dst[i*t.unitOut:][:t.unitOut], in)
		}
		return nil
	}
}

func readFull(src io.ReaderAt, p []byte, offset int) error {
	_, err := io.ReadFull(io.NewSectionReader(src, int64(offset), int64(len(p))), p)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return err
}
