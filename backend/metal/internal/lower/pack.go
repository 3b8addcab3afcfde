package lower

import (
	"github.com/heddle/heddle/backend/metal/internal/kernels"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// piece is the number of weights that a kernel unpacks at once.
const piece = 16

// RowBytes returns the size of a packed row, whose layout weights.metal describes.
func RowBytes(t tensor.Type, columns int) int {
	f := block.Of(t)
	if f == nil {
		return covering(columns, piece) * piece * t.BlockBytes()
	}
	w := kernels.WidthsOf(f)
	bits := columns/f.Size()*w.D + columns/f.Group*w.Scale
	if f.HasMin {
		bits *= 2
	}
	if f.Grid != nil {
		bits += columns / f.Grid.Width * w.Entry
	}
	return covering(bits+columns*(w.Low+w.High), 32) * 4
}

// NewPacker returns a function, for one goroutine, that packs a row of a file
// into zeroed memory.
func NewPacker(t tensor.Type, columns int) func(packed, row []byte) {
	f := block.Of(t)
	if f == nil {
		return func(packed, row []byte) { copy(packed, row) }
	}
	w, planes := kernels.WidthsOf(f), f.NewPlanes(columns)
	return func(packed, row []byte) {
		f.Unpack(planes, row)
		packCodes(view.As[uint32](packed), view.As[uint32](planes.Codes), w)
		rest := packed[columns/8*(w.Low+w.High):]
		if f.Grid != nil {
			shortenVectors(f, planes)
			rest = packFields(rest, planes.Entries, w.Entry)
		}
		if rest = packFields(rest, planes.D, w.D); f.HasMin {
			rest = packFields(rest, planes.DMin, w.D)
		}
		if rest = packFields(rest, view.Bytes(planes.Scales), w.Scale); f.HasMin {
			packFields(rest, view.Bytes(planes.Mins), w.Scale)
		}
	}
}

// packCodes takes the codes four to a word.
func packCodes(words, quads []uint32, w kernels.Widths) {
	if w.Low == 8 {
		copy(words, quads)
		return
	}
	highs, mask := words[len(quads)*w.Low/8:], uint32(0x01010101)*(1<<w.Low-1)
	for q, four := range quads {
		words[q*w.Low/8] |= four & mask << (q * w.Low % 8)
		for bit := range w.High {
			highs[q/8*w.High+bit] |= four >> (w.Low + bit) & 0x01010101 << (q % 8)
		}
	}
}

// shortenVectors drops the low bit of the scales, which are odd, and puts a flag that
// serves a whole vector below its entry.
func shortenVectors(f *block.Format, p *block.Planes) {
	for i := range p.Scales {
		p.Scales[i] >>= 1
	}
	if kernels.Shifted(f) {
		for i, entry := range p.Entries {
			p.Entries[i] = entry<<1 | uint16(p.Codes[i*f.Grid.Width]&1)
		}
	}
}

// packFields writes fields that fill whole bytes, from the low bits up, and returns the room after them.
func packFields[T ~uint8 | ~uint16](dst []byte, fields []T, bits int) []byte {
	if bits == 0 {
		return dst
	}
	var pending, count uint32
	for _, field := range fields {
		pending |= uint32(field) << count
		for count += uint32(bits); count >= 8; count -= 8 {
			dst[0], dst, pending = byte(pending), dst[1:], pending>>8
		}
	}
	return dst
}
