package backendtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func (s *suite) seam() {
	*s = append(*s,
		testCase{name: "Device/Info", check: checkInfo},
		testCase{name: "Device/UnknownOp", check: checkUnknownOp},
		testCase{name: "Device/Buffer", check: checkBuffer},
		testCase{name: "Device/OutOfMemory", check: checkOutOfMemory},
		testCase{name: "Device/ShortSource", check: checkShortSource},
	)
}

func checkInfo(_ context.Context, device backend.Device) error {
	if info := device.Info(); info.Name == "" || info.FreeMemory > info.Memory {
		return fmt.Errorf("want a name, and no more free memory than there is: %+v", info)
	}
	return nil
}

func checkUnknownOp(_ context.Context, device backend.Device) error {
	type later struct{}
	x, y := op.Value{Shape: tensor.Shape{4}}, op.Value{Shape: tensor.Shape{4}}
	if device.Supports(&op.Node{Op: later{}, In: []*op.Value{&x}, Out: []*op.Value{&y}}) {
		return errors.New("the device claims an op that it cannot know")
	}
	return nil
}

func checkBuffer(_ context.Context, device backend.Device) (err error) {
	const size, offset = 1001, 333
	buffer, err := device.Alloc(size, backend.Local)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()

	want, got := make([]byte, size), bytes.Repeat([]byte{1}, size)
	copy(want[offset:], "heddle")
	if _, err := buffer.WriteAt(want[offset:offset+6], offset); err != nil {
		return err
	}
	if _, err := buffer.ReadAt(got, 0); err != nil {
		return err
	}
	if host := buffer.Bytes(); !slices.Equal(got, want) || host != nil && !bytes.HasPrefix(host, want) {
		return errors.New("a new buffer must hold zeros and what was written")
	}
	for _, outside := range []int64{-1, 1 << 40} {
		_, readErr := buffer.ReadAt(got, outside)
		_, writeErr := buffer.WriteAt(got, outside)
		if readErr == nil || writeErr == nil {
			return fmt.Errorf("a copy at offset %d gave no error", outside)
		}
	}
	return nil
}

func checkOutOfMemory(ctx context.Context, device backend.Device) error {
	_, err := device.Alloc(1<<55, backend.Local)
	if _, ok := errors.AsType[*backend.MemoryError](err); !ok {
		return fmt.Errorf("allocating 32 PiB gave %v, want a MemoryError", err)
	}
	return checkBuffer(ctx, device)
}

func checkShortSource(ctx context.Context, device backend.Device) error {
	short := must(tensor.NewSource(tensor.F32, tensor.Shape{100}, bytes.NewReader(make([]byte, 399)), 0))
	buffer, err := device.Load(ctx, short, "")
	if err == nil {
		return errors.Join(errors.New("loading a source that ends early gave no error"), buffer.Close())
	}
	return nil
}
