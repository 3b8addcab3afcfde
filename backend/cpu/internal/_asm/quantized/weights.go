package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

const (
	// halves is the number of vectors in a plane. With two, each broadcast of an
	// activation feeds two multipliers, and loads do not limit the loop.
	halves = 2

	cacheLine = 64

	// prefetchBytes is how far ahead packed weights are asked for: beyond the
	// page boundaries at which the hardware's prefetcher stops.
	prefetchBytes = 2048

	// streamPrefetchPlanes is the distance with streams. It is short because the
	// hardware then runs further ahead, and to overtake it costs a fifth.
	streamPrefetchPlanes = 4
)

// vector returns one half of the plane with the given index from base.
func (g generator) vector(base Mem, plane, half int) Mem {
	return base.Offset(plane*g.PlaneBytes() + half*g.Target.Bytes())
}

// A weightReader walks along a panel, packed or expanded. Within a block its
// pointer moves from chunk to chunk.
type weightReader struct {
	generator
	at       Mem
	expanded bool
	ahead    int            // bytes, for prefetching; 0 for none
	lowMask  reg.VecVirtual // of a code's bits, where packed codes need one
	table    Mem            // with Lookup
	levels   reg.VecVirtual // the table's, in every 128 bits
}

func (g generator) packedReader(at Mem, ahead int) weightReader {
	r := weightReader{generator: g, at: at, ahead: ahead}
	if g.Bits < 8 {
		r.lowMask = g.Load(g.Const(g.Codes[0].Mask))
	}
	if g.Lookup {
		r.table, r.levels = simd.Pointer("table"), g.Vec()
		if g.Wide() {
			VBROADCASTI32X4(r.table, r.levels)
		} else {
			VBROADCASTI128(r.table, r.levels)
		}
	}
	return r
}

func (r weightReader) headerBytes() int {
	if r.expanded {
		return r.ExpandedPlanes() * r.PlaneBytes()
	}
	return r.ChunksAt()
}

// skip moves past bytes that have been read.
func (r weightReader) skip(bytes int) {
	for at := 0; at < bytes && r.ahead > 0; at += cacheLine {
		PREFETCHT0(r.at.Offset(r.ahead + at))
	}
	simd.Advance(r.at, bytes)
}

func (r weightReader) skipHeader() { r.skip(r.headerBytes()) }

func (r weightReader) skipChunk() {
	if r.expanded {
		r.skip(packed.ChunkQuads * r.PlaneBytes())
	} else {
		r.skip(r.ChunkBytes())
	}
}

// codes returns half a plane of the current chunk's codes, a byte each.
func (r weightReader) codes(quad, half int) reg.VecVirtual {
	if r.expanded {
		return r.Load(r.vector(r.at, quad, half))
	}
	v := r.fields(r.at, r.Codes, quad, half)
	if r.Lookup {
		VPSHUFB(v, r.levels, v)
	}
	return v
}

// fields puts a quad together from its pieces. Shifts carry bits from one byte
// into the next, where the mask removes them.
func (r weightReader) fields(planes Mem, s packed.Split, index, half int) (quad reg.VecVirtual) {
	for _, p := range s {
		if int(p.Quad) != index {
			continue
		}
		v := r.Load(r.vector(planes, int(p.Plane), half))
		if p.Shift > 0 {
			VPSRLD(U8(p.Shift), v, v)
		}
		switch {
		case p.Mask == 0xffffffff:
		case p.Mask == r.Codes[0].Mask:
			r.And(r.lowMask, v, v)
		default:
			r.And(r.Const(p.Mask), v, v)
		}
		if quad == nil {
			quad = v
		} else {
			r.Or(v, quad, quad)
		}
	}
	return quad
}

// expandHeader widens the header of the packed block at the reader to lanes.
func (r weightReader) expandHeader(dst Mem) {
	for half := range halves {
		put := func(v reg.VecVirtual, plane int) { VMOVUPS(v, r.vector(dst, plane, half)) }
		put(r.d(half), packed.DPlane)
		for g := 0; g < r.Groups() && r.Encoding == block.E4M3; g++ {
			put(r.floats(r.at.Offset(2*g*r.Rows), half), r.ScalePlane(g))
		}
		var dMin reg.VecVirtual
		if r.HasMin {
			if dMin = r.floats(r.at.Offset(r.DMinAt()), half); !r.Grouped() {
				put(dMin, r.MinPlane(0))
			}
		}
		for q := range r.ScaleQuads() {
			quad := r.fields(r.at.Offset(r.ScalesAt()), r.Scales, q, half)
			for i := range packed.Quad {
				switch field := packed.Quad*q + i; {
				case field >= r.Groups():
					minimums := r.toFloats(quad, i)
					VMULPS(dMin, minimums, minimums)
					put(minimums, r.MinPlane(field-r.Groups()))
				case r.Pairs:
					put(r.toPairs(quad, i), r.ScalePlane(field))
				default:
					put(r.toFloats(quad, i), r.ScalePlane(field))
				}
			}
		}
	}
}

// d returns half of the block's D, times the table's Unit if that may not be 1.
func (r weightReader) d(half int) (v reg.VecVirtual) {
	const mantissaBits = 23
	unit := r.table.Offset(packed.UnitInTable)
	switch r.Encoding {
	case block.E4M3:
		return r.Broadcast(unit)
	case block.E8M0: // whose least value, 2^−127, becomes zero
		v = r.Vec()
		VPMOVZXBD(r.at.Offset(half*r.Lanes), v)
		VPSLLD(U8(mantissaBits), v, v)
	default:
		v = r.floats(r.at, half)
	}
	if r.HasUnit() {
		VMULPS(r.Broadcast(unit), v, v)
	}
	return v
}

// floats returns half of a panel's F16 values.
func (g generator) floats(src Mem, half int) reg.VecVirtual {
	v := g.Vec()
	VCVTPH2PS(src.Offset(half*2*g.Lanes), v)
	return v
}

// toPairs widens byte i of each lane to an I16 in both halves of the lane.
// Scales are signed unless the type has minimums.
func (g generator) toPairs(quad reg.VecVirtual, i int) reg.VecVirtual {
	if g.HasMin {
		return g.shuffle(quad, i, zeroByte, i, zeroByte)
	}
	v := g.shuffle(quad, zeroByte, i, zeroByte, i)
	VPSRAW(U8(8), v, v)
	return v
}

// toFloats widens byte i of each lane to an F32.
func (g generator) toFloats(quad reg.VecVirtual, i int) (v reg.VecVirtual) {
	if g.HasMin {
		v = g.shuffle(quad, i, zeroByte, zeroByte, zeroByte)
	} else {
		v = g.shuffle(quad, zeroByte, zeroByte, zeroByte, i)
		VPSRAD(U8(24), v, v)
	}
	VCVTDQ2PS(v, v)
	return v
}

// zeroByte makes VPSHUFB write a zero.
const zeroByte = 0x80

// shuffle returns v with the given choice of bytes within each lane.
func (g generator) shuffle(v reg.VecVirtual, picks ...int) reg.VecVirtual {
	out := g.Vec()
	VPSHUFB(g.picks(picks...), v, out)
	return out
}

// picks returns the operand of VPSHUFB that makes such a choice.
func (g generator) picks(picks ...int) Mem {
	var pattern [4]uint32 // the lanes of 128 bits
	for lane := range pattern {
		for i, pick := range picks {
			pattern[lane] |= uint32(pick+packed.Quad*lane) << (8 * i)
		}
	}
	return g.Const(pattern[:]...)
}

// eachChunk emits body for the chunks of a block.
func (g generator) eachChunk(body func()) { times(g.Chunks(), "chunk", body) }

func (g generator) expand() {
	g.begin("func(dst, panel, table *byte, blocks int)", "widens packed blocks, for many tokens to use.")
	dst, w := simd.Pointer("dst"), g.packedReader(simd.Pointer("panel"), prefetchBytes)
	g.eachBlock(func() {
		w.expandHeader(dst)
		w.skipHeader()
		simd.Advance(dst, g.ExpandedPlanes()*g.PlaneBytes())
		g.eachChunk(func() {
			for quad := range packed.ChunkQuads {
				for half := range halves {
					VMOVUPS(w.codes(quad, half), g.vector(dst, quad, half))
				}
			}
			w.skipChunk()
			simd.Advance(dst, packed.ChunkQuads*g.PlaneBytes())
		})
	})
}

// streamPrefetcher returns a function that asks for a chunk's share of the blocks at
// panel+ahead. It reads their quarters side by side, as a matrix.MultiStreamGEMV does.
func (g generator) streamPrefetcher(ahead reg.Register) func() {
	next := simd.Pointer("panel")
	ADDQ(ahead, next.Base)
	share := g.BlockBytes() / g.Chunks() / matrix.Streams
	return func() {
		stream, apart := copyOf(next), param("blocks")
		IMUL3Q(U32(g.BlockBytes()/matrix.Streams), apart, apart)
		for range matrix.Streams {
			for at := 0; at < share; at += cacheLine {
				PREFETCHT1(stream.Offset(at))
			}
			ADDQ(apart, stream.Base)
		}
		simd.Advance(next, share)
	}
}
