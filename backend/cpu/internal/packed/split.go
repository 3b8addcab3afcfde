package packed

import "unsafe"

// A Split says how quads of narrow fields share fewer planes of whole bytes.
// Where a width divides a byte, neighbouring quads lie side by side. Otherwise the
// first quads each take the low bits of a plane, and the others fill the bits left
// above them, in order.
type Split []Piece

// A Piece is a run of a field's bits, at the same place in all four bytes of a quad.
type Piece struct {
	Quad, Plane uint8
	Shift       uint8  // up, from the field's bits to the plane's
	Mask        uint32 // of the field's bits
}

func split(bits, quads int) (s Split) {
	add := func(quad, plane, shift, from, width int) {
		s = append(s, Piece{uint8(quad), uint8(plane), uint8(shift), 0x01010101 * (1<<width - 1) << from})
	}
	if quads == 0 || 8%bits == 0 {
		for quad := range quads {
			add(quad, quad*bits/8, quad*bits%8, 0, bits)
		}
		return s
	}
	planes := bits * quads / 8
	for quad := range planes {
		add(quad, quad, 0, 0, bits)
	}
	plane, used := 0, bits
	for quad := planes; quad < quads; quad++ {
		for placed := 0; placed < bits; {
			width := min(bits-placed, 8-used)
			add(quad, plane, used-placed, placed, width)
			placed, used = placed+width, used+width
			if used == 8 {
				plane, used = plane+1, bits
			}
		}
	}
	return s
}

// put writes one row's fields to planes whose quads lie stride apart. It reads
// nothing there, so it does not wait for memory that is not in the cache.
func (s Split) put(planes []uint32, stride int, fields []uint32) {
	var quads [ChunkQuads]uint32
	for _, p := range s {
		quads[p.Plane%ChunkQuads] |= fields[p.Quad] & p.Mask << (p.Shift % 8)
	}
	for plane, quad := range quads[:s[len(s)-1].Plane+1] {
		planes[plane*stride] = quad
	}
}

// rowQuads holds the same quad of several rows.
type rowQuads [PackRows]uint32

// putRows is put for neighbouring rows, two to a word.
func (s Split) putRows(planes []uint32, stride, rows int, fields []rowQuads) {
	var quads [ChunkQuads]rowQuads
	for _, p := range s {
		to, from := (*[4]uint64)(unsafe.Pointer(&quads[p.Plane])), (*[4]uint64)(unsafe.Pointer(&fields[p.Quad]))
		mask, shift := uint64(p.Mask)*(1<<32+1), p.Shift%8
		to[0], to[1] = to[0]|from[0]&mask<<shift, to[1]|from[1]&mask<<shift
		to[2], to[3] = to[2]|from[2]&mask<<shift, to[3]|from[3]&mask<<shift
	}
	for plane := range int(s[len(s)-1].Plane) + 1 {
		copy(planes[plane*stride:][:rows], quads[plane][:])
	}
}

// get is the inverse of put.
func (s Split) get(fields, planes []uint32, stride int) {
	clear(fields)
	for _, p := range s {
		fields[p.Quad] |= planes[int(p.Plane)*stride] >> (p.Shift % 8) & p.Mask
	}
}
