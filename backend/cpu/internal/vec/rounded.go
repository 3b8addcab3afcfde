package vec

import (
	"unsafe"

	"github.com/heddle/heddle/internal/view"
)

// TileDepth is how many terms a [RoundedProduct] adds at a time.
const TileDepth = 32

// Rounded is rows of BF16 that begin Stride elements apart.
type Rounded struct {
	Data   []uint16
	Stride int
}

// RoundedStride returns a Stride for rows of n elements: an odd number of cache lines.
func RoundedStride(n int) int { return RoundUp(n, TileDepth) | TileDepth }

// From returns the part of m that begins at a row and a column.
func (m Rounded) From(row, column int) Rounded {
	return Rounded{m.Data[row*m.Stride+column:], m.Stride}
}

func (m Rounded) corner(rows, columns int) *uint16 {
	_ = m.Data[(rows-1)*m.Stride:][columns-1]
	return &m.Data[0]
}

// Pad follows the first columns of some rows with zeros, up to a multiple of TileDepth.
func (m Rounded) Pad(rows, columns int) {
	for row := 0; row < rows && columns%TileDepth != 0; row++ {
		clear(m.Data[row*m.Stride:][columns:RoundUp(columns, TileDepth)])
	}
}

// Round sets a block of dst to src × scale.
func (k *Kernels) Round(dst Rounded, src Matrix, rows, columns int, scale float32) {
	if rows > 0 && columns > 0 {
		k.round(dst.corner(rows, columns), src.corner(rows, columns), dst.Stride, src.Stride, rows, columns, scale)
	}
}

// zeroRow is as wide as any panel's row.
var zeroRow [128]byte

// Pair rounds the first rows of a panel to the rows from first on of a [Paired] one. It
// clears the rest of the runs of TileDepth rows that it touches, and prefetches as much
// as it reads from ahead rows further on, for which any value is safe.
func (k *Kernels) Pair(dst []byte, first int, src []byte, format Format, rows, ahead int) {
	in, out, end := k.PanelWidth*format.Bytes(), k.PanelWidth*Paired.Bytes(), first+rows
	dst, src, pair := dst[:RoundUp(end, TileDepth)*out], src[:rows*in], k.pair[format]
	if first%TileDepth != 0 || end%TileDepth != 0 {
		clear(dst[first/TileDepth*TileDepth*out : first&^1*out])
		clear(dst[RoundUp(end, 2)*out:])
	}
	if first%2 != 0 {
		pair(&dst[(first-1)*out], &zeroRow[0], &src[0], 1, 0)
		first, src = first+1, src[in:]
	}
	if pairs := (end - first) / 2; pairs > 0 {
		pair(&dst[first*out], &src[0], &src[in], pairs, ahead*in)
	}
	if end%2 != 0 && first < end {
		pair(&dst[(end-1)*out], &src[len(src)-in], &zeroRow[0], 1, 0)
	}
}

// A RoundedProduct is C = A × B in whole panels, from BF16 operands and with F32 sums. It
// is AMX's product; the other instruction sets have only its portable twin.
//
// Each element of C adds its terms TileDepth at a time, in order, so its bits do not depend on
// the other rows and columns. A has zeros after Depth columns, as [Rounded.Pad] leaves it.
type RoundedProduct struct {
	C                   Matrix
	A                   Rounded
	B                   Panels
	Rows, Panels, Depth int
}

// A pairedKernel takes steps of TileDepth. For each step of each GroupRows rows it prefetches
// aheadLines cache lines, an even number, from ahead bytes past b on. panelStride is in bytes.
type pairedKernel = func(a *uint16, b *byte, c *float32, aStride, cStride, panelStride, rows, panels, steps, ahead, aheadLines int, accumulate bool)

// GroupRows share each tile of B that is loaded.
const GroupRows = 32

// MultiplyPaired computes p, whose B is [Paired] and in the cache.
func (k *Kernels) MultiplyPaired(p *RoundedProduct) { k.multiplyBlock(p, nil, false) }

// multiplyBlock also prefetches as many bytes as source has, from its end on.
func (k *Kernels) multiplyBlock(p *RoundedProduct, source []byte, accumulate bool) {
	depth, rowBytes := RoundUp(p.Depth, TileDepth), k.PanelWidth*Paired.Bytes()
	_ = p.B.Data[(p.Panels-1)*p.B.Stride*rowBytes:][depth*rowBytes-1]
	b, steps := &p.B.Data[0], depth/TileDepth
	turns := RoundUp(p.Rows, GroupRows) / GroupRows * steps
	ahead := int(uintptr(unsafe.Pointer(unsafe.SliceData(source)))-uintptr(unsafe.Pointer(b))) + len(source)
	k.multiplyPaired(p.A.corner(p.Rows, depth), b, p.C.corner(p.Rows, p.Panels*k.PanelWidth), p.A.Stride, p.C.Stride, p.B.Stride*rowBytes,
		p.Rows, p.Panels, steps, ahead, RoundUp(len(source), 2*turns*cacheLine)/(turns*cacheLine), accumulate)
}

const (
	// roundedDepth rows of a panel are taken at a time, so that sums are seldom stored and loaded
	// again. One group of rows is bound by memory, and does better with a nearer next block.
	roundedDepth, streamedDepth = 1024, 256

	// RoundedScratch is the bytes of scratch for [Kernels.MultiplyRounded].
	RoundedScratch = roundedDepth * len(zeroRow) / 2
)

// MultiplyRounded computes p for a B that is not in the cache and need not fit. Unless B is
// [Paired], it rounds a block of a panel at a time into scratch. It expects the caller to go
// on with the panels that follow.
func (k *Kernels) MultiplyRounded(p *RoundedProduct, scratch []byte) {
	size, streamed := roundedDepth, p.Rows <= GroupRows
	if streamed {
		size = streamedDepth
	}
	size = RoundUp(evenBlock(p.Depth, size), TileDepth)
	for panel := range p.Panels {
		for first := 0; first < p.Depth; first += size {
			b := k.From(p.B, panel, first)
			block := RoundedProduct{p.C.From(0, panel*k.PanelWidth), p.A.From(0, first), b, p.Rows, 1, min(size, p.Depth-first)}
			source := b.Data[:block.Depth*k.PanelWidth*b.Format.Bytes()]
			switch {
			case b.Format == Paired:
			case streamed: // rounding is most of the work, so it does the prefetching
				k.Pair(scratch, 0, b.Data, b.Format, block.Depth, 2*streamAhead)
				block.B.Data, source = scratch, nil
			default:
				k.Pair(scratch, 0, b.Data, b.Format, block.Depth, 0)
				block.B.Data = scratch
			}
			k.multiplyBlock(&block, source, first > 0)
		}
	}
}

// WeighScores turns rows of scores into BF16 weights, in place: see [Matrix.Rounded]. The bits
// of seen say which scores count. Their weights are exp(score - max), where max is a finite
// whole number, and the others' are 0. A row of tails gets that max and the sum of the weights.
func (k *Kernels) WeighScores(scores, tails Matrix, rows int, seen []uint32) {
	k.weighScores(scores.corner(rows, len(seen)*TileDepth), tails.corner(rows, 2), seen, scores.Stride, tails.Stride, rows)
}

// Rounded returns m's memory as rows of BF16.
func (m Matrix) Rounded() Rounded { return Rounded{view.As[uint16](view.Bytes(m.Data)), 2 * m.Stride} }
