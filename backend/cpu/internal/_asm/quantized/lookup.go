package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// lookUp emits the kernel that turns the blocks of a packed.Codebook into plain
// ones, eight rows at a time. It first leaves each plane's entries where its codes
// belong, as an I16 each, and then replaces them.
func (g generator) lookUp() {
	g.begin("func(dst, panel *byte, words *uint32, blocks int)", "decodes the stored blocks of a type with a grid.")
	g.Target = ymm
	to, from, words := simd.Pointer("dst"), simd.Pointer("panel"), simd.Pointer("words")
	entryMask, flagMask := g.Load(g.Const(1<<g.Book.EntryBits-1)), g.Load(g.Const(packed.FlagMask))
	g.eachBlock(func() {
		for at := 0; at < g.StoredBytes(); at += cacheLine {
			PREFETCHT0(from.Offset(prefetchBytes + at))
		}
		for at := 0; at < g.ScalesAt(); at += ymm.Bytes() {
			VMOVUPS(g.Load(from.Offset(at)), to.Offset(at))
		}
		src, dst := copyOf(from.Offset(g.ScalesAt())), copyOf(to.Offset(g.ScalesAt()))
		times(g.Rows/g.Lanes, "rows", func() {
			for quad := range g.ScaleQuads() {
				VMOVUPS(g.oddScales(src, quad), g.vector(dst, quad, 0))
			}
			codes := g.vector(dst, g.ScaleQuads(), 0)
			g.spreadEntries(codes, src, entryMask)
			g.replaceEntries(codes, g.vector(src, g.Book.FlagsAt, 0), words, flagMask)
			simd.Advance(src, ymm.Bytes())
			simd.Advance(dst, ymm.Bytes())
		})
		simd.Advance(from, g.StoredBytes())
		simd.Advance(to, g.BlockBytes())
	})
}

// spreadEntries loops over the fewest planes of codes whose entries fill whole planes.
func (g generator) spreadEntries(codes, src Mem, mask reg.VecVirtual) {
	bits, period := g.Book.PerPlane*g.Book.EntryBits, packed.ChunkPlanes
	for period*bits%32 != 0 {
		period *= 2
	}
	codes, src = copyOf(codes), copyOf(src)
	times(packed.CodePlanes/period, "spread", func() {
		for p := range period {
			v := g.entries(src, p*g.Book.PerPlane, mask)
			if g.Book.PerPlane == 2 {
				second := g.entries(src, 2*p+1, mask)
				VPSLLD(U8(16), second, second)
				g.Or(second, v, v)
			}
			VMOVUPS(v, g.vector(codes, p, 0))
		}
		simd.Advance(codes, period*g.PlaneBytes())
		simd.Advance(src, period*bits/32*g.PlaneBytes())
	})
}

func (g generator) replaceEntries(codes, flags, words Mem, flagMask reg.VecVirtual) {
	codes, flags = copyOf(codes), copyOf(flags)
	g.eachChunk(func() {
		for p := range packed.ChunkPlanes {
			v := gather(words, g.vector(codes, p, 0))
			if g.Book.PerPlane == 2 {
				high := gather(words, g.vector(codes, p, 0).Offset(2))
				VPSLLD(U8(4), high, high)
				g.Or(high, v, v)
			}
			if g.Book.HasFlags() {
				own := g.shifted(flags, p)
				g.And(flagMask, own, own)
				g.Or(own, v, v)
			}
			VMOVUPS(v, g.vector(codes, p, 0))
		}
		simd.Advance(codes, packed.ChunkPlanes*g.PlaneBytes())
		simd.Advance(flags, g.PlaneBytes())
	})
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

// gather returns the words whose indices lie in memory, a lane apart. Broadcasts
// and blends beat VPGATHERDD on Zen 3, and Intel's patch for Downfall slows that too.
func gather(words, indices Mem) (v reg.VecVirtual) {
	for lane := range ymm.Lanes {
		index := GP64()
		MOVWLZX(indices.Offset(packed.Quad*lane), index.As32())
		if word := ymm.Broadcast(words.Idx(index, 4)); lane == 0 {
			v = word
		} else {
			VPBLENDD(U8(1<<lane), word, v, v)
		}
	}
	return v
}
