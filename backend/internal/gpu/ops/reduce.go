package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// The kernels' kinds of reduction, for those of op.Reduce and for the functions that fold integers.
var (
	reductions = map[op.Reduction]int32{
		op.ReduceSum: reduceSum, op.ReduceMean: reduceMean, op.ReduceMax: reduceMax, op.ReduceMin: reduceMin, op.ReduceArgMax: reduceArgMax,
	}
	integerFolds = map[op.Func]int32{op.Add: reduceIntegerSum, op.Mul: reduceIntegerProduct, op.Min: reduceIntegerMin, op.Max: reduceIntegerMax}
)

func (l lowering) fold(o op.Fold) {
	kind := int32(reduceProduct)
	if l.In[0].Type == tensor.I32 {
		kind = integerFolds[o.Func]
	}
	l.reduceAxis(kind, o.Axis, o.Running)
}

func (l lowering) reduceAxis(kind int32, axis int, running bool) {
	x := l.In[0]
	inner := x.Shape[axis+1:].Elements()
	l.reduce(kind, l.axes(x, 0, axis).times(inner), l.axis(x, axis), inner, running)
}

// reduce combines the elements of lines, which lie inner apart. If running it gives the result so far at each.
func (l lowering) reduce(kind int32, lines, size extent, inner int, running bool) {
	const (
		leastShare  = 32   // elements of a lane, below which another launch costs more than it gains
		wavesEach   = 32   // that keep a multiprocessor's share of the memory busy
		maxSegments = 2048 // which one wave merges
		totalBytes  = 8
	)
	wave, length := l.Target().Wave, max(size.bound, 1)
	team := min(ceilPowerOfTwo(length), max(wave/ceilPowerOfTwo(inner), 1))
	if !running {
		team = min(team, ceilPowerOfTwo(launch.Blocks(length, reduceLoads)))
	}
	waves := launch.Blocks(lines.bound, wave/team)
	segments := max(min(length/team/leastShare, wavesEach*l.Target().Multiprocessors/max(waves, 1), maxSegments), 1)
	segmentLength := launch.Blocks(length, segments*team) * team
	segments = launch.Blocks(length, segmentLength)
	p := reduceParams{
		l.in(0), l.out(0), 0, lines.Count, size.Count, NewDivisor(inner), NewDivisor(segments),
		uint32(segmentLength), log2(team), kind, launch.Flag(running),
	}
	if segments > 1 {
		p.Totals = l.Scratch(lines.bound * segments * totalBytes)
	}
	if !running || segments > 1 {
		l.launchMain(byWaves(l, "reduce", "reduce", waves*segments, p))
	}
	if segments > 1 {
		l.Launch(byWaves(l, "reduce", "merge_segments", lines.bound, p))
	}
	if running {
		l.launchMain(byWaves(l, "reduce", "scan", waves*segments, p))
	}
}

func (l lowering) softmax() {
	const (
		sectorWords  = 8 // which the lanes of a team should fill together
		maxSegments  = 1024
		summaryBytes = 8
	)
	rows, length := l.rows(l.In[0]), l.In[0].Shape.RowLength()
	p := softmaxParams{X: l.in(0), Out: l.out(0), Rows: rows.Count, Length: uint32(length)}
	if length > mostHeld*maxThreads {
		segmentLength := launch.Blocks(length, maxSegments*mostHeld*blockThreads) * mostHeld * blockThreads
		segments := launch.Blocks(length, segmentLength)
		p.Summaries, p.Segments, p.SegmentLength = l.Scratch(rows.bound*segments*summaryBytes), NewDivisor(segments), uint32(segmentLength)
		l.Launch(looping(l, "softmax", "weigh_segments", rows.bound*segments, blockThreads, p))
		l.launchMain(looping(l, "softmax", "share_segments", rows.bound*segments, blockThreads, p))
		return
	}
	kernel, held := "softmax_16", mostHeld
	switch {
	case length <= sectorWords:
		kernel, held = "softmax_1", 1
	case length <= 4*l.Target().Wave:
		kernel, held = "softmax_4", 4
	}
	team := max(ceilPowerOfTwo(launch.Blocks(length, held)), min(ceilPowerOfTwo(length), sectorWords))
	threads := blockThreads
	if team > l.Target().Wave {
		threads = team
	}
	p.TeamBits = log2(team)
	l.launchMain(looping(l, "softmax", kernel, launch.Blocks(rows.bound, threads/team), threads, p))
}
