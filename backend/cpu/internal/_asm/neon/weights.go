package main

import (
	"math/bits"

	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

func (g generator) setCodeConstants() {
	g.With(MoviB, 1<<g.Bits-1, codeMask)
	if g.Lookup {
		g.Go("FMOVQ (%v), F%d", table, codeZero)
	} else {
		g.With(MoviB, g.Layout.Zero, codeZero)
	}
}

// fields puts a plane's quads together in v and v+1, from the pieces at an
// offset from src. It reports whether other bits are left above the fields.
func (g generator) fields(v V, s packed.Split, quad, offset int) (dirty bool) {
	for _, p := range s {
		if int(p.Quad) != quad {
			continue
		}
		// Pieces come from the lowest up, and each overwrites what is above the last.
		from, piece := bits.TrailingZeros32(p.Mask), v
		if from > 0 {
			piece = spare
		}
		g.Load2(piece, src, offset+int(p.Plane)*g.PlaneBytes())
		down := int(p.Shift) + from
		for half := range V(halves) {
			if down > 0 {
				g.With(UshrB, down, piece+half, piece+half)
			}
			if from > 0 {
				g.With(SliB, from, v+half, piece+half)
			}
		}
		dirty = down+bits.OnesCount8(uint8(p.Mask)) < 8
	}
	return dirty
}

// unpack sets v and v+1 to a plane of signed codes, from the chunk at src.
func (g generator) unpack(v V, quad int) {
	dirty := g.fields(v, g.Codes, quad, 0)
	for half := v; half < v+halves; half++ {
		if dirty {
			g.Do(And, half, half, codeMask)
		}
		if g.Lookup {
			g.Go("VTBL V%d.B16, [V%d.B16], V%[1]d.B16", half, codeZero)
		} else if g.Layout.Zero != 0 {
			g.Do(SubB, half, half, codeZero)
		}
	}
}

// floats sets v and v+1 to the panel's F16 values at an offset from src.
func (g generator) floats(v V, offset int) {
	g.Go("FMOVQ %d(%v), F%d", offset, src, spare)
	g.Do(Fcvtl, v, spare)
	g.Do(Fcvtl2, v+1, spare)
}

// d sets v and v+1 to the block's D, times the table's Unit if that may not be 1.
func (g generator) d(v V) {
	const mantissaBits, unit = 23, spare + 1
	if g.HasUnit() {
		g.Go("FMOVS %d(%v), F%d", packed.UnitInTable, table, unit)
		g.With(DupLane, 0, unit, unit)
	}
	switch g.Encoding {
	case block.E4M3:
		g.With(DupLane, 0, v, unit)
		g.With(DupLane, 0, v+1, unit)
		return
	case block.E8M0: // whose least value, 2^−127, becomes zero
		g.Go("FMOVD (%v), F%d", src, spare)
		g.Go("VUXTL V%d.B8, V%[1]d.H8", spare)
		g.Go("VUXTL V%d.H4, V%d.S4", spare, v)
		g.Go("VUXTL2 V%d.H8, V%d.S4", spare, v+1)
		g.With(ShlS, mantissaBits, v, v)
		g.With(ShlS, mantissaBits, v+1, v+1)
	default:
		g.floats(v, 0)
	}
	for half := v; half < v+halves && g.HasUnit(); half++ {
		g.Do(Fmul, half, half, unit)
	}
}

// expandHeader widens the header at src to F32 in memory at to, and advances both.
func (g generator) expandHeader(to R) {
	const wide, dMin = weights + halves, tokens
	g.d(wide)
	g.Put2(wide, to)
	for group := 0; group < g.Groups() && g.Encoding == block.E4M3; group++ {
		g.floats(wide, 2*group*g.Rows)
		g.Put2(wide, to)
	}
	widen := SshrS
	if g.HasMin {
		widen = UshrS
		if g.floats(dMin, g.DMinAt()); !g.Grouped() {
			g.Put2(dMin, to)
		}
	}
	for quad := range g.ScaleQuads() {
		g.fields(weights, g.Scales, quad, g.ScalesAt())
		for i := range packed.Quad {
			for half := range V(halves) {
				g.With(ShlS, 32-8*i-g.ScaleBits, wide+half, weights+half)
				g.With(widen, 32-g.ScaleBits, wide+half, wide+half)
				g.Do(Scvtf, wide+half, wide+half)
				if packed.Quad*quad+i >= g.Groups() {
					g.Do(Fmul, wide+half, wide+half, dMin+half)
				}
			}
			g.Put2(wide, to)
		}
	}
	g.Advance(src, g.ChunksAt())
}

// expand emits the kernel that widens a panel. For I8MM it joins planes in
// twos, so that a vector holds eight codes of each of two rows.
func (g generator) expand() {
	g.begin("widens packed blocks, for many tokens to use.", 0, "dst *byte", "panel *byte", "table *byte", "blocks int")
	g.setCodeConstants()
	const blocks, joined = R(3), tokens
	g.Repeat(blocks, "block", func() {
		g.expandHeader(dst)
		g.eachChunk(func() {
			for quad := 0; quad < packed.ChunkQuads; quad += 2 {
				g.unpack(weights, quad)
				g.unpack(weights+halves, quad+1)
				for half := range V(halves) {
					if g.level == isa.I8MM {
						g.Do(Zip1S, joined, weights+half, weights+halves+half)
						g.Do(Zip2S, joined+1, weights+half, weights+halves+half)
						g.Put2(joined, dst)
					} else {
						g.Put2(weights+halves*half, dst)
					}
				}
			}
			g.Advance(src, g.ChunkBytes())
		})
	})
	g.Go("RET")
}
