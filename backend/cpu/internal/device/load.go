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
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/tensor"
)

// batchBytes is about how much a loader does between looks at its context, and
// the least that is worth a loader.
const batchBytes = 1 << 20

// A transfer turns a source into a buffer, in units that are independent. The
// source is one or more equal parts, such as the matrices of experts, and the last
// unit of each may be short.
type transfer struct {
	parts, partBytes int
	unitIn, unitOut  int

	// newConverter returns a function for one goroutine's use. It is nil for a copy.
	newConverter func() func(out, in []byte)
}

func (d *Device) newTransfer(t tensor.Type, shape tensor.Shape, layout backend.Layout) (transfer, error) {
	size, err := t.Size(shape)
	if err != nil {
		return transfer{}, err
	}
	if layout == "" {
		return transfer{parts: 1, partBytes: int(size), unitIn: 1, unitOut: 1}, nil
	}
	if axis := len(shape) - 2; axis >= 0 && size > 0 {
		if k := linear.KernelsIn(layout, t, shape.RowLength(), d.level); k != nil {
			g, matrices := k.Geometry(), shape[:axis].Elements()
			matrixBytes := int(size) / matrices
			return transfer{matrices, matrixBytes, matrixBytes / shape[axis] * g.PanelRows, g.PanelBytes, k.Packer}, nil
		}
	}
	if f := ops.NewFilters(string(layout), t, shape, d.level); f != nil {
		_, in, out := f.Units()
		return transfer{1, int(size), in, out, f.Packer}, nil
	}
	return transfer{}, fmt.Errorf("%s has no layout %q for %v%v", name, layout, t, shape)
}

func (t transfer) partUnits() int { return step.Ceil(t.partBytes, t.unitIn) }
func (t transfer) units() int     { return t.parts * t.partUnits() }
func (t transfer) bytes() int64   { return int64(t.units()) * int64(t.unitOut) }

// Load implements [backend.Device]. It has goroutines of its own, so that a slow
// disk never holds up the workers.
func (d *Device) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (backend.Buffer, error) {
	t, err := d.newTransfer(src.Type(), src.Shape(), layout)
	if err != nil {
		return nil, err
	}
	b, err := d.newBuffer(t.bytes(), d.weights.NewRegion)
	if err != nil {
		return nil, err
	}
	// Each loader has one stretch. Two that touched a huge page at the same time
	// would each have the kernel clear one.
	batch := step.Ceil(batchBytes, t.unitOut)
	share := max(step.Ceil(t.units(), d.pool.Workers()), batch)
	var loaders sync.WaitGroup
	failures := make([]error, step.Ceil(t.units(), share))
	for i := range failures {
		loaders.Go(func() {
			move := t.mover(b.Bytes(), src)
			first, end := step.Part(i, t.units(), share)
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
		return func(first, end int) error { return readat.Full(src, dst[first:end], int64(first)) }
	}
	convert, unit := t.newConverter(), make([]byte, min(t.unitIn, t.partBytes))
	return func(first, end int) error {
		for i := first; i < end; i++ {
			lo, hi := step.Part(i%t.partUnits(), t.partBytes, t.unitIn)
			in := unit[:hi-lo]
			if err := readat.Full(src, in, int64(i/t.partUnits()*t.partBytes+lo)); err != nil {
				return err
			}
			convert(dst[i*t.unitOut:][:t.unitOut], in)
		}
		return nil
	}
}
