package vec

import "github.com/heddle/heddle/internal/view"

// A stitch is the columns that a row of a woven group has before the next row's.
const stitch = 4

// paced returns the offset of a column in a row whose stitches are pace apart.
func paced(column, pace int) int { return column/stitch*pace + column%stitch }

// WovenStride returns the Stride of a woven matrix. Each group begins a cache line,
// so that no two workers write to one.
func WovenStride(columns int) int { return RoundUp(columns, cacheLine/4) }

// Weave fills a group with up to TileRows rows of one length. A tile then reads one
// stream of memory, which the hardware prefetches better than a short one for each row.
func (k *Kernels) Weave(group []float32, rows [][]float32) {
	const line = 4 * stitch
	height, columns, done := k.TileRows, len(rows[0]), 0
	stitches := view.As[[stitch]float32](view.Bytes(group))
	for ; done+line <= columns; done += line {
		to := stitches[done/stitch*height:]
		for i, row := range rows {
			from := (*[line]float32)(row[done:])
			to[i] = [stitch]float32(from[:])
			to[i+height] = [stitch]float32(from[stitch:])
			to[i+2*height] = [stitch]float32(from[2*stitch:])
			to[i+3*height] = [stitch]float32(from[3*stitch:])
		}
	}
	for ; done < columns; done += stitch {
		for i, row := range rows {
			copy(group[done*height+i*stitch:], row[done:min(done+stitch, columns)])
		}
	}
}

// A sweep multiplies whole groups of a woven A, which begin groupStride apart, by a
// block of one panel. It prefetches from ahead on, by aheadStep bytes for each cache
// line of the block that it reads.
type sweep = func(a *float32, b *byte, c *float32, groupStride, cStride, groups, depth, ahead, aheadStep int, accumulate bool)

const (
	// sweepGroups is the fewest groups whose prefetches cover the next block.
	sweepGroups = 4

	// sweepElements of a panel stay in the second-level cache, with the next block,
	// while A streams past. So deep a tile seldom starts and stops.
	sweepElements = 32 << 10
)

// sweep is MultiplyDeep for the first groups of a woven A.
func (k *Kernels) sweep(p *Product, groups, depth int) {
	rows, rowBytes := groups*k.TileRows, k.PanelWidth*p.B.Format.Bytes()
	_ = p.A.Data[k.wovenSize(rows, depth, p.A.Stride)-1]
	size := evenBlock(depth, sweepElements/k.PanelWidth)
	for panel := range p.Panels {
		b := p.B.Data[panel*p.B.Stride*rowBytes:][:depth*rowBytes]
		c := p.C.From(0, panel*k.PanelWidth).corner(rows, k.PanelWidth)
		for first := 0; first < depth; first += size {
			own, ahead := size, size
			if first+size >= depth {
				own, ahead = depth-first, p.B.Stride-first
			}
			k.sweeps[p.B.Format](&p.A.Data[first*k.TileRows], &b[first*rowBytes], c, k.TileRows*p.A.Stride, p.C.Stride,
				groups, own, ahead*rowBytes, (cacheLine+groups-1)/groups, p.Accumulate || first > 0)
		}
	}
}

// wovenSize returns the elements of a woven matrix, up to the end of its last row.
func (k *Kernels) wovenSize(rows, columns, stride int) int {
	member := (rows - 1) % k.TileRows
	return (rows-1-member)*stride + member*stitch + paced(columns-1, stitch*k.TileRows) + 1
}
