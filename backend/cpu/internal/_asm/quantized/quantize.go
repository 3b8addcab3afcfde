package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// A chunk of codes fills 256 bits, so packing and quantizing have that width on every target.
var ymm = simd.AVX2

// quantize emits the twin of packed.Layout.Quantize.
func (g generator) quantize() {
	g.begin("quantize", "func(dst *byte, x *float32, blocks int)", "quantizes one token of a group.")
	dst, x := simd.Pointer("dst"), simd.Pointer("x")
	maxCode := ymm.Load(ymm.Float(packed.MaxCode))
	simd.Repeat(Load(Param("blocks"), GP64()), "block", func() {
		peak, scale, inverse := g.peak(x), XMM(), YMM()
		VDIVSS(maxCode.AsX(), peak.AsX(), scale)
		VMOVSS(scale, dst.Offset(g.ScaleAt()))
		VPMAXSD(ymm.Float(packed.LeastPeak), peak, peak)
		VDIVPS(peak, maxCode, inverse)

		for chunk := range g.Size() / packed.Chunk {
			codes := round(x.Offset(4*packed.Chunk*chunk), inverse)
			VMOVDQU(codes, dst.Offset(packed.Chunk*chunk))
			pairs := ymm.Load(ymm.Const(0x01010101))
			VPMADDUBSW(codes, pairs, pairs)
			if g.HasMin {
				g.putSum(dst.Offset(g.SumsAt()+2*chunk), pairs)
			} else {
				g.putBiases(dst.Offset(g.BiasesAt()+4*chunk*packed.ChunkQuads/g.Run), pairs)
			}
		}
		simd.Advance(x, 4*g.Size())
		simd.Advance(dst, g.GroupBytes())
	})
	g.Return()
}

// peak returns, in every lane, the value that is to have the greatest code.
// Magnitudes are compared as integers, among which a NaN is the greatest.
func (g generator) peak(x Mem) reg.VecVirtual {
	peak, noSign := ymm.Zero(), ymm.Load(ymm.Const(0x7fffffff))
	for at := 0; at < 4*g.Size(); at += ymm.Bytes() {
		magnitude := YMM()
		VPAND(x.Offset(at), noSign, magnitude)
		VPMAXSD(magnitude, peak, peak)
		if g.Narrow {
			pair := ymm.Load(x.Offset(at))
			VADDPS(swap(pair, 1), pair, pair)
			VPAND(noSign, pair, pair)
			VADDPS(swap(magnitude, 1), magnitude, magnitude)
			VADDPS(swap(magnitude, packed.Quad), magnitude, magnitude)
			VMULPS(ymm.Float(packed.RunWeight), magnitude, magnitude)
			VPMAXSD(pair, magnitude, magnitude)
			VPMAXSD(magnitude, peak, peak)
		}
	}
	for distance := 1; distance < ymm.Lanes; distance *= 2 {
		VPMAXSD(swap(peak, distance), peak, peak)
	}
	return peak
}

// swap returns v with lane i exchanged for lane i^distance.
func swap(v reg.VecVirtual, distance int) reg.VecVirtual {
	out := YMM()
	switch distance {
	case 1:
		VPSHUFD(U8(0b10_11_00_01), v, out)
	case 2:
		VPSHUFD(U8(0b01_00_11_10), v, out)
	case 4:
		VPERM2I128(U8(1), v, v, out)
	}
	return out
}

// round returns the codes of the chunk at x.
func round(x Mem, inverse reg.VecVirtual) reg.VecVirtual {
	v := ymm.Vecs(packed.Chunk / ymm.Lanes)
	for i := range v {
		VMULPS(x.Offset(i*ymm.Bytes()), inverse, v[i])
		VCVTPS2DQ(v[i], v[i])
	}
	VPACKSSDW(v[1], v[0], v[0])
	VPACKSSDW(v[3], v[2], v[2])
	VPACKSSWB(v[2], v[0], v[0])
	VPERMD(v[0], ymm.Load(ymm.Const(0, 4, 1, 5, 2, 6, 3, 7)), v[0]) // packing works within 128 bits
	return v[0]
}

// addRuns leaves in each lane of pairs the sums of its run of the given length.
func addRuns(pairs reg.VecVirtual, quads int) {
	for distance := 1; distance < quads; distance *= 2 {
		VPADDW(swap(pairs, distance), pairs, pairs)
	}
}

func (g generator) putSum(dst Mem, pairs reg.VecVirtual) {
	addRuns(pairs, packed.ChunkQuads)
	VPMADDWD(ymm.Const(0x00010001), pairs, pairs)
	if g.Grouped() {
		VPEXTRW(U8(0), pairs.AsX(), dst)
	} else {
		VCVTDQ2PS(pairs, pairs)
		VMOVSS(pairs.AsX(), dst)
	}
}

func (g generator) putBiases(dst Mem, pairs reg.VecVirtual) {
	addRuns(pairs, g.Run)
	minusZero := ymm.Const(0x00010001 * uint32(uint16(-g.Layout.Zero)))
	if g.Pairs {
		VPMULLW(minusZero, pairs, pairs)
	} else {
		VPMADDWD(minusZero, pairs, pairs)
	}
	var firsts []uint32
	for quad := 0; quad < packed.ChunkQuads; quad += g.Run {
		firsts = append(firsts, uint32(quad))
	}
	if len(firsts) > 1 {
		VPERMD(pairs, ymm.Load(ymm.Const(firsts...)), pairs)
	}
	switch len(firsts) {
	case 1:
		VMOVSS(pairs.AsX(), dst)
	case 2:
		VMOVSD(pairs.AsX(), dst)
	case 4:
		VMOVUPS(pairs.AsX(), dst)
	}
}
