package vec

import "github.com/heddle/heddle/internal/view"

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
// the other rows and columns. A has zeros after Depth columns, as [Rounded.Pad] leaves it,
// and B is [Paired].
type RoundedProduct struct {
	C                   Matrix
	A                   Rounded
	B                   Panels
	Rows, Panels, Depth int
}

// A pairedKernel takes steps of TileDepth. For each step of each GroupRows rows it prefetches
// aheadTurns times from each of aheadStreams places. Those are aheadGap bytes apart, begin ahead bytes
// past b, and move by aheadStep. panelStride is in bytes.
type pairedKernel = func(a *uint16, b *byte, c *float32, aStride, cStride, panelStride, rows, panels, steps, ahead, aheadTurns, aheadGap, aheadStep int, accumulate bool)

// aheadStreams draw more from memory than one, since the hardware follows each a little further.
const aheadStreams = 4

// GroupRows share each tile of B that is loaded.
const GroupRows = 32

// A prefetch is those four arguments of a pairedKernel.
type prefetch struct{ ahead, turns, gap, step int }

// MultiplyRounded computes p, whose B is in the cache.
func (k *Kernels) MultiplyRounded(p *RoundedProduct) { k.multiplyBlock(p, prefetch{}, false) }

func (k *Kernels) multiplyBlock(p *RoundedProduct, f prefetch, accumulate bool) {
	depth, rowBytes := RoundUp(p.Depth, TileDepth), k.PanelWidth*Paired.Bytes()
	_ = p.B.Data[(p.Panels-1)*p.B.Stride*rowBytes:][depth*rowBytes-1]
	k.multiplyPaired(p.A.corner(p.Rows, depth), &p.B.Data[0], p.C.corner(p.Rows, p.Panels*k.PanelWidth), p.A.Stride, p.C.Stride, p.B.Stride*rowBytes,
		p.Rows, p.Panels, depth/TileDepth, f.ahead, f.turns, f.gap, f.step, accumulate)
}

// roundedDepth rows of a panel are taken at a time, so that sums are seldom stored and loaded again.
const roundedDepth = 1024

// streaming is for one group of rows, which memory bounds. It takes every fourth line from each
// of the next four pages, so that the hardware has begun on a page before its turn comes.
var streaming = prefetch{ahead: 4096, turns: 8, gap: 4096 + cacheLine, step: aheadStreams * cacheLine}

// MultiplyRoundedDeep is MultiplyRounded for a B that is not in the cache and need not fit.
// It expects the caller to go on with the panels that follow.
func (k *Kernels) MultiplyRoundedDeep(p *RoundedProduct) {
	groups := RoundUp(p.Rows, GroupRows) / GroupRows
	if groups == 1 {
		k.multiplyBlock(p, streaming, false)
		return
	}
	// The groups share the prefetching of the next block.
	size, rowBytes := RoundUp(evenBlock(p.Depth, roundedDepth), TileDepth), k.PanelWidth*Paired.Bytes()
	turns := (TileDepth*rowBytes-1)/(groups*aheadStreams*cacheLine) + 1
	step := (TileDepth*rowBytes-1)/(groups*aheadStreams*turns) + 1
	for panel := range p.Panels {
		for first := 0; first < p.Depth; first += size {
			block := RoundedProduct{p.C.From(0, panel*k.PanelWidth), p.A.From(0, first), k.From(p.B, panel, first), p.Rows, 1, min(size, p.Depth-first)}
			bytes := RoundUp(block.Depth, TileDepth) * rowBytes
			k.multiplyBlock(&block, prefetch{bytes, turns, bytes / aheadStreams, step}, first > 0)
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
