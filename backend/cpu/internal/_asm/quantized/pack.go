package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// putCodes emits the twin of packed.Layout.PutCodes for eight rows, whose chunks
// make a square of quads.
func (g generator) putCodes() {
	g.begin("func(panel, codes *byte, blocks int)", "packs the codes of eight rows into a panel.")
	dst, top, blocks := simd.Pointer("panel"), simd.Pointer("codes"), Load(Param("blocks"), GP64())
	length := GP64()
	IMUL3Q(I32(g.Size), blocks, length)
	simd.Repeat(blocks, "block", func() {
		simd.Advance(dst, g.ChunksAt())
		g.eachChunk(func() {
			row, quads := copyOf(top), make([]reg.VecVirtual, packed.ChunkQuads)
			for i := range quads {
				quads[i] = ymm.Load(row)
				ADDQ(length, row.Base)
			}
			quads = transpose(quads)
			planes := make([]reg.VecVirtual, g.Bits)
			for _, p := range g.Codes {
				if planes[p.Plane] == nil { // a whole quad, which stays where it is
					planes[p.Plane] = quads[p.Quad]
					continue
				}
				piece := YMM()
				VPAND(ymm.Const(p.Mask), quads[p.Quad], piece)
				VPSLLD(U8(p.Shift), piece, piece)
				VPOR(piece, planes[p.Plane], planes[p.Plane])
			}
			for plane, v := range planes {
				VMOVDQU(v, g.vector(dst, plane, 0))
			}
			simd.Advance(top, packed.Chunk)
			simd.Advance(dst, g.ChunkBytes())
		})
	})
	g.Return()
}

// transpose exchanges the rows and lanes of eight vectors.
func transpose(v []reg.VecVirtual) []reg.VecVirtual {
	// Interleaving vectors two apart, twice, transposes each 4×4 quarter.
	for range 2 {
		next := ymm.Vecs(len(v))
		for _, i := range []int{0, 1, 4, 5} {
			VPUNPCKLDQ(v[i+2], v[i], next[i+i%2])
			VPUNPCKHDQ(v[i+2], v[i], next[i+i%2+1])
		}
		v = next
	}
	out := ymm.Vecs(len(v))
	for i := range 4 {
		VPERM2I128(U8(0x20), v[i+4], v[i], out[i])
		VPERM2I128(U8(0x31), v[i+4], v[i], out[i+4])
	}
	return out
}
