package gpu

import (
	"context"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/dense"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/tensor"
)

// batchBytes of a weight are brought to the device and then repacked. That is
// a piece or two for each mover, and enough rows to fill the card.
const batchBytes = 16 << 20

// Load implements [backend.Device].
func (d *Device) Load(ctx context.Context, src tensor.Source, layout backend.Layout) (backend.Buffer, error) {
	size, err := src.Type().Size(src.Shape())
	if err != nil {
		return nil, d.named(err)
	}
	packing := launch.Packing{Bytes: size}
	if layout != "" {
		if len(src.Shape()) >= 2 && size > 0 {
			if packing = dense.Packing(string(layout), src.Type(), src.Shape()); packing.Name == "" {
				packing = matrix.Packing(src.Type(), src.Shape())
			}
		}
		if packing.Name != string(layout) {
			return nil, d.named(fmt.Errorf("%v%v has no layout %q", src.Type(), src.Shape(), layout))
		}
	}
	b, err := d.reserve(packing.Bytes, backend.Local)
	if err != nil {
		return nil, err
	}
	if layout == "" {
		err = d.upload(ctx, b.address, src, 0, size)
	} else {
		err = d.pack(ctx, b.address, src, size, packing)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// pack streams a weight through a staging buffer on the device.
func (d *Device) pack(ctx context.Context, packed launch.Pointer, src tensor.Source, size int64, packing launch.Packing) error {
	rows := int64(src.Shape().Elements() / src.Shape().RowLength())
	rowBytes, group := size/rows, int64(max(packing.RowGroup, 1))
	batch := min(rows, max(batchBytes/rowBytes/group, 1)*group)
	staging, err := d.takeStaging(batch * rowBytes)
	if err != nil {
		return err
	}
	defer func() { d.staging <- staging }()

	for first := int64(0); first < rows; first += batch {
		n := min(batch, rows-first)
		if err := d.upload(ctx, staging.address, src, first*rowBytes, n*rowBytes); err != nil {
			return err
		}
		b := &builder{recorder: recorder{target: d.target}}
		packing.Repack(b, staging.address, packed, int(first), int(n))
		if b.err != nil {
			return d.named(b.err)
		}
		if err := d.do(func() error { return d.enqueue(d.transfers, b.steps) }); err != nil {
			return err
		}
	}
	return d.do(d.transfers.Wait)
}

// stagingBuffers lets one weight be read while another's last pieces arrive.
const stagingBuffers = 2

// takeStaging waits for a staging buffer, which the caller must send back.
// They stay for the next weight, since freeing memory waits for the whole card.
func (d *Device) takeStaging(size int64) (*buffer, error) {
	staging := <-d.staging
	if staging != nil && staging.size >= size {
		return staging, nil
	}
	if staging != nil {
		staging.Close()
	}
	staging, err := d.reserve(size, backend.Local)
	if err != nil {
		d.staging <- nil
	}
	return staging, err
}
