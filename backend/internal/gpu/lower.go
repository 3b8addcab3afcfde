package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/plan"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A schedule is a program as one bucket runs it.
type schedule struct {
	steps  []step
	faults []error // by the index of their word
	room   room
}

// addresses says where a program's memory is.
type addresses interface {
	block() launch.Pointer
	faultWords() launch.Pointer
	bound(*op.Value) launch.Pointer
	constant(data []byte) (launch.Pointer, error)
	tensorMap(launch.Tiled) ([]byte, error)
	seat() seat
	fill(slot int, w *op.Value, p matrix.Piece) func(*driver.Stream) error
	empty(slot int) func(*driver.Stream) error
}

// measuring gives addresses that lead nowhere, to learn what a program needs.
type measuring struct {
	constants map[string]bool
	bytes     int64
}

const nowhere launch.Pointer = 1 << 40

func (*measuring) block() launch.Pointer          { return nowhere }
func (*measuring) seat() seat                     { return seat{} }
func (*measuring) faultWords() launch.Pointer     { return nowhere }
func (*measuring) bound(*op.Value) launch.Pointer { return 2 * nowhere }

// tensorMap gives bytes that are few enough for one constant, and that differ as the real ones would.
func (*measuring) tensorMap(m launch.Tiled) ([]byte, error) { return fmt.Append(nil, m), nil }

func (m *measuring) constant(data []byte) (launch.Pointer, error) {
	if !m.constants[string(data)] {
		m.constants[string(data)] = true
		m.bytes += roundUp(int64(len(data)), alignment)
	}
	return 3 * nowhere, nil
}

// lower returns the launches of the program's ops in a bucket.
func (l *layout) lower(target launch.Target, bucket bucket, at addresses) (*schedule, error) {
	b := &builder{recorder: recorder{target: target}, layout: l, arena: l.arena(bucket), bucket: bucket, at: at, tables: map[any]launch.Pointer{}, brought: map[tensor.Source]launch.Pointer{}}
	if b.arena.Size > l.counts {
		return nil, errors.New("the bucket needs more memory than was reserved")
	}
	b.openRing()
	for _, n := range b.arena.Steps {
		b.op, b.node, b.scratch, b.counters = op.Name(n.Op), n, 0, 0
		b.bring(n)
		b.fail(lowerNode(b, n))
		if b.err != nil {
			return nil, fmt.Errorf("%v: %w", n, b.err)
		}
		b.room = b.room.union(room{scratch: b.scratch, counters: b.counters})
	}
	return &schedule{b.steps, b.faults, b.room}, nil
}

// A recorder collects launches. It is all of a builder that repacking needs.
type recorder struct {
	target launch.Target
	op     string
	node   *op.Node
	steps  []step
	early  bool // whether the next launch may be
	err    error
}

func (r *recorder) Target() launch.Target { return r.target }

func (r *recorder) Launch(l launch.Launch) {
	if !r.target.Fits(l) {
		r.fail(fmt.Errorf("kernel %s would need a grid of %v blocks, which is too large", l.Kernel, l.Grid))
	}
	if l.Grid[0] > 0 {
		r.steps = append(r.steps, step{Launch: l, op: r.op, node: r.node, early: r.early})
		r.early = true
	}
}

func (r *recorder) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// A builder is the [launch.Builder] of a bucket.
type builder struct {
	recorder
	layout *layout
	arena  arena
	bucket bucket
	at     addresses

	scratch, counters int64 // what the current op has taken
	room              room
	tables            map[any]launch.Pointer
	faults            []error

	brought map[tensor.Source]launch.Pointer // the current op's streamed weights
	filled  int                              // slots of the ring, so far
}

func (b *builder) Tensor(v *op.Value) launch.Tensor {
	t := launch.Tensor{Type: v.Type, Shape: slices.Clone(v.Shape), Leading: launch.Fixed(1)}
	if b.layout.pieces[v] != nil {
		t.Data = b.brought[v.Source]
	} else if !b.arena.unstored[v] {
		t.Data = b.address(b.arena.Of(v))
	}
	if v.Dim != nil {
		t.Shape[0] = b.bucket.bound(v.Dim)
		t.Leading.Dimension = b.inBlock(b.layout.counts).Add(v.Dim.Index * wordBytes)
	} else if len(v.Shape) > 0 {
		t.Leading = launch.Fixed(v.Shape[0])
	}
	return t
}

func (b *builder) address(place plan.Place) launch.Pointer {
	if place.Bound != nil {
		return b.at.bound(place.Bound)
	}
	return b.inBlock(place.Offset)
}

func (b *builder) Scratch(bytes int) launch.Pointer {
	return b.take(b.layout.scratch, &b.scratch, bytes)
}

// Counters gives every op the same words, since each leaves them as it found them.
func (b *builder) Counters(n int) launch.Pointer {
	return b.take(b.layout.counters, &b.counters, n*wordBytes)
}

func (b *builder) Once(key any, bytes int, fill func(launch.Pointer)) launch.Pointer {
	table, filled := b.tables[key]
	if !filled {
		table = b.take(b.layout.tables, &b.room.tables, bytes)
		b.tables[key] = table
		fill(table)
		b.early = false
	}
	return table
}

func (b *builder) Constant(data []byte) launch.Pointer {
	address, err := b.at.constant(data)
	b.fail(err)
	return address
}

func (b *builder) TensorMap(m launch.Tiled) launch.Pointer {
	encoded, err := b.at.tensorMap(m)
	if b.fail(err); err != nil {
		return 0
	}
	return b.Constant(encoded)
}

func (b *builder) Fault(err error) launch.Pointer {
	word := b.at.faultWords().Add(len(b.faults) * wordBytes)
	b.faults = append(b.faults, fmt.Errorf("%s: %w", b.op, err))
	b.room.faults += wordBytes
	return word
}

// take returns the next bytes of the region that begins at start.
func (b *builder) take(start int64, used *int64, bytes int) launch.Pointer {
	address := b.inBlock(start + *used)
	*used += roundUp(int64(bytes), alignment)
	return address
}

func (b *builder) inBlock(offset int64) launch.Pointer { return b.at.block().Add(int(offset)) }
