package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// linesAlong describes the lines of the operand along an axis, with the bounds of their number and size.
func (l lowering) linesAlong(axis int) (_ lines, count, size int) {
	x := l.In[0]
	inner := x.Shape[axis+1:].Elements()
	all, along := l.axes(x, 0, axis).times(inner), l.axis(x, axis)
	return lines{all.Count, along.Count, uint32(inner)}, all.bound, along.bound
}

func (l lowering) reduce(o op.Reduce) {
	const (
		leastShare   = 4   // elements of a thread, below which merging outweighs reading
		sliceShare   = 64  // likewise, before a line is worth dividing among blocks
		maxSlices    = 128 // which one block merges in turn
		partialBytes = 8
	)
	along, count, size := l.linesAlong(o.Axis)
	team := min(ceilPowerOfTwo(launch.Blocks(max(size, 1), leastShare)), blockThreads)
	if along.Inner > 1 {
		team = min(team, blockThreads/min(ceilPowerOfTwo(int(along.Inner)), l.Target().Wave))
	}
	blocks := launch.Blocks(count, blockThreads/team)
	slices := max(min(size/team/sliceShare, 4*l.Target().Multiprocessors/max(blocks, 1), maxSlices), 1)
	p := reduceParams{X: l.in(0), Out: l.out(0), Lines: along, Kind: int32(o.Kind), Team: uint32(team)}
	if slices > 1 {
		p.Partials, p.Arrivals = l.Scratch(slices*blocks*blockThreads*partialBytes), l.Counters(blocks)
	}
	l.launchMain(launch.Launch{Module: "ops/reduce", Kernel: "reduce", Grid: launch.Grid{blocks, slices}, Threads: blockThreads, Params: p})
}

func (l lowering) cumSum(o op.CumSum) {
	along, count, size := l.linesAlong(o.Axis)
	p := cumSumParams{l.in(0), l.out(0), along}
	// A thread for each line reads well only across lines, and only if there are many.
	if size >= l.Target().Wave && (along.Inner == 1 || count < size) {
		l.launchMain(looping(l, "reduce", "cumsum_by_block", count, l.threadsFor(size), p))
	} else {
		l.launchMain(spreading(l, "reduce", "cumsum_by_thread", count, p))
	}
}

func (l lowering) softmax() {
	rows, length := l.rows(l.In[0]), l.In[0].Shape.RowLength()
	l.launchMain(looping(l, "softmax", "softmax", rows.bound, l.rowThreads(length), softmaxParams{l.in(0), l.out(0), rows.Count, uint32(length)}))
}
