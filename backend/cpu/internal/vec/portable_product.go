package vec

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/view"
)

const (
	portableWidth = 8  // sums that the compiler keeps in registers
	portableDepth = 64 // rows of a panel that are widened at once
)

func (k *Kernels) usePortableTiles() {
	k.PanelWidth, k.TileRows = portableWidth, maxTileRows
	for format := range formats {
		for rows := 1; rows <= maxTileRows; rows++ {
			k.tiles[format][rows-1][0] = portableTile(format, rows)
		}
	}
}

func portableTile(format Format, rows int) tile {
	rowBytes := portableWidth * format.Bytes()
	return func(a *float32, b *byte, c *float32, aStride, aPackStride, cStride, panelStride, panels int,
		runs *byte, runCount, _, _ int, accumulate bool) {
		var wide [portableDepth * portableWidth]float32
		var plain [portableDepth]float32
		for panel := range panels {
			sums := matrixAt(c, cStride, rows, panels*portableWidth).From(0, panel*portableWidth)
			for row := 0; row < rows && !accumulate; row++ {
				clear(sums.Row(row, portableWidth))
			}
			for _, run := range unsafe.Slice((*Run)(unsafe.Pointer(runs)), runCount) {
				x := matrixAt(a, aStride, rows, packedOffset(run.A+run.Depth-1, aPackStride)+1)
				w := unsafe.Slice(b, panel*panelStride+(run.B+run.Depth)*rowBytes)[panel*panelStride+run.B*rowBytes:]
				for done := 0; done < run.Depth; done += portableDepth {
					depth := min(portableDepth, run.Depth-done)
					format.Widen(wide[:depth*portableWidth], w[done*rowBytes:], 1)
					for row := range rows {
						addProducts(sums.Row(row, portableWidth), deinterleave(plain[:depth], x.From(row, packedOffset(run.A+done, aPackStride)).Data, aPackStride), wide[:])
					}
				}
			}
		}
	}
}

// deinterleave returns as many elements of a row as room has, side by side.
func deinterleave(room, row []float32, packStride int) []float32 {
	if packStride == kPack {
		return row[:len(room)]
	}
	rest := room
	for ; len(rest) > kPack; rest, row = rest[kPack:], row[packStride:] {
		*(*[kPack]float32)(rest) = [kPack]float32(row)
	}
	copy(rest, row)
	return room
}

func addProducts(sums, x, panel []float32) {
	s0, s1, s2, s3, s4, s5, s6, s7 := sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7]
	for i, e := range x {
		w := (*[portableWidth]float32)(panel[i*portableWidth:])
		s0, s1, s2, s3 = s0+e*w[0], s1+e*w[1], s2+e*w[2], s3+e*w[3]
		s4, s5, s6, s7 = s4+e*w[4], s5+e*w[5], s6+e*w[6], s7+e*w[7]
	}
	sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7] = s0, s1, s2, s3, s4, s5, s6, s7
}

// Widen converts elements of src that lie stride apart, such as a panel's column.
func (f Format) Widen(dst []float32, src []byte, stride int) {
	floats, halves := view.As[float32](src), view.As[uint16](src)
	switch f {
	case F32:
		for i := range dst {
			dst[i] = floats[i*stride]
		}
	case F16:
		const sign, least, infinite, bias = 0x8000, 0x0400, 0x7c00, (127 - 15) << 23
		for i := range dst {
			half := halves[i*stride]
			if size := uint32(half &^ sign); size-least < infinite-least { // a normal number
				dst[i] = math.Float32frombits(uint32(half&sign)<<16 | (size<<13 + bias))
			} else {
				dst[i] = float16.Frombits(half).Float32()
			}
		}
	default:
		for i := range dst {
			dst[i] = fromBF16(halves[i*stride])
		}
	}
}
