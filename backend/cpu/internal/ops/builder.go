package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A builder lowers one node.
type builder struct {
	*step.Builder
	*op.Node
	k    *vec.Kernels
	name string // of the steps that it adds
}

func newBuilder(b *step.Builder, n *op.Node) builder {
	return builder{b, n, vec.New(b.ISA), op.Name(n.Op)}
}

// rounds reports whether the node's products, which have no narrow weight, round their operands to BF16.
func (b builder) rounds() bool { return b.Rounds(tensor.F32) }

// floats returns the memory of a value of either computed type, or nil for none.
func (b builder) floats(v *op.Value) []float32 {
	if v == nil {
		return nil
	}
	return step.Value[float32](b.Builder, v)
}

func (b builder) ints(v *op.Value) []int32 { return step.Value[int32](b.Builder, v) }

func (b builder) scratch(n int) []float32 { return step.Scratch[float32](b.Builder, n) }

func (b builder) workerScratch(n int) [][]float32 { return step.WorkerScratch[float32](b.Builder, n) }

// itemElements is how many elements make an item of a step that memory bounds:
// a few microseconds of work.
const itemElements = 8 << 10

// eachRange adds a step that covers a run's units in ranges. A unit takes about
// as long as reading and writing cost elements.
func (b builder) eachRange(units func(counts []int) int, cost int, do func(worker, lo, hi int)) {
	total, size := 0, max(1, itemElements/cost)
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			total = units(counts)
			return step.Work{Items: step.Ceil(total, size), Bytes: 2 * 4 * int64(total) * int64(cost)}
		},
		Task: func(worker, item int) {
			lo, hi := step.Part(item, total, size)
			do(worker, lo, hi)
		},
	})
}

// eachRow is eachRange for one unit at a time.
func (b builder) eachRow(rows func(counts []int) int, cost int, do func(worker, row int)) {
	b.eachRange(rows, cost, func(worker, lo, hi int) {
		for row := lo; row < hi; row++ {
			do(worker, row)
		}
	})
}

// runsOf counts v in runs of n elements.
func runsOf(v *op.Value, n int) func(counts []int) int {
	return func(counts []int) int { return v.Elements(counts) / n }
}

func rowOf[E any](s []E, row, n int) []E { return s[row*n : (row+1)*n] }

func matrix(data []float32, stride int) vec.Matrix { return vec.Matrix{Data: data, Stride: stride} }

// An interval is the integers from lo up to hi.
type interval struct{ lo, hi int }

func (i interval) len() int    { return i.hi - i.lo }
func (i interval) empty() bool { return i.hi <= i.lo }

func (i interval) within(bounds interval) interval {
	return interval{max(i.lo, bounds.lo), min(i.hi, bounds.hi)}
}

// part returns the i'th piece of the given size of the integers below n.
func part(i, n, size int) interval {
	lo, hi := step.Part(i, n, size)
	return interval{lo, hi}
}
