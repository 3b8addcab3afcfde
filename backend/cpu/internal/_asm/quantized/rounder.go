package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// round emits the assembly of packed.Round.
func (g generator) round() {
	g.begin("func(dst *byte, x *float32, chunks int)", "rounds a token to BF16.")
	dst, x := simd.Pointer("dst"), simd.Pointer("x")
	simd.Repeat(param("chunks"), "chunk", func() {
		v := g.Vec()
		simd.VCVTNE2PS2BF16(g.Load(x), g.Load(x.Offset(g.Target.Bytes())), v)
		VMOVUPS(v, dst)
		simd.Advance(x, 4*packed.Chunk)
		simd.Advance(dst, packed.TileBytes)
	})
	g.Return()
}

// A rounder turns packed codes into BF16 in five instructions for each vector. Two
// shuffles put codes into the mantissas of an origin, which makes them F32; two FMAs
// scale them and take the origin off; and a shuffle joins their high halves.
type rounder struct {
	weightReader
	origins, picks     []reg.VecVirtual // for each byte of a quad
	highHalves         reg.VecVirtual
	codeByte, lowBytes reg.Register // masks
}

func (g generator) newRounder() rounder {
	r := rounder{weightReader: g.packedReader(simd.Pointer("panel"), 0)}
	origin, at := g.Origin()
	for i := range packed.Quad {
		r.origins, r.picks = append(r.origins, g.Load(g.Float(origin))), append(r.picks, g.Load(g.picks(i, i, i, i)))
	}
	mask := func(quad uint64) reg.Register {
		bits, k := GP64(), K()
		MOVQ(U64(0x1111111111111111*quad), bits)
		KMOVQ(bits, k)
		return k
	}
	r.highHalves, r.codeByte, r.lowBytes = g.Load(g.picks(2, 3, 2, 3)), mask(1<<at), mask(0b0011)
	return r
}

// roundChunk writes the current chunk's two tiles. factors is the expanded header,
// moved on by a plane for each earlier group. between emits other work, at eight even intervals.
func (r rounder) roundChunk(dst, header, factors Mem, between func(i int)) {
	for half := range halves {
		var scale, offset reg.VecVirtual
		for quad := range packed.ChunkQuads {
			if at := quad * packed.Quad; at%r.Group == 0 {
				scale, offset = r.line(header, factors, at/r.Group, half)
			}
			if quad%2 == 0 {
				between((half*packed.ChunkQuads + quad) / 2)
			}
			codes, weights := r.codes(quad, half), r.Vecs(packed.Quad)
			for i, w := range weights {
				VPSHUFB(r.picks[i], codes, r.codeByte, r.origins[i])
				VMOVAPS(offset, w)
				VFMADD231PS(r.origins[i], scale, w)
				if i%2 == 1 {
					VPSHUFB(r.highHalves, weights[i-1], r.lowBytes, w)
					VMOVUPS(w, dst.Offset(half*packed.TileBytes+(2*quad+i/2)*simd.TileRowBytes))
				}
			}
		}
	}
}

// line returns what turns the origin plus a code into a weight of one of the chunk's groups.
func (r rounder) line(header, factors Mem, group, half int) (scale, offset reg.VecVirtual) {
	origin, _ := r.Origin()
	scale, offset = r.Load(r.vector(header, packed.DPlane, half)), r.Vec()
	VMULPS(r.Float(packed.Gain), scale, scale)
	sign := float32(1) // a type without groups has the minimum −1
	if r.Grouped() {
		VMULPS(r.vector(factors, r.ScalePlane(group), half), scale, scale)
		sign = -1
	}
	VMULPS(r.Float(-origin-float32(r.Layout.Zero)), scale, offset)
	if r.HasMin {
		VFMADD231PS(r.Float(sign*packed.Gain), r.Load(r.vector(factors, r.MinPlane(group), half)), offset)
	}
	return scale, offset
}
