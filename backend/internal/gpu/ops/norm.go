package ops

import (
	"fmt"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// rowThreads returns the size of a block that passes over a row, with a few loads in flight on each thread.
func (l lowering) rowThreads(length int) int { return l.threadsFor(launch.Blocks(length, 4)) }

const (
	keptColumns  = vectorWords * keptFours // of a thread
	momentsBytes = 3 * wordBytes
)

// A Normalization is an optional norm of a value, whose result is stored as F32, as F16 or both.
type Normalization struct {
	Input     *op.Value
	fuse.Norm // none if it has no Scale

	// These are for images. Without a norm there is one group.
	Groups     int
	Activation op.Func

	Out    launch.Pointer
	Halves Scaled
	Split  bool // see Scaled in scaled.cuh
}

func (l lowering) rowNorm(shift *op.Value, epsilon float32) {
	Normalization{Input: l.In[0], Norm: fuse.Norm{Scale: l.In[1], Shift: shift, Epsilon: epsilon}, Out: l.out(0)}.Rows(l)
}

func (l lowering) groupNorm(o op.GroupNorm) {
	Normalization{Input: l.In[0], Norm: fuse.Norm{Scale: l.In[1], Shift: l.In[2], Epsilon: o.Epsilon}, Groups: o.Groups, Out: l.out(0)}.Images(l)
}

// Rows adds the launches for a norm along the last axis.
func (n Normalization) Rows(b launch.Builder) {
	l := lowering{Builder: b}
	rows, length := l.rows(n.Input), n.Input.Shape.RowLength()
	p := n.params(l, rows, length, 1)
	switch wave := b.Target().Wave; {
	case length <= keptColumns*wave && length > keptColumns*wave/4 && length%chunkColumns == 0 && !n.Split:
		const resident = 5 // blocks on a multiprocessor
		blocks := min(launch.Blocks(rows.bound, shortThreads/wave), resident*b.Target().Multiprocessors)
		kept := max(2*launch.Blocks(length, 2*vectorWords*wave), 4)
		n.launch(l, looping(l, "norm", fmt.Sprint("normalize_by_wave_", kept), blocks, shortThreads, p))
	case length <= keptColumns*wave:
		p.Lanes = uint32(min(ceilPowerOfTwo(launch.Blocks(length, 16)), wave))
		n.launch(l, looping(l, "norm", "normalize_short", launch.Blocks(rows.bound, shortThreads/int(p.Lanes)), shortThreads, p))
	case length > keptColumns*maxThreads && n.Halves.Data == 0:
		n.launch(l, looping(l, "norm", "normalize_measured", n.measure(l, &p, rows), blockThreads, p))
	case rows.bound <= b.Target().Multiprocessors:
		n.launch(l, looping(l, "norm", "normalize", rows.bound, l.rowThreads(length), p))
	default:
		n.launch(l, looping(l, "norm", "normalize", rows.bound, l.threadsFor(launch.Blocks(length, keptColumns)), p))
	}
}

// Images adds the launches for a GroupNorm, whose result is F32 or F16 but not both.
func (n Normalization) Images(b launch.Builder) {
	l := lowering{Builder: b}
	_, channels, area := op.Around(n.Input.Shape, 1)
	images := l.axis(n.Input, 0)
	rows := images.times(max(n.Groups, 1))
	p := n.params(l, rows, channels/max(n.Groups, 1)*area, area)
	if n.Halves.Data == 0 && p.Length <= measuredColumns/4 {
		n.launch(l, byWaves(l, "norm", "normalize_small_groups", rows.bound, p))
		return
	}
	if chunks := n.measure(l, &p, rows); n.Halves.Data == 0 {
		n.launch(l, looping(l, "norm", "normalize_measured", chunks, blockThreads, p))
		return
	}
	n.launch(l, looping(l, "norm", "round_images", images.bound*launch.Blocks(launch.Blocks(channels, imageChannels)*area, imageItems), blockThreads, p))
}

func (n Normalization) params(l lowering, rows extent, length, area int) normParams {
	return normParams{
		X: launch.Address(l, n.Input), Scale: launch.Address(l, n.Scale), Shift: launch.Address(l, n.Shift), Out: n.Out, Halves: n.Halves,
		Rows: rows.Count, Length: uint32(length), Epsilon: n.Epsilon, Split: launch.Flag(n.Split), Constant: launch.Flag(isConstant(n.Scale) && isConstant(n.Shift)),
		Groups: uint32(max(n.Groups, 1)), Area: NewDivisor(area), Activation: int32(n.Activation),
	}
}

func isConstant(v *op.Value) bool { return v == nil || v.Source != nil }

// measure adds the launch that finds each row's moments, and returns the number of chunks.
func (n Normalization) measure(l lowering, p *normParams, rows extent) int {
	chunks := launch.Blocks(int(p.Length), measuredColumns)
	p.Chunks, p.Moments = uint32(chunks), l.Scratch(rows.bound*(1+chunks)*momentsBytes)
	if chunks > 1 {
		p.Counters = l.Counters(rows.bound)
	}
	k := looping(l, "norm", "measure", rows.bound*chunks, blockThreads, *p)
	k.Bytes = int64(l.elements(n.Input).bound) * wordBytes
	l.Launch(k)
	return rows.bound * chunks
}

func (n Normalization) launch(l lowering, k launch.Launch) {
	bytes := wordBytes + wordBytes*launch.Flag(n.Out != 0) + halfBytes*launch.Flag(n.Halves.Data != 0)*(1+2*launch.Flag(n.Split))
	k.Bytes = int64(l.elements(n.Input).bound) * int64(bytes)
	l.Launch(k)
}

func (l lowering) postNorm(o fuse.PostNorm) {
	rows, length := l.rows(o.Input), o.Input.Shape.RowLength()
	l.launchMain(looping(l, "norm", "post_norm", rows.bound, l.rowThreads(length), postNormParams{
		launch.Address(l, o.Input), launch.Address(l, o.Scale), launch.Address(l, o.Gate), launch.Address(l, o.Residual), launch.Address(l, o.Factor), launch.Address(l, o.Output),
		rows.Count, uint32(length), o.Epsilon, int32(o.Activation),
	}))
}
