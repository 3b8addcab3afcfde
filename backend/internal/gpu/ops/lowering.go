package ops

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

const (
	wordBytes   = 4 // of an F32 or an I32
	halfBytes   = 2 // of an F16
	vectorWords = 4 // in the widest load

	// Kernels that loop over their work get no more blocks than this for each
	// multiprocessor: enough to even out the load, and few enough to start quickly.
	maxBlocksEach = 32
)

// A lowering adds the launches of one node.
type lowering struct {
	launch.Builder
	*op.Node
}

func (l lowering) in(i int) launch.Pointer  { return launch.Address(l, l.In[i]) }
func (l lowering) out(i int) launch.Pointer { return launch.Address(l, l.Out[i]) }

// An extent is a size as a kernel learns it, with its bound in this bucket.
type extent struct {
	launch.Count
	bound int
}

func fixed(n int) extent            { return extent{launch.Fixed(n), n} }
func (e extent) times(n int) extent { return extent{e.Times(n), e.bound * n} }

// over divides by a factor of the part that does not vary.
func (e extent) over(n int) extent {
	e.Factor, e.bound = e.Factor/int64(n), e.bound/n
	return e
}

// axes returns the product of v's axes from first up to end.
func (l lowering) axes(v *op.Value, first, end int) extent {
	if first > 0 || end == 0 {
		return fixed(v.Shape[first:end].Elements())
	}
	t := l.Tensor(v)
	return extent{t.Leading, t.Shape[0]}.times(t.Shape[1:end].Elements())
}

func (l lowering) axis(v *op.Value, axis int) extent { return l.axes(v, axis, axis+1) }
func (l lowering) elements(v *op.Value) extent       { return l.axes(v, 0, len(v.Shape)) }
func (l lowering) rows(v *op.Value) extent           { return l.axes(v, 0, len(v.Shape)-1) }

// traffic returns the bytes of the node's operands and results, other than states.
func (l lowering) traffic() (bytes int64) {
	for _, v := range slices.Concat(l.In, l.Out) {
		if v.State == nil {
			bytes += int64(l.elements(v).bound) * wordBytes
		}
	}
	return bytes
}

// looping returns a launch of a kernel whose blocks loop over the given number of tasks.
func looping(b launch.Builder, module, kernel string, tasks, threads int, params any) launch.Launch {
	blocks := min(tasks, maxBlocksEach*b.Target().Multiprocessors)
	return launch.Launch{Module: "ops/" + module, Kernel: kernel, Grid: launch.Grid{blocks}, Threads: threads, Params: params}
}

// spreading returns a launch of a kernel whose threads loop over the given number of items.
func spreading(b launch.Builder, module, kernel string, items int, params any) launch.Launch {
	return looping(b, module, kernel, launch.Blocks(items, blockThreads), blockThreads, params)
}

// byWaves returns a launch of a kernel whose waves loop over the given number of tasks.
func byWaves(b launch.Builder, module, kernel string, tasks int, params any) launch.Launch {
	// Small blocks spread a few waves over more multiprocessors.
	waves := min(launch.Blocks(max(tasks, 1), b.Target().Multiprocessors), blockThreads/b.Target().Wave)
	return looping(b, module, kernel, launch.Blocks(tasks, waves), waves*b.Target().Wave, params)
}

// launchMain adds the launch that reads the node's operands and writes its results.
func (l lowering) launchMain(k launch.Launch) {
	k.Bytes = l.traffic()
	l.Launch(k)
}

// threadsFor returns the size of a block that has a thread for each item, as far as it can.
func (l lowering) threadsFor(items int) int {
	wave := l.Target().Wave
	return min(launch.Blocks(max(items, 1), wave)*wave, maxThreads)
}

func (l lowering) runs(tokens int) runs {
	return runs{l.Scratch(tokens * wordBytes), l.Scratch((tokens + 1) * wordBytes)}
}

// indexFault returns the fault that an index out of range in the node raises.
func (l lowering) indexFault() launch.Pointer {
	return l.Fault(fmt.Errorf("%v: %w", l.Node, op.ErrIndex))
}

// ceilPowerOfTwo returns the least power of two that is at least n, which is positive.
func ceilPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

func log2(powerOfTwo int) uint32 { return uint32(bits.TrailingZeros(uint(powerOfTwo))) }
