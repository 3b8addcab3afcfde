package main

import (
	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// lookUp emits the kernel that turns the blocks of a packed.Codebook into plain
// ones. NEON cannot gather, so a general register fetches each word of eight codes,
// and the rows take turns.
func (g generator) lookUp() {
	g.begin("decodes the stored blocks of a type with a grid.", 0, "dst *byte", "panel *byte", "words *uint32", "blocks int")
	const (
		words R = 2 + iota
		blocks
		rows
		entries // two: a plane of them, by whether it is odd
		_
		entry
		flags
		codes
		part
	)
	load := func(plane int, r R) { g.Go("MOVWU %d(%v), %v", plane*g.PlaneBytes(), src, r) }
	store := func(r R, plane int) { g.Go("MOVW %v, %d(%v)", r, plane*g.PlaneBytes(), dst) }
	fetch := func(i int, word R) {
		plane, shift, spills := g.Book.Entry(i)
		low, high := entries+R(plane%2), entries+R(1-plane%2)
		if shift == 0 {
			load(plane, low)
		}
		if spills {
			load(plane+1, high)
			g.Go("EXTRW $%d, %v, %v, %v", shift, low, high, entry)
			low, shift = entry, 0
		}
		g.Go("UBFX $%d, %v, $%d, %v", shift, low, g.Book.EntryBits, entry)
		g.Go("MOVWU (%v)(%v<<2), %v", words, entry, word)
	}
	g.Repeat(blocks, "block", func() {
		g.Go("FMOVQ.P %d(%v), F0", g.ScalesAt(), src)
		g.Go("FMOVQ.P F0, %d(%v)", g.ScalesAt(), dst)
		g.Go("MOVD $%d, %v", g.Rows, rows)
		g.Repeat(rows, "row", func() {
			for quad := range g.ScaleQuads() {
				load(quad/2, codes)
				g.Go("ANDW $%#x, %v", 0x0f0f0f0f<<(quad%2*4), codes)
				g.Go("RORW $%d, %v", (quad%2*4+31)%32, codes) // to one bit above a byte's lowest
				g.Go("ORRW $0x01010101, %v", codes)
				store(codes, quad)
			}
			for p := range packed.CodePlanes {
				if fetch(p*g.Book.PerPlane, codes); g.Book.PerPlane == 2 {
					fetch(2*p+1, part)
					g.Go("ORRW %v<<4, %v", part, codes)
				}
				if bit := p % packed.ChunkPlanes; g.Book.HasFlags() {
					if bit == 0 {
						load(g.Book.FlagsAt+p/packed.ChunkPlanes, flags)
					}
					g.Go("ANDW $%#x, %v, %v", packed.FlagMask<<bit, flags, part)
					g.Go("ORRW %v>>%d, %v", part, bit, codes)
				}
				store(codes, g.ScaleQuads()+p)
			}
			g.Advance(src, packed.Quad)
			g.Advance(dst, packed.Quad)
		})
		g.Advance(src, g.StoredBytes()-g.ScalesAt()-g.PlaneBytes())
		g.Advance(dst, g.BlockBytes()-g.ScalesAt()-g.PlaneBytes())
	})
	g.Go("RET")
}
