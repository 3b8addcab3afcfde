package vec

import "github.com/heddle/heddle/internal/view"

// kPack is how many columns of one row lie together in an interleaved group.
const kPack = 4

// packedOffset returns the offset of a column in a row whose kPacks are packStride apart.
func packedOffset(column, packStride int) int { return column/kPack*packStride + column%kPack }

// InterleavedStride returns the Stride of an interleaved matrix. Each group begins a cache line,
// so that no two workers write to one.
func InterleavedStride(columns int) int { return RoundUp(columns, cacheLine/4) }

// Interleave fills a group with up to TileRows rows of one length. A tile then reads one
// stream of memory, which the hardware prefetches better than a short one for each row.
func (k *Kernels) Interleave(group []float32, rows [][]float32) {
	const line = 4 * kPack
	height, columns, done := k.TileRows, len(rows[0]), 0
	kPacks := view.As[[kPack]float32](view.Bytes(group))
	for ; done+line <= columns; done += line {
		to := kPacks[done/kPack*height:]
		for i, row := range rows {
			from := (*[line]float32)(row[done:])
			to[i] = [kPack]float32(from[:])
			to[i+height] = [kPack]float32(from[kPack:])
			to[i+2*height] = [kPack]float32(from[2*kPack:])
			to[i+3*height] = [kPack]float32(from[3*kPack:])
		}
	}
	for ; done < columns; done += kPack {
		for i, row := range rows {
			copy(group[done*height+i*kPack:], row[done:min(done+kPack, columns)])
		}
	}
}

// A macroKernel multiplies whole groups of an interleaved A, which begin groupStride apart, by a
// block of one panel. It prefetches from ahead on, by aheadStep bytes for each cache
// line of the block that it reads.
type macroKernel = func(a *float32, b *byte, c *float32, groupStride, cStride, groups, depth, ahead, aheadStep int, accumulate bool)

const (
	// macroKernelGroups is the fewest groups whose prefetches cover the next block.
	macroKernelGroups = 4

	// macroKernelElements of a panel stay in the L2 cache, with the next block,
	// while A streams past. So deep a tile seldom starts and stops.
	macroKernelElements = 32 << 10
)

// macroKernel is MultiplyDeep for the first groups of an interleaved A.
func (k *Kernels) macroKernel(p *Product, groups, depth int) {
	rows, rowBytes := groups*k.TileRows, k.PanelWidth*p.B.Format.Bytes()
	_ = p.A.Data[k.interleavedSize(rows, depth, p.A.Stride)-1]
	size := evenBlock(depth, macroKernelElements/k.PanelWidth)
	for panel := range p.Panels {
		b := p.B.Data[panel*p.B.Stride*rowBytes:][:depth*rowBytes]
		c := p.C.From(0, panel*k.PanelWidth).corner(rows, k.PanelWidth)
		for first := 0; first < depth; first += size {
			own, ahead := size, size
			if first+size >= depth {
				own, ahead = depth-first, p.B.Stride-first
			}
			k.macroKernels[p.B.Format](&p.A.Data[first*k.TileRows], &b[first*rowBytes], c, k.TileRows*p.A.Stride, p.C.Stride,
				groups, own, ahead*rowBytes, (cacheLine+groups-1)/groups, p.Accumulate || first > 0)
		}
	}
}

// interleavedSize returns the elements of an interleaved matrix, up to the end of its last row.
func (k *Kernels) interleavedSize(rows, columns, stride int) int {
	member := (rows - 1) % k.TileRows
	return (rows-1-member)*stride + member*kPack + packedOffset(columns-1, kPack*k.TileRows) + 1
}
