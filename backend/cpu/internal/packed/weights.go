package packed

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
)

// The most quads that a row has in a block: of codes, and of scales and minimums.
const (
	codeQuads  = 256 / Quad
	fieldQuads = 16 / Quad
)

// PutHeaders writes all but the codes of some rows into a panel, from
// the given row on. p holds the rows one after another.
func (l *Layout) PutHeaders(panel []byte, first, rows int, p *block.Planes) {
	blockBytes, dMinAt, scalesAt := l.BlockBytes(), l.DMinAt()/2, l.ScalesAt()/Quad
	blocks, perBlock := len(panel)/blockBytes, l.Groups()/Quad
	scales, mins := view.As[uint32](view.Bytes(p.Scales)), view.As[uint32](view.Bytes(p.Mins))
	for b := range blocks {
		halves, quads := view.As[float16.Float16](panel[b*blockBytes:]), view.As[uint32](panel[b*blockBytes:])
		for row, i := first, b; row < first+rows; row, i = row+1, i+blocks {
			halves[row] = p.D[i]
			if l.HasMin {
				halves[dMinAt+row] = p.DMin[i]
			}
			if l.Grouped() {
				fields := scales[i*perBlock:]
				if l.HasMin {
					fields = []uint32{fields[0], fields[1], mins[i*perBlock], mins[i*perBlock+1]}
				}
				l.Scales.put(quads[scalesAt+row:], l.Rows, fields)
			}
		}
	}
}

// PutCodes writes the rest of those rows.
func (l *Layout) PutCodes(panel []byte, first, rows int, p *block.Planes) {
	codes, chunks := view.As[uint32](p.Codes), l.Size()/Chunk
	blockBytes, chunksAt, chunkQuads := l.BlockBytes(), l.ChunksAt(), l.ChunkBytes()/Quad
	for row := first; row < first+rows; row++ {
		for at := 0; at < len(panel); at += blockBytes {
			planes := view.As[uint32](panel[at+chunksAt:])
			for c := range chunks {
				l.Codes.put(planes[c*chunkQuads+row:], l.Rows, codes)
				codes = codes[ChunkQuads:]
			}
		}
	}
}

// A rowBlock is one row's part of a panel's block.
type rowBlock struct {
	d, dMin float32
	fields  [fieldQuads]uint32
	quads   [codeQuads]uint32
}

// field returns a group's scale or, counting on from those, its minimum.
func (w *rowBlock) field(i int) int8 { return int8(view.Bytes(w.fields[:])[i]) }

func (w *rowBlock) codes() []byte { return view.Bytes(w.quads[:]) }

func (l *Layout) getBlock(dst *rowBlock, src []byte, row int) {
	halves, quads := view.As[float16.Float16](src), view.As[uint32](src)
	dst.d = halves[row].Float32()
	if l.HasMin {
		dst.dMin = halves[l.DMinAt()/2+row].Float32()
	}
	if l.Grouped() {
		l.Scales.get(dst.fields[:], quads[l.ScalesAt()/Quad+row:], l.Rows)
	} else {
		dst.fields[0] = 0xff_01 // a scale of 1 and a minimum of −1
	}
	chunks := quads[l.ChunksAt()/Quad+row:]
	for c := range l.Size() / Chunk {
		l.Codes.get(dst.quads[c*ChunkQuads:][:ChunkQuads], chunks[c*l.Bits*l.Rows:], l.Rows)
	}
}

// Row decodes one row of a panel.
func (l *Layout) Row(dst []float32, panel []byte, row int) {
	var w rowBlock
	size, groups := l.Size(), l.Groups()
	for b := range len(dst) / size {
		l.getBlock(&w, panel[b*l.BlockBytes():], row)
		for g := range groups {
			scale, minimum := w.d*float32(w.field(g)), float32(0)
			if l.HasMin {
				minimum = w.dMin * float32(w.field(groups+g))
			}
			out := dst[b*size+g*l.Group:][:l.Group]
			for i, code := range w.codes()[g*l.Group:][:len(out)] {
				out[i] = scale*float32(int(code)-l.Zero) - minimum
			}
		}
	}
}

// Multiply is the portable product. It adds to out[t][first+j] the product of
// row j of a panel and token t of one group.
func (l *Layout) Multiply(out []matrix.TileRow, first int, panel, group []byte) {
	var w rowBlock
	for b := range len(panel) / l.BlockBytes() {
		for row := range l.Rows {
			l.getBlock(&w, panel[b*l.BlockBytes():], row)
			for t := range out {
				out[t][first+row] += l.product(&w, group[b*l.GroupBytes()+t*l.TokenBytes():])
			}
		}
	}
}

// product multiplies one row's block by the chunks of one token.
func (l *Layout) product(w *rowBlock, chunks []byte) float32 {
	var scaled, minimums float32
	length, groups := l.Run*Quad, l.Groups()
	for c := range l.Size() / Chunk {
		x := chunks[c*l.GroupChunkBytes():]
		for r, at := 0, 0; at < Chunk; r, at = r+1, at+length {
			sum := dot(w.codes()[c*Chunk+at:][:length], l.Zero, x[at:])
			scaled += float32(sum*int(w.field((c*Chunk+at)/l.Group))) * l.scale(x, r)
		}
		if l.HasMin {
			minimums += float32(w.field(groups+c)) * float(x[l.SumAt():])
		}
	}
	return w.d*scaled - w.dMin*minimums
}

func float(b []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }

// dot returns Σ (w − zero)·x, where x holds signed bytes.
func dot(w []byte, zero int, x []byte) (sum int) {
	x = x[:len(w)]
	for i, code := range w {
		sum += (int(code) - zero) * int(int8(x[i]))
	}
	return sum
}
