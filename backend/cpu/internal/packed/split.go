package packed

import (
	"encoding/binary"
	"math/bits"
)

// A Split says how quads of narrow fields share fewer planes of whole bytes: it
// lists the pieces of each quad. The first quads each take the low bits of a
// plane, and the others fill the bits left above them, in order.
type Split [][]Piece

// A Piece is a run of bits, at the same place in all four bytes of a quad.
type Piece struct {
	Plane int
	Shift int    // down, from the plane's bits to the field's; may be negative
	Mask  uint32 // of the field's bits
}

func split(bits, quads int) Split {
	mask := func(from, width int) uint32 { return 0x01010101 * (1<<width - 1) << from }
	s := make(Split, quads)
	planes := bits * quads / 8
	for q := range planes {
		s[q] = []Piece{{Plane: q, Mask: mask(0, bits)}}
	}
	plane, used := 0, bits
	for q := planes; q < quads; q++ {
		for placed := 0; placed < bits; {
			width := min(bits-placed, 8-used)
			s[q] = append(s[q], Piece{plane, used - placed, mask(placed, width)})
			placed, used = placed+width, used+width
			if used == 8 {
				plane, used = plane+1, bits
			}
		}
	}
	return s
}

// put adds one row's fields to zeroed planes that lie stride bytes apart.
func (s Split) put(planes []byte, stride int, fields []byte) {
	for q, pieces := range s {
		quad := binary.LittleEndian.Uint32(fields[Quad*q:])
		for _, p := range pieces {
			at := planes[p.Plane*stride:]
			binary.LittleEndian.PutUint32(at, binary.LittleEndian.Uint32(at)|bits.RotateLeft32(quad&p.Mask, p.Shift))
		}
	}
}

// get is the inverse of put.
func (s Split) get(fields, planes []byte, stride int) {
	for q, pieces := range s {
		var quad uint32
		for _, p := range pieces {
			quad |= bits.RotateLeft32(binary.LittleEndian.Uint32(planes[p.Plane*stride:]), -p.Shift) & p.Mask
		}
		binary.LittleEndian.PutUint32(fields[Quad*q:], quad)
	}
}
