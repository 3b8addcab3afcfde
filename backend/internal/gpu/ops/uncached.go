package ops

import (
	"fmt"
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// Halves is a value as F16 in its own shape: an element is its half times the float at Scale,
// which is a power of two. Data is aligned to 16 bytes.
type Halves struct {
	Data, Scale launch.Pointer
}

const maxUncachedSize = 256

// RoundsAttention reports whether [HalfAttention] can compute an [op.Attention] from its F32 operands.
// It does not take a mask that is broadcast along the keys.
func RoundsAttention(target launch.Target, n *op.Node) bool {
	keys, size := n.In[1].Shape[len(n.In[1].Shape)-3], n.In[0].Shape.RowLength()
	if o, _ := n.Op.(op.Attention); o.Masked && op.BroadcastStrides(n.In[3].Shape, 4)[3] == 0 && keys > 1 {
		return false
	}
	return size <= maxUncachedSize && generalKernel(size).launch(target).Shared < target.SharedBytes
}

// TakesHalves reports whether it can from Halves too.
func TakesHalves(target launch.Target, n *op.Node) bool {
	return RoundsAttention(target, n) && n.In[0].Shape.RowLength()%chunkColumns == 0
}

// HalfAttention computes an [op.Attention] with F16 operands. It rounds those that are the zero Halves
// from their F32 values. If out is not null the result goes there, as F16 under v's scale.
func HalfAttention(b launch.Builder, n *op.Node, q, k, v Halves, out launch.Pointer) {
	a, operands := lowering{b, n}.uncached(), []Halves{q, k, v}
	padded, group := launch.Blocks(a.size, chunkColumns)*chunkColumns, a.heads/a.kvHeads
	a.roundToHalves(operands)
	operand := func(i, heads int) halfOperand {
		return halfOperand{operands[i].Data, operands[i].Scale, uint32(heads * padded)}
	}

	kernel, splits := a.chooseKernel()
	tiles := a.tiles()
	blocks := max(a.batches.bound*a.kvHeads*tiles, 1) // even with no tokens, one block checks the ends
	mantissa, exponent := math.Frexp(float64(a.Scale) * math.Log2E)
	p := uncachedParams{
		Queries: operand(0, a.heads), Keys: operand(1, a.kvHeads), Values: operand(2, a.kvHeads), HalfOut: out,
		Visibility: a.visibility(), Tiles: NewDivisor(tiles), KVHeads: NewDivisor(a.kvHeads), Group: NewDivisor(group),
		Size: uint32(a.size), PaddedSize: uint32(padded), Mantissa: float32(mantissa), Power: float32(math.Ldexp(1, exponent)),
	}
	if out == 0 {
		p.Out = a.out(0)
	}
	l := kernel.launch(b.Target())
	if splits > 1 {
		p.Partials, p.Arrivals = b.Scratch(blocks*splits*(uncachedRows*kernel.size+4*l.Threads)*wordBytes), b.Counters(blocks)
	}
	l.Grid, l.Params, l.Bytes, l.Operations = launch.Grid{blocks, splits}, p, a.traffic()/2, a.operations()
	b.Launch(l)
}

// roundToHalves fills in those of the node's first operands that are the zero Halves.
func (l lowering) roundToHalves(operands []Halves) {
	const blocksEach = 4 // for each multiprocessor and operand
	size := l.In[0].Shape.RowLength()
	chunks, most := launch.Blocks(size, chunkColumns), blocksEach*l.Target().Multiprocessors
	p := roundParams{Chunks: NewDivisor(chunks), Size: uint32(size)}
	k := launch.Launch{Module: "ops/halves", Threads: blockThreads}
	for i := range operands {
		if operands[i].Data != 0 {
			continue
		}
		rows := l.rows(l.In[i])
		operands[i] = Halves{Data: l.Scratch(rows.bound * chunks * chunkColumns * halfBytes), Scale: l.Scratch(wordBytes)}
		p.Operands[k.Grid[1]] = roundedOperand{l.in(i), operands[i].Data, operands[i].Scale, l.Scratch(most * wordBytes), rows.Count}
		k.Grid = launch.Grid{max(k.Grid[0], min(launch.Blocks(rows.bound*chunks, blockThreads), most), 1), k.Grid[1] + 1}
		k.Bytes += int64(rows.bound*size) * wordBytes
	}
	k.Kernel, k.Params = "find_maxima", p
	l.Launch(k)
	k.Kernel, k.Bytes = "round_to_halves", k.Bytes*3/2
	l.Launch(k)
}

// An uncachedKernel is one of those in uncached.cu.
type uncachedKernel struct {
	size, keys int // of a head, and in a panel
	general    bool
}

func (k uncachedKernel) launch(target launch.Target) launch.Launch {
	if target.Wavefront > 0 {
		return launch.Launch{Module: "amd/uncached", Kernel: fmt.Sprint("attend_any_", k.size), Threads: uncachedWaves * target.Wavefront}
	}
	name := "attend_%d_%d"
	if k.general {
		name = "attend_any_%d_%d"
	}
	return launch.Launch{
		Module: "ops/uncached", Kernel: fmt.Sprintf(name, k.size, k.keys),
		Threads: uncachedWaves * target.Wave, Shared: panelBytes(4*k.keys+uncachedRows, max(k.size, 64)),
	}
}

func generalKernel(size int) uncachedKernel {
	if size <= 64 {
		return uncachedKernel{64, 64, true}
	}
	return uncachedKernel{ceilPowerOfTwo(size), 32, true}
}

func (a uncached) chooseKernel() (k uncachedKernel, splits int) {
	// Wide panels take fewer instructions for each key, but waste more on a short sequence.
	const wideKeys, leastForWide, hopper = 128, 512, 90

	target, blocks := a.Target(), max(a.batches.bound*a.kvHeads*a.tiles(), 1)
	splits, k = a.splits(blocks), uncachedKernel{max(ceilPowerOfTwo(a.size), 32), 64, false}
	if target.Wavefront > 0 || splits > 1 || a.Masked || a.local.Radius > 0 || a.size%chunkColumns != 0 || a.size > 128 || k.launch(target).Shared > target.SharedBytes {
		return generalKernel(a.size), splits
	}
	if keys := a.reach(); k.size == 64 && target.Arch >= hopper && (keys >= leastForWide || keys > wideKeys && blocks <= target.Multiprocessors) {
		k.keys = wideKeys
	}
	return k, 1
}

// tiles returns the tiles of rows that each batch and KV head may need.
func (a uncached) tiles() int {
	rows := a.tokens.bound * a.heads / a.kvHeads
	if a.Ragged {
		return rows/uncachedRows + a.sequences()
	}
	return max(launch.Blocks(rows, uncachedRows), 1)
}

// splits returns how many blocks share the keys of each tile.
func (a uncached) splits(blocks int) int {
	// Merging takes about as long for each split as this many keys do, so n keys are best split √(n/this) ways.
	const mergeKeys = 128
	if a.Target().Wavefront > 0 && a.size > maxSplitSizeOnAMD {
		return 1
	}
	worthwhile := int(math.Sqrt(float64(a.reach() / mergeKeys)))
	return max(min(a.Target().Multiprocessors/blocks, worthwhile), 1)
}
