package main

import (
	"math"

	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// quantize emits the twin of packed.Layout.Quantize.
func (g generator) quantize() {
	g.begin("quantize", "quantizes one token of a group.", 0, "dst *byte", "x *float32", "blocks int")
	const blocks, word = R(2), R(3)
	const values, peak, maxCode, leastPeak, scale, inverse V = 0, 8, 9, 10, 11, 12
	const chunkVectors = packed.Chunk / 4
	constant := func(v V, x float32) {
		g.Go("MOVD $%#x, %v", math.Float32bits(x), word)
		g.Go("VDUP %v, V%d.S4", word, v)
	}
	constant(maxCode, packed.MaxCode)
	constant(leastPeak, packed.LeastPeak)

	g.Repeat(blocks, "block", func() {
		// Magnitudes are compared as integers, among which a NaN is the greatest.
		g.File.Zero(peak, 1)
		for at := 0; at < 4*g.Size(); at += 32 {
			g.Load2(values, src, at)
			g.Do(Fabs, values, values)
			g.Do(Fabs, values+1, values+1)
			g.Do(Umax, values, values, values+1)
			g.Do(Umax, peak, peak, values)
		}
		g.Do(Umaxv, peak, peak)
		g.With(DupLane, 0, peak, peak)
		g.Do(Fdiv, scale, peak, maxCode)
		g.Go("FMOVS F%d, %d(%v)", scale, g.ScaleAt(), dst)
		g.Do(Umax, peak, peak, leastPeak)
		g.Do(Fdiv, inverse, maxCode, peak)

		for chunk := range g.Size() / packed.Chunk {
			for v := values; v < values+chunkVectors; v++ {
				if v%2 == 0 {
					g.Take2(v, src)
				}
				g.Do(Fmul, v, v, inverse)
				g.Do(Fcvtns, v, v)
			}
			for v := range V(chunkVectors / 2) {
				g.Do(Uzp1H, values+v, values+2*v, values+2*v+1)
			}
			for v := range V(chunkVectors / 4) {
				g.Do(Uzp1B, values+v, values+2*v, values+2*v+1)
			}
			g.Store2(values, dst, packed.Chunk*chunk)
			if g.HasMin {
				g.putSum(values, word, chunk)
			}
		}
		g.Advance(dst, g.GroupBytes())
	})
	g.Go("RET")
}

// putSum stores the sum of a chunk's codes, and uses them up.
func (g generator) putSum(codes V, word R, chunk int) {
	g.Do(Saddlv, codes, codes)
	g.Do(Saddlv, codes+1, codes+1)
	g.Do(AddH, codes, codes, codes+1)
	if g.Grouped() {
		g.Go("VMOV V%d.H[0], %v", codes, word)
		g.Go("MOVH %v, %d(%v)", word, g.SumsAt()+2*chunk, dst)
		return
	}
	g.Do(Sxtl, codes, codes)
	g.Do(Scvtf, codes, codes)
	g.Go("FMOVS F%d, %d(%v)", codes, g.SumsAt(), dst)
}
