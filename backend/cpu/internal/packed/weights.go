package packed

import (
	"sync"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
)

// The most that a row has in a block.
const (
	maxSize    = 256
	maxGroups  = 16
	fieldQuads = 2 * maxGroups / Quad // of scales and minimums
)

// PackRows is the most rows that are put into a panel at once.
const PackRows = 8

// PutHeaders writes all but the codes of some rows into a panel, from
// the given row on. p holds the rows one after another.
func (l *Layout) PutHeaders(panel []byte, first, rows int, p *block.Planes) {
	blockBytes, dMinAt, scalesAt := l.StoredBytes(), l.DMinAt()/2, l.ScalesAt()/Quad
	blocks, groups, repeats := len(panel)/blockBytes, l.Groups(), l.Format.Size()/l.Size
	scales, mins := view.As[uint32](view.Bytes(p.Scales)), view.As[uint32](view.Bytes(p.Mins))
	var fields [fieldQuads]rowQuads
	for b := range blocks {
		header := panel[b*blockBytes:]
		halves := view.As[float16.Float16](header)[first:]
		switch {
		case l.Encoding == block.E8M0:
			gather(view.As[int8](header[first:][:rows]), p.Scales[b:], blocks)
		case l.Encoding == block.E4M3:
			for row := range rows {
				for g, scale := range p.Scales[(row*blocks+b)*groups:][:groups] {
					halves[g*l.Rows+row] = halvesOfE4M3()[uint8(scale)]
				}
			}
		default:
			gather(halves[:rows], p.D[b/repeats:], blocks/repeats)
		}
		if l.HasMin {
			gather(halves[dMinAt:][:rows], p.DMin[b:], blocks)
		}
		if l.WholeScales() && l.Book == nil {
			for q, n := 0, groups/Quad; q < n; q++ {
				if gather(fields[q][:rows], scales[b*n+q:], blocks*n); l.HasMin {
					gather(fields[n+q][:rows], mins[b*n+q:], blocks*n)
				}
			}
			l.Scales.putRows(view.As[uint32](header)[scalesAt+first:], l.Rows, rows, fields[:])
		}
	}
}

// gather fills dst with elements of src that lie stride apart.
func gather[E any](dst, src []E, stride int) {
	for i := range dst {
		dst[i] = src[i*stride]
	}
}

// halvesOfE4M3 holds NVFP4's scales without their Unit, all of which F16 has.
var halvesOfE4M3 = sync.OnceValue(func() *[256]float16.Float16 {
	var halves [256]float16.Float16
	unitless := block.Format{Encoding: block.E4M3, Unit: 1}
	for bits := range halves {
		halves[bits] = float16.Fromfloat32(unitless.Scale(int8(bits)))
	}
	return &halves
})

// PutCodes writes the rest of those rows.
func (l *Layout) PutCodes(panel []byte, first, rows int, p *block.Planes) {
	if l.Book != nil {
		l.putEntries(panel, first, rows, p)
		return
	}
	codes, chunks := view.As[uint32](p.Codes), l.Chunks()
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

func (l *Layout) putEntries(panel []byte, first, rows int, p *block.Planes) {
	scales, codes, entries := view.As[uint32](view.Bytes(p.Scales)), view.As[uint32](p.Codes), p.Entries
	scaleQuads, perBlock, blockBytes := l.ScaleQuads(), CodePlanes*l.Book.PerPlane, l.StoredBytes()
	for row := first; row < first+rows; row++ {
		for at := l.ScalesAt(); at < len(panel); at += blockBytes {
			l.Book.put(view.As[uint32](panel[at:])[row:], l.Rows, scales[:scaleQuads], codes, entries[:perBlock])
			scales, codes, entries = scales[scaleQuads:], codes[l.Size/Quad:], entries[perBlock:]
		}
	}
}

// A rowBlock is one row's part of a panel's block. Element i of group g is
// d·scales[g]·levels[i] − dMin·mins[g].
type rowBlock struct {
	d, dMin      float32
	scales, mins [maxGroups]float32
	levels       [maxSize]int8
}

func (l *Layout) getBlock(w *rowBlock, src []byte, row int) {
	var fields [fieldQuads]uint32
	var codes [maxSize / Quad]uint32
	planes := view.As[uint32](src[l.ScalesAt():])[row:]
	if l.Book != nil {
		l.Book.get(fields[:], codes[:], planes, l.Rows)
	} else {
		l.Scales.get(fields[:], planes, l.Rows)
		chunks := view.As[uint32](src[l.ChunksAt():])[row:]
		for c := range l.Chunks() {
			l.Codes.get(codes[c*ChunkQuads:][:ChunkQuads], chunks[c*l.Bits*l.Rows:], l.Rows)
		}
	}
	for i, code := range view.Bytes(codes[:l.Size/Quad]) {
		w.levels[i] = int8(l.Format.Level(code))
	}
	l.getFactors(w, src, row, view.Bytes(fields[:]))
}

// getFactors sets all of w but its levels. fields holds any whole scales and minimums.
func (l *Layout) getFactors(w *rowBlock, src []byte, row int, fields []byte) {
	halves, groups := view.As[float16.Float16](src), l.Groups()
	w.scales[0], w.mins[0] = 1, 0
	switch l.Encoding {
	case block.E8M0:
		w.d = l.Format.Scale(int8(src[row]))
	case block.E4M3:
		w.d = l.Table.Unit
		for g := range groups {
			w.scales[g] = halves[g*l.Rows+row].Float32()
		}
	default:
		w.d = halves[row].Float32() * l.Table.Unit
	}
	if l.HasMin {
		w.dMin, w.mins[0] = halves[l.DMinAt()/2+row].Float32(), -1
	}
	for g := 0; g < groups && l.WholeScales(); g++ {
		if w.scales[g] = float32(int8(fields[g])); l.HasMin {
			w.mins[g] = float32(fields[groups+g])
		}
	}
}

// Row decodes one row of a panel.
func (l *Layout) Row(dst []float32, panel []byte, row int) {
	var w rowBlock
	for b := range len(dst) / l.Size {
		l.getBlock(&w, panel[b*l.StoredBytes():], row)
		for g := range l.Groups() {
			scale, minimum := w.d*w.scales[g], w.dMin*w.mins[g]
			out := dst[b*l.Size+g*l.Group:][:l.Group]
			for i, level := range w.levels[g*l.Group:][:len(out)] {
				out[i] = scale*float32(level) - minimum
			}
		}
	}
}
