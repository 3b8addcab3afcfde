package backendtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// check runs the case on a device and on the reference.
func (b *builder) check(ctx context.Context, device backend.Device) (err error) {
	if b.finish(); device.Info().BFloat16 && b.roundsToF16() {
		b.tolerance *= brainTolerance / halfTolerance
	}
	t := &trial{builder: b, buffers: map[*op.Value]backend.Buffer{}, expected: map[*op.Value]op.Array{}}
	defer func() {
		for _, c := range slices.Backward(t.opened) {
			err = errors.Join(err, c.Close())
		}
	}()
	if err := t.compile(ctx, device); err != nil {
		return err
	}
	for run, counts := range b.runs {
		if err := t.run(ctx, run, counts); err != nil {
			return fmt.Errorf("run %d with counts %v: %w", run, counts, err)
		}
	}
	return nil
}

// roundsToF16 reports whether the case's tolerance stands for F16 operands in its products.
func (b *builder) roundsToF16() bool {
	narrow := b.program.Precision == op.PrecisionHalf
	for _, v := range b.program.Bound() {
		if v.Source == nil && !op.IsMatrix(v) || v.Type == tensor.F32 || v.Type == tensor.I32 {
			continue
		}
		if narrow = v.Type == tensor.F16; !narrow {
			return false
		}
	}
	return narrow && b.tolerance >= halfTolerance
}

// A trial is a case on a device.
type trial struct {
	*builder
	executable backend.Executable
	buffers    map[*op.Value]backend.Buffer
	opened     []io.Closer
	expected   map[*op.Value]op.Array
}

func (t *trial) compile(ctx context.Context, device backend.Device) error {
	p := &t.program
	for _, n := range p.Nodes {
		if !device.Supports(n) {
			return fmt.Errorf("%v: %w", n, errors.ErrUnsupported)
		}
	}
	plan, err := device.Plan(p)
	if err != nil {
		return err
	}
	for _, v := range p.Bound() {
		storage, ok := plan.Storage[v]
		if !ok || v.Source == nil && storage.Bytes < v.Bytes() {
			return fmt.Errorf("the plan gives %v only %d bytes", v, storage.Bytes)
		}
		if err := t.bind(ctx, device, v, storage); err != nil {
			return err
		}
	}
	if t.executable, err = device.Compile(p, t.buffers); err == nil {
		t.opened = append(t.opened, t.executable)
	}
	return err
}

func (t *trial) bind(ctx context.Context, device backend.Device, v *op.Value, storage backend.Storage) (err error) {
	if v.Source != nil {
		t.buffers[v], err = device.Load(ctx, v.Source, storage.Layout)
	} else {
		t.buffers[v], err = device.Alloc(storage.Bytes, storage.Kind)
	}
	if err != nil {
		return err
	}
	t.opened = append(t.opened, t.buffers[v])
	if v.State != nil {
		t.expected[v] = op.NewArray(v.Type, v.Shape)
	}
	if op.IsOpaque(v) && !op.IsMatrix(v) {
		infinityAndNaN := []byte{0x00, 0x7c, 0xff, 0x7f}
		_, err = t.buffers[v].WriteAt(bytes.Repeat(infinityAndNaN, int(storage.Bytes/4)), 0)
	}
	return err
}

// poison is NaN as F32, and far out of range as an index.
var poison = []byte{0xad, 0xde, 0xff, 0x7f}

// write puts data at the start of v's buffer, and poison in the rest.
func (t *trial) write(v *op.Value, data []byte) error {
	whole := bytes.Repeat(poison, v.Shape.Elements())
	copy(whole, data)
	_, err := t.buffers[v].WriteAt(whole, 0)
	return err
}

func (t *trial) run(ctx context.Context, run int, counts []int) error {
	p := &t.program
	for _, v := range p.Inputs {
		a := op.NewArray(v.Type, v.ShapeAt(counts))
		t.fills[v](run, a)
		data := must(a.Tensor())
		t.expected[v] = must(op.ReadArray(data)) // rounded, as the device sees it
		if err := t.write(v, data.Bytes()); err != nil {
			return err
		}
	}
	for _, v := range p.Outputs {
		if err := t.write(v, nil); err != nil {
			return err
		}
	}

	err := t.executable.Start(ctx, counts)
	if err == nil {
		err = t.executable.Wait()
	}
	if want := op.Interpret(p, counts, t.expected); want != nil {
		if !errors.Is(err, backend.ErrIndex) {
			return fmt.Errorf("got the error %v, want ErrIndex as in: %v", err, want)
		}
		return nil
	}
	if err != nil {
		return err
	}

	for i, v := range slices.Concat(p.Outputs, p.States) {
		if op.IsOpaque(v) {
			continue
		}
		got, err := op.ReadArray(must(tensor.NewSource(v.Type, v.ShapeAt(counts), t.buffers[v], 0)))
		if err == nil {
			err = t.compare(got, t.expected[v])
		}
		if err != nil {
			return fmt.Errorf("result %d, %v: %w", i, v, err)
		}
	}
	return nil
}

// enoughForStatistics is the number of elements whose root mean square is steady.
const enoughForStatistics = 256

func (b *builder) compare(got, want op.Array) error {
	tolerance, width := b.tolerance, max(want.Shape.RowLength(), 1)
	if want.Type == tensor.I32 {
		tolerance = exact
	}
	typical, squares := b.typical, 0.0
	for i, w := range want.Data {
		if b.typical == 0 && i%width == 0 {
			typical = rootMeanSquare(want.Data[i : i+width])
		}
		g := got.Data[i]
		if g == w || math.IsNaN(g) && math.IsNaN(w) {
			continue
		}
		relative := math.Abs(g-w) / (math.Abs(w) + typical)
		if !(relative <= tolerance) {
			return fmt.Errorf("element %d of row %d is %g, want %g (error %.2g, tolerance %g)", i%width, i/width, g, w, relative, tolerance)
		}
		squares += relative * relative
	}
	if rms := math.Sqrt(squares / float64(len(want.Data))); len(want.Data) >= enoughForStatistics && rms > tolerance/3 {
		return fmt.Errorf("the errors' root mean square is %.2g, over a third of the tolerance %g", rms, tolerance)
	}
	return nil
}

func rootMeanSquare(row []float64) float64 {
	sum := 0.0
	for _, x := range row {
		sum += x * x
	}
	return math.Sqrt(sum / float64(len(row)))
}
