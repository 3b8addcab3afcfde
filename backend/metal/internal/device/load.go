//go:build (darwin || linux) && (amd64 || arm64)

package device

import (
	"context"
	"fmt"
	"io"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/metal/internal/lower"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// packedRows is the layout of the matrices, and stacks of them, that keep their file type.
const packedRows backend.Layout = "rows"

// loadBytes is about how much of a weight is read at once.
const loadBytes = 2 << 20

// Load implements [backend.Device]. Weights are shared buffers, which the GPU reads
// as quickly as private ones, so they are packed straight into place.
func (d *Device) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (_ backend.Buffer, err error) {
	t, shape := src.Type(), src.Shape()
	size, err := t.Size(shape)
	if err != nil {
		return nil, err
	}
	rows, fileRow, packedRow := size, int64(1), int64(1)
	var pack func(packed, row []byte)
	if layout != "" {
		if layout != packedRows || len(shape) < 2 || size == 0 || !quant.Supported(t) {
			return nil, fmt.Errorf("%s has no layout %q for %v%v", name, layout, t, shape)
		}
		columns := shape.RowLength()
		rows, pack = int64(shape.Elements()/columns), lower.NewPacker(t, columns)
		fileRow, packedRow = size/rows, int64(lower.RowBytes(t, columns))
	}
	loaded, err := d.Alloc(rows*packedRow, backend.Coherent)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			loaded.Close()
		}
	}()

	step := min(max(loadBytes/fileRow, 1), rows)
	file, chunk := io.NewSectionReader(src, 0, size), make([]byte, step*fileRow)
	for first := int64(0); first < rows; first += step {
		count := min(step, rows-first)
		if _, err := io.ReadFull(file, chunk[:count*fileRow]); err != nil {
			return nil, fmt.Errorf("read %v%v: %w", t, shape, err)
		}
		if err := d.use(func(*objc.Pool) error {
			memory := loaded.(*buffer).memory[first*packedRow:]
			if pack == nil {
				copy(memory, chunk[:count])
			}
			for i := int64(0); pack != nil && i < count; i++ {
				pack(memory[i*packedRow:][:packedRow], chunk[i*fileRow:][:fileRow])
			}
			return ctx.Err()
		}); err != nil {
			return nil, err
		}
	}
	return loaded, nil
}
