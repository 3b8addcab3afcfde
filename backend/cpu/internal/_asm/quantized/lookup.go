package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// lookUp emits the kernel that turns the blocks of a packed.Codebook into plain
// ones. It takes a block's halves in turn, and gathers each vector of codes.
func (g generator) lookUp() {
	g.begin("func(dst, panel *byte, words *uint32, blocks int)", "decodes the stored blocks of a type with a grid.")
	to, from, words := simd.Pointer("dst"), simd.Pointer("panel"), simd.Pointer("words")
	entryMask, flagMask := g.Load(g.Const(1<<g.Book.EntryBits-1)), g.Load(g.Const(packed.FlagMask))
	simd.Repeat(Load(Param("blocks"), GP64()), "block", func() {
		for at := 0; at < g.StoredBytes(); at += cacheLine {
			PREFETCHT0(from.Offset(prefetchBytes + at))
		}
		for at := 0; at < g.ScalesAt(); at += ymm.Bytes() {
			VMOVUPS(ymm.Load(from.Offset(at)), to.Offset(at))
		}
		src, dst, count := copyOf(from.Offset(g.ScalesAt())), copyOf(to.Offset(g.ScalesAt())), GP64()
		MOVQ(I32(halves), count)
		simd.Repeat(count, "half", func() {
			for quad := range g.ScaleQuads() {
				VMOVUPS(g.oddScales(src, quad), g.vector(dst, quad, 0))
			}
			for p := range packed.CodePlanes {
				codes := g.gather(words, g.entries(src, p*g.Book.PerPlane, entryMask))
				if g.Book.PerPlane == 2 {
					high := g.gather(words, g.entries(src, 2*p+1, entryMask))
					VPSLLD(U8(4), high, high)
					g.Or(high, codes, codes)
				}
				if g.Book.HasFlags() {
					flags := g.shifted(g.vector(src, g.Book.FlagsAt+p/packed.ChunkPlanes, 0), p%packed.ChunkPlanes)
					g.And(flagMask, flags, flags)
					g.Or(flags, codes, codes)
				}
				VMOVUPS(codes, g.vector(dst, g.ScaleQuads()+p, 0))
			}
			simd.Advance(src, g.Target.Bytes())
			simd.Advance(dst, g.Target.Bytes())
		})
		simd.Advance(from, g.StoredBytes())
		simd.Advance(to, g.BlockBytes())
	})
	g.Return()
}

// shifted loads a vector and moves its lanes' bits down.
func (g generator) shifted(m Mem, bits int) reg.VecVirtual {
	v := g.Load(m)
	if bits > 0 {
		VPSRLD(U8(bits), v, v)
	}
	return v
}

// oddScales widens a quad of stored scales to bytes.
func (g generator) oddScales(planes Mem, quad int) reg.VecVirtual {
	v := g.shifted(g.vector(planes, quad/2, 0), quad%2*4)
	g.And(g.Const(0x0f0f0f0f), v, v)
	VPADDD(v, v, v)
	g.Or(g.Const(0x01010101), v, v)
	return v
}

// entries returns the i'th entry of each row.
func (g generator) entries(planes Mem, i int, mask reg.VecVirtual) reg.VecVirtual {
	plane, shift, spills := g.Book.Entry(i)
	v := g.shifted(g.vector(planes, plane, 0), shift)
	if spills {
		rest := g.Load(g.vector(planes, plane+1, 0))
		VPSLLD(U8(32-shift), rest, rest)
		g.Or(rest, v, v)
	}
	if shift+g.Book.EntryBits != 32 {
		g.And(mask, v, v)
	}
	return v
}

// gather returns the words at the given indices.
func (g generator) gather(words Mem, indices reg.VecVirtual) reg.VecVirtual {
	v, at := g.Target.Zero(), words.Idx(indices, 4)
	if g.Target == simd.AVX512 {
		all := K()
		KXNORW(reg.K0, reg.K0, all)
		VPGATHERDD(at, all, v)
	} else {
		all := g.Vec()
		VPCMPEQD(v, v, all)
		VPGATHERDD(all, at, v)
	}
	return v
}
