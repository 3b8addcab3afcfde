// Package lower turns nodes into dispatches of Metal kernels, and packs weights for them.
//
// Metal encodes every run afresh, so a dispatch works out its parameters and its
// grid from the run's counts on the host. Each parameter struct here is the twin
// of one in the kernels' source.
package lower

import (
	"math"
	"slices"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// A Dispatch is one run of a kernel.
type Dispatch struct {
	Library  kernels.Library
	Kernel   string
	Threads  int
	Operands []*op.Value // from buffer 1 on

	// Prepare fills Params, for buffer 0, and returns the threadgroups, which may be none.
	Prepare func(counts []int) Grid
	Params  []byte

	work        int  // the most multiply-adds of a threadgroup, in a kernel that may take long
	splitAlongZ bool // the threadgroups along z share that work
}

// Work bounds the multiply-adds of a grid, or is 0 for a kernel that is always brief.
func (d *Dispatch) Work(g Grid) int64 {
	if d.splitAlongZ {
		g[2] = 1
	}
	return int64(d.work) * int64(g[0]*g[1]*g[2])
}

// A Grid counts threadgroups along x, y and z.
type Grid [3]int

// Operands that are not values of the program.
var (
	Fault   = new(op.Value) // a word that a kernel sets to fail the run
	Scratch = new(op.Value) // of [ScratchBytes]
)

// The sizes that the kernels are written for.
const (
	lanes          = 32
	defaultThreads = 256
	wordBytes      = 4
)

var patterns = fuse.Patterns{Activations: []op.Func{op.ReLU, op.Tanh, op.Sigmoid, op.SiLU, op.GELU, op.GELUTanh}}

// Rules make the fused ops that [Node] takes.
var Rules = []fuse.Rule{patterns.Gated, patterns.Dense, patterns.ConvBlock, fuse.Chains(chainInputs, chainSteps)}

// Supports reports whether a node, before fusion, can be lowered. Kernels index
// all but caches, recurrent states and packed weights with 32 bits.
func Supports(n *op.Node) bool {
	for i, v := range slices.Concat(n.In, n.Out) {
		if v.Shape.Elements() > math.MaxInt32-defaultThreads && !op.IsOpaque(v) && !op.KeepsFileType(n.Op, i, v) {
			return false
		}
	}
	switch o := n.Op.(type) {
	case op.Map, op.Linear, op.Conv:
		return true
	case op.GatedDelta, op.SelectiveScan:
		return n.In[0].Shape[2] <= maxKeySize
	case op.LatentAttention:
		return n.In[0].Shape[2] <= maxLatent && n.In[2].Shape[2] <= maxLatentKey
	case op.Route:
		return o.Groups <= lanes
	case op.Experts:
		return newMixture(n).end <= math.MaxInt32
	}
	return op.IsPrimitive(n.Op) && Node(n) != nil
}

// ScratchBytes returns the memory that a fused node needs while it runs.
func ScratchBytes(n *op.Node) int64 {
	switch o := n.Op.(type) {
	case fuse.Gated:
		return o.Output.Bytes()
	case op.ScatterElements:
		return n.Out[0].Bytes()
	case op.Attention, op.LocalAttention, op.PagedAttention, op.LookaheadAttention, op.LatentAttention:
		return splitBytes(n)
	case op.TopK:
		return 2 * n.Out[0].Bytes() * int64(flag(selects(o)))
	case op.TopGroups:
		return int64(min(n.In[0].Shape[0], scoredTokens)*mostGroups(n)) * wordBytes
	case op.Experts:
		return int64(newMixture(n).end) * wordBytes
	}
	return 0
}

// Node returns the dispatches of a fused node, or nil if its op is unknown.
func Node(n *op.Node) []Dispatch {
	one := func(d Dispatch) []Dispatch { return []Dispatch{d} }
	switch o := n.Op.(type) {
	case fuse.Dense:
		return dense(o)
	case fuse.Gated:
		return gated(o)
	case fuse.Chain:
		return one(chain(o))
	case fuse.ConvBlock:
		return one(convolve(o, false))
	case op.MatrixProduct:
		return dense(fuse.Dense{Input: n.In[0], Product: fuse.Product{Weight: n.In[1]}, Output: n.Out[0]})
	case op.MatrixWrite:
		return one(writeRows(n))
	case op.RNN:
		return one(rnn(n, o))
	case op.MatMul:
		return one(matMul(n))
	case op.ConvTranspose:
		return one(convTranspose(n, o))
	case op.Pool:
		return one(pool(n, o))
	case op.Interpolate:
		return one(interpolate(n, o))
	case op.Reduce:
		return one(alongAxis("reduce_lines", n, o.Axis, o.Kind))
	case op.CumSum:
		return one(alongAxis("sum_lines", n, o.Axis, 0))
	case op.Fold:
		return one(fold(n, o))
	case op.TopK:
		return topK(n, o)
	case op.Softmax:
		return one(alongRows("softmax_rows", n, 0))
	case op.Adjust:
		return one(adjust(n))
	case op.Sample:
		return one(alongRows("sample_rows", n, 0))
	case op.RMSNorm:
		return one(normalize(n, n.In[0].Shape.RowLength(), 1, o.Epsilon))
	case op.LayerNorm:
		return one(normalize(n, n.In[0].Shape.RowLength(), 1, o.Epsilon))
	case op.GroupNorm:
		return one(normalize(n, n.In[0].Shape[1:].Elements()/o.Groups, n.In[0].Shape[2:].Elements(), o.Epsilon))
	case op.RoPE:
		return one(rotate(n, o))
	case op.Attention:
		return attend(n, o, op.LocalAttention{})
	case op.LocalAttention:
		return attend(n, o.Ragged(), o)
	case op.CacheWrite:
		return one(writeCache(n))
	case op.PagedAttention, op.LookaheadAttention:
		return attendPaged(n)
	case op.IndexWrite:
		return one(writeIndex(n))
	case op.TopGroups:
		return topGroups(n, o)
	case op.SparseAttention:
		return one(attendSparsely(n, o))
	case op.ShortConv:
		return one(shortConv(n, o))
	case op.GatedDelta:
		return one(gatedDelta(n, o))
	case op.SelectiveScan:
		return one(selectiveScan(n, o))
	case op.LatentWrite:
		return one(writeLatents(n))
	case op.LatentAttention:
		return attendLatents(n, o)
	case op.HeadLinear:
		return headLinear(n)
	case op.Route:
		return one(route(n, o))
	case op.Experts:
		return newMixture(n).dispatches()
	}
	return moves(n)
}

// dispatch returns a dispatch of a general kernel with the usual number of threads.
func dispatch[Params any](kernel string, operands []*op.Value, prepare func(counts []int) (Params, Grid)) Dispatch {
	params := new(Params)
	return Dispatch{
		Kernel: kernel, Threads: defaultThreads, Operands: operands, Params: view.Bytes(unsafe.Slice(params, 1)),
		Prepare: func(counts []int) (grid Grid) {
			*params, grid = prepare(counts)
			return grid
		},
	}
}

func (d Dispatch) withThreads(n int) Dispatch {
	d.Threads = n
	return d
}

func (d Dispatch) withWork(n int) Dispatch {
	d.work = n
	return d
}

// operandsOf returns a node's operands, its results and any others.
func operandsOf(n *op.Node, others ...*op.Value) []*op.Value {
	return slices.Concat(n.In, n.Out, others)
}

func covering(n, each int) int { return (n + each - 1) / each }

// threadEach returns the grid with a thread for each of n things.
func threadEach(n int) Grid { return Grid{covering(n, defaultThreads), 1, 1} }

var flag = kernels.Flag[int32]

// axes holds a size or a stride for each axis.
type axes [op.MaxRank]int32

func axesOf(values []int) (a axes) {
	for i, x := range values {
		a[i] = int32(x)
	}
	return a
}
