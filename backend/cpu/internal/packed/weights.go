package packed

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
)

// The most that a block has of each.
const (
	maxSize   = 256
	maxFields = 16
)

// PutRow writes one row into a panel in which it is still zero.
func (l *Layout) PutRow(panel []byte, row int, p *block.Planes) {
	groups, chunks, stride := l.Groups(), l.Size()/Chunk, l.PlaneBytes()
	blockBytes, scalesAt, chunksAt := l.BlockBytes(), l.ScalesAt()+Quad*row, l.ChunksAt()+Quad*row
	for b, d := range p.D {
		dst := panel[b*blockBytes:][:blockBytes]
		binary.LittleEndian.PutUint16(dst[2*row:], d.Bits())
		if l.HasMin {
			binary.LittleEndian.PutUint16(dst[l.DMinAt()+2*row:], p.DMin[b].Bits())
		}
		if l.Grouped() {
			var fields [maxFields]int8
			copy(fields[:groups], p.Scales[b*groups:])
			copy(fields[groups:], p.Mins[b*groups:])
			l.Scales.put(dst[scalesAt:], stride, view.Bytes(fields[:]))
		}
		for c := range chunks {
			l.Codes.put(dst[chunksAt+c*l.Bits*stride:], stride, p.Codes[(b*chunks+c)*Chunk:])
		}
	}
}

// A rowBlock is one row's part of a panel's block.
type rowBlock struct {
	d, dMin float32
	fields  [maxFields]int8 // the groups' scales, and then any minimums
	codes   [maxSize]uint8
}

func (l *Layout) getBlock(dst *rowBlock, src []byte, row int) {
	half := func(at int) float32 { return float16.Frombits(binary.LittleEndian.Uint16(src[at+2*row:])).Float32() }
	dst.d = half(0)
	if l.HasMin {
		dst.dMin = half(l.DMinAt())
	}
	if l.Grouped() {
		l.Scales.get(view.Bytes(dst.fields[:]), src[l.ScalesAt()+Quad*row:], l.PlaneBytes())
	} else {
		dst.fields[0], dst.fields[1] = 1, -1
	}
	chunks := src[l.ChunksAt()+Quad*row:]
	for c := range l.Size() / Chunk {
		l.Codes.get(dst.codes[c*Chunk:], chunks[c*l.ChunkBytes():], l.PlaneBytes())
	}
}

// Row decodes one row of a panel.
func (l *Layout) Row(dst []float32, panel []byte, row int) {
	var w rowBlock
	size, groups := l.Size(), l.Groups()
	for b := range len(dst) / size {
		l.getBlock(&w, panel[b*l.BlockBytes():], row)
		for g := range groups {
			scale, minimum := w.d*float32(w.fields[g]), float32(0)
			if l.HasMin {
				minimum = w.dMin * float32(w.fields[groups+g])
			}
			out := dst[b*size+g*l.Group:][:l.Group]
			for i, code := range w.codes[g*l.Group:][:len(out)] {
				out[i] = scale*float32(int(code)-l.Zero) - minimum
			}
		}
	}
}

// Multiply is the portable product. It adds to out[t][first+j] the product of
// row j of a panel and token t of one group.
func (l *Layout) Multiply(out []matrix.TileRow, first int, panel, group []byte) {
	var w rowBlock
	groups, tokenBytes := l.Groups(), l.TokenBytes()
	for b := range len(panel) / l.BlockBytes() {
		for row := range l.Rows {
			l.getBlock(&w, panel[b*l.BlockBytes():], row)
			for t := range out {
				x := group[(b*l.TokenGroup+t)*tokenBytes:][:tokenBytes]
				var scaled, minimums int
				for g := range groups {
					products, sum := dot(w.codes[g*l.Group:][:l.Group], x[g*l.Group:])
					scaled += int(w.fields[g]) * (products - l.Zero*sum)
					if l.HasMin {
						minimums += int(w.fields[groups+g]) * sum
					}
				}
				scale := math.Float32frombits(binary.LittleEndian.Uint32(x[l.ScaleAt():]))
				out[t][first+row] += (w.d*float32(scaled) - w.dMin*float32(minimums)) * scale
			}
		}
	}
}

// dot returns Σ w·x and Σ x, where x holds signed bytes.
func dot(w, x []byte) (products, sum int) {
	x = x[:len(w)]
	for i, code := range w {
		products += int(code) * int(int8(x[i]))
		sum += int(int8(x[i]))
	}
	return products, sum
}
