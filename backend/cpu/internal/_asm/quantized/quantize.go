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

// chunkVectors is the number of vectors that a chunk's floats fill.
const chunkVectors = 4

// quantize emits the twin of packed.Input.Quantize.
func (g generator) quantize() {
	g.begin("func(dst *byte, x *float32, chunks int)", "quantizes one token of a group.")
	dst, x := simd.Pointer("dst"), simd.Pointer("x")
	maxCode := ymm.Load(ymm.Float(packed.MaxCode))
	simd.Repeat(Load(Param("chunks"), GP64()), "chunk", func() {
		peaks, scales, inverses := g.peaks(x), YMM(), YMM()
		if g.Stepped {
			g.putSteps(dst, peaks, maxCode)
		}
		if !g.Stepped || g.HasMin {
			VDIVPS(maxCode, peaks, scales)
		}
		if !g.Stepped {
			putEvery(dst.Offset(g.ScaleAt(0)), scales, chunkVectors, g.Runs())
		}
		VPMAXSD(ymm.Float(packed.LeastPeak), peaks, peaks)
		VDIVPS(peaks, maxCode, inverses)

		codes, sums := round(x, inverses), ymm.Load(ymm.Const(0x01010101))
		VMOVDQU(codes, dst)
		VPMADDUBSW(codes, sums, sums)
		for distance := 1; distance < g.Run; distance *= 2 {
			VPADDW(swap(sums, distance), sums, sums)
		}
		if g.HasMin {
			g.putSums(dst.Offset(g.SumAt(0)), sums, scales)
		} else {
			g.putBiases(dst.Offset(g.BiasAt(0)), sums)
		}
		simd.Advance(x, 4*packed.Chunk)
		simd.Advance(dst, g.GroupChunkBytes())
	})
	g.Return()
}

// peaks returns, in lanes i and 4+i, the value that is to have the greatest code
// in the run of the chunk's i'th vector. Magnitudes are compared as integers,
// among which a NaN is the greatest.
func (g generator) peaks(x Mem) reg.VecVirtual {
	v, noSign := ymm.Vecs(chunkVectors), ymm.Load(ymm.Const(0x7fffffff))
	for i, peak := range v {
		values := ymm.Load(x.Offset(i * ymm.Bytes()))
		VPAND(noSign, values, peak)
		if g.Narrow {
			run := YMM()
			VADDPS(swap(peak, 1), peak, run)
			VADDPS(swap(run, packed.Quad), run, run)
			VMULPS(ymm.Float(packed.RunWeight), run, run)
			VADDPS(swap(values, 1), values, values)
			VPAND(noSign, values, values)
			VPMAXSD(run, peak, peak)
			VPMAXSD(values, peak, peak)
		}
	}
	merge := func(a, b reg.VecVirtual, low, high func(...Op)) reg.VecVirtual {
		merged := YMM()
		low(b, a, merged)
		high(b, a, a)
		VPMAXSD(a, merged, merged)
		return merged
	}
	peaks := merge(merge(v[0], v[1], VPUNPCKLDQ, VPUNPCKHDQ), merge(v[2], v[3], VPUNPCKLDQ, VPUNPCKHDQ), VPUNPCKLQDQ, VPUNPCKHQDQ)
	VPMAXSD(swap(peaks, 4), peaks, peaks)
	for distance := 1; distance < chunkVectors/g.Runs(); distance *= 2 {
		VPMAXSD(swap(peaks, distance), peaks, peaks)
	}
	return peaks
}

// putSteps stores a Stepped chunk's unit and scales, and rounds its peaks up to them.
func (g generator) putSteps(dst Mem, peaks, maxCode reg.VecVirtual) {
	const roundUp = 0b1010 // without an exception
	step, unit, steps := YMM(), YMM(), YMM()
	VPMAXSD(swap(peaks, 1), peaks, step)
	VPMAXSD(swap(step, 2), step, step)
	VPMAXSD(ymm.Float(packed.LeastPeak*packed.Steps), step, step)
	VMULPS(ymm.Float(1.0/packed.Steps), step, step)
	VDIVPS(maxCode, step, unit)
	VMOVSS(unit.AsX(), dst.Offset(packed.UnitAt))
	VDIVPS(step, peaks, steps)
	VROUNDPS(U8(roundUp), steps, steps)
	VMULPS(step, steps, peaks)
	VCVTPS2DQ(steps, steps)
	VPMULLD(ymm.Const(0x00010001), steps, steps)
	putEvery(dst.Offset(g.ScaleAt(0)), steps, chunkVectors, g.Runs())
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
func round(x Mem, inverses reg.VecVirtual) reg.VecVirtual {
	v := ymm.Vecs(chunkVectors)
	for i := range v {
		VPSHUFD(U8(i*0b01_01_01_01), inverses, v[i])
		VMULPS(x.Offset(i*ymm.Bytes()), v[i], v[i])
		VCVTPS2DQ(v[i], v[i])
	}
	VPACKSSDW(v[1], v[0], v[0])
	VPACKSSDW(v[3], v[2], v[2])
	VPACKSSWB(v[2], v[0], v[0])
	VPERMD(v[0], ymm.Load(ymm.Const(0, 4, 1, 5, 2, 6, 3, 7)), v[0]) // packing works within 128 bits
	return v[0]
}

// putSums stores the chunk's sums. Each lane of pairs has the sums of its quad's run.
func (g generator) putSums(dst Mem, pairs, scales reg.VecVirtual) {
	VPMADDWD(ymm.Const(0x00010001), pairs, pairs)
	VCVTDQ2PS(pairs, pairs)
	VPERMD(scales, ymm.Load(ymm.Const(0, 0, 1, 1, 2, 2, 3, 3)), scales)
	VMULPS(scales, pairs, pairs)
	for distance := g.Run; distance < packed.ChunkQuads/g.Sums; distance *= 2 {
		VADDPS(swap(pairs, distance), pairs, pairs)
	}
	putEvery(dst, pairs, packed.ChunkQuads, g.Sums)
}

func (g generator) putBiases(dst Mem, pairs reg.VecVirtual) {
	minusBias := ymm.Const(0x00010001 * uint32(uint16(-g.Bias)))
	if g.Pairs {
		VPMULLW(minusBias, pairs, pairs)
	} else {
		VPMADDWD(minusBias, pairs, pairs)
	}
	putEvery(dst, pairs, packed.ChunkQuads, g.Runs())
}

// putEvery stores n evenly spaced lanes, of the given number that span the chunk.
func putEvery(dst Mem, v reg.VecVirtual, lanes, n int) {
	if n > 1 {
		var firsts []uint32
		for i := range n {
			firsts = append(firsts, uint32(i*lanes/n))
		}
		picked := ymm.Load(ymm.Const(firsts...))
		VPERMD(v, picked, picked)
		v = picked
	}
	map[int]func(...Op){1: VMOVSS, 2: VMOVSD, 4: VMOVUPS}[n](v.AsX(), dst)
}
