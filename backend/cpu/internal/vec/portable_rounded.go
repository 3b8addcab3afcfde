package vec

import (
	"math"
	"unsafe"

	"github.com/heddle/heddle/internal/view"
)

// toBF16 rounds to the nearest, and to even on a tie. Like AMX, it takes subnormal numbers as zero.
func toBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	switch {
	case x != x:
		bits |= 1 << 22
	case bits&0x7f800000 == 0:
		bits &= 1 << 31
	default:
		bits += 0x7fff + bits>>16&1
	}
	return uint16(bits >> 16)
}

func fromBF16(x uint16) float32 { return math.Float32frombits(uint32(x) << 16) }

func (k *Kernels) usePortableRounded() {
	k.round = func(dst *uint16, src *float32, dstStride, srcStride, rows, columns int, scale float32) {
		to, from := unsafe.Slice(dst, (rows-1)*dstStride+columns), matrixAt(src, srcStride, rows, columns)
		for row := range rows {
			for i, e := range from.Row(row, columns) {
				to[row*dstStride+i] = toBF16(e * scale)
			}
		}
	}
	for format := range formats {
		k.pair[format] = func(dst, even, odd *byte, pairs, _ int) {
			var row [len(zeroRow) / 4]float32
			width, rowBytes := k.PanelWidth, k.PanelWidth*format.Bytes()
			to := view.As[[2]uint16](unsafe.Slice(dst, 4*pairs*width))
			for half, src := range [2]*byte{even, odd} {
				for pair := range pairs {
					format.Widen(row[:width], unsafe.Slice(src, (2*pair+1)*rowBytes)[2*pair*rowBytes:], 1)
					for i, e := range row[:width] {
						to[pair*width+i][half] = toBF16(e)
					}
				}
			}
		}
	}
	k.multiplyPaired = func(a *uint16, b *byte, c *float32, aStride, cStride, panelStride, rows, panels, steps, _, _, _, _ int, accumulate bool) {
		width, depth := k.PanelWidth, steps*TileDepth
		left, sums := unsafe.Slice(a, (rows-1)*aStride+depth), matrixAt(c, cStride, rows, panels*width)
		right := view.As[[2]uint16](unsafe.Slice(b, (panels-1)*panelStride+2*depth*width))
		for row := range rows {
			for column := range panels * width {
				sum := &sums.Data[row*cStride+column]
				if !accumulate {
					*sum = 0
				}
				*sum = addPairs(*sum, left[row*aStride:][:depth], right[column/width*panelStride/4+column%width:], width)
			}
		}
	}
	k.weighScores = func(scores, tails *float32, seen []uint32, stride, tailStride, rows int) {
		n := len(seen) * TileDepth
		all, ends := matrixAt(scores, stride, rows, n), matrixAt(tails, tailStride, rows, 2)
		for row := range rows {
			x, tail := all.Row(row, n), ends.Row(row, 2)
			tail[0], tail[1] = weighRow(x, seen)
		}
	}
}

// addPairs sums the even and the odd terms of each step apart, as the tiles do.
func addPairs(sum float32, x []uint16, column [][2]uint16, stride int) float32 {
	for first := 0; first < len(x); first += TileDepth {
		var even, odd float32
		for i := first; i < first+TileDepth; i += 2 {
			pair := column[i/2*stride]
			even += fromBF16(x[i]) * fromBF16(pair[0])
			odd += fromBF16(x[i+1]) * fromBF16(pair[1])
		}
		sum += even + odd
	}
	return sum
}

func weighRow(scores []float32, seen []uint32) (rowMax, sum float32) {
	weights := view.As[uint16](view.Bytes(scores))
	sees := func(i int) bool { return seen[i/TileDepth]>>(i%TileDepth)&1 != 0 }
	rowMax = -math.MaxFloat32
	for i, score := range scores {
		if sees(i) && score > rowMax {
			rowMax = float32(math.Ceil(float64(score)))
		}
	}
	for i, score := range scores {
		var weight float32
		if sees(i) {
			weight = float32(math.Exp(float64(score - rowMax)))
		}
		weights[i], sum = toBF16(weight), sum+weight
	}
	return rowMax, sum
}
