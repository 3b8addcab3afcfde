package gpu

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/readat"
)

const (
	// pieceBytes crosses the bus in about 25 µs, so it neither delays a run's
	// start by much nor drowns in the cost of a call.
	pieceBytes = 1 << 20

	// maxMovers is how many goroutines read at once. One copies out of the page
	// cache at 2 to 5 GB/s, and the bus takes 25 to 50.
	maxMovers = 12
)

// move splits size bytes into pieces, and calls f for each with pinned memory of
// its length. The calls run in parallel, so that some read while one copies.
func (d *Device) move(ctx context.Context, size int64, f func(piece driver.Pinned, offset int64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var next atomic.Int64
	mover := func() error {
		d.movers <- struct{}{}
		defer func() { <-d.movers }()
		piece, err := d.reserve(min(size, pieceBytes), backend.Coherent)
		if err != nil {
			return err
		}
		defer piece.Close()
		for ctx.Err() == nil {
			offset := next.Add(pieceBytes) - pieceBytes
			if offset >= size {
				break
			}
			if err := f(piece.host[:min(size-offset, pieceBytes)], offset); err != nil {
				return err
			}
		}
		return nil
	}
	var movers sync.WaitGroup
	work := func() {
		if err := mover(); err != nil {
			cancel(err)
		}
	}
	for range min(launch.Blocks(int(size), pieceBytes), maxMovers, runtime.GOMAXPROCS(0)) - 1 {
		movers.Go(work)
	}
	work()
	movers.Wait()
	return context.Cause(ctx)
}

// upload copies size bytes of a reader, from start on, to the device.
func (d *Device) upload(ctx context.Context, to launch.Pointer, from io.ReaderAt, start, size int64) error {
	return d.move(ctx, size, func(piece driver.Pinned, offset int64) error {
		if err := readat.Full(from, piece, start+offset); err != nil {
			return err
		}
		return d.do(func() error {
			return cmp.Or(d.transfers.Upload(to.Add(int(offset)), piece), d.transfers.Wait())
		})
	})
}

func (d *Device) uploadBytes(to launch.Pointer, data []byte) error {
	return d.upload(context.Background(), to, bytes.NewReader(data), 0, int64(len(data)))
}

func (d *Device) download(to []byte, from launch.Pointer) error {
	return d.move(context.Background(), int64(len(to)), func(piece driver.Pinned, offset int64) error {
		err := d.do(func() error {
			return cmp.Or(d.transfers.Download(piece, from.Add(int(offset))), d.transfers.Wait())
		})
		if err == nil {
			copy(to[offset:], piece)
		}
		return err
	})
}
