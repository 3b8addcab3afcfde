package main

import (
	"math"

	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// The quantizer's vector registers.
const (
	values V = 8 + iota // eight: a chunk
	peak   V = 15 + iota
	scale
	inverse
	sum
	maxCode
	leastPeak
)

// quantize emits the twin of packed.Input.Quantize.
func (g generator) quantize() {
	g.begin("quantizes one token of a group.", 0, "dst *byte", "x *float32", "chunks int")
	const chunks, word = R(2), R(3)
	constant := func(v V, x float32) {
		g.Go("MOVD $%#x, %v", math.Float32bits(x), word)
		g.Go("VDUP %v, V%d.S4", word, v)
	}
	constant(maxCode, packed.MaxCode)
	constant(leastPeak, packed.LeastPeak)
	g.Repeat(chunks, "chunk", func() {
		parts := max(g.Sums, 1)
		for part := range parts {
			g.File.Zero(sum, 1)
			for run := range g.Runs() / parts {
				g.quantizeRun(part*g.Runs()/parts + run)
			}
			if g.HasMin {
				g.Go("FMOVS F%d, %d(%v)", sum, g.SumAt(part), dst)
			}
		}
		g.Advance(dst, g.GroupChunkBytes())
	})
	g.Go("RET")
}

// quantizeRun has a vector of floats for each quad. It compares magnitudes as
// integers, among which a NaN is the greatest.
func (g generator) quantizeRun(run int) {
	quads := V(g.Run)
	g.File.Zero(peak, 1)
	for v := values; v < values+quads; v++ {
		if v%2 == 0 {
			g.Take2(v, src)
		}
		g.Do(Fabs, spare, v)
		g.Do(Umax, peak, peak, spare)
	}
	g.Do(Umaxv, peak, peak)
	g.With(DupLane, 0, peak, peak)
	g.Do(Fdiv, scale, peak, maxCode)
	g.Go("FMOVS F%d, %d(%v)", scale, g.ScaleAt(run), dst)
	g.Do(Umax, peak, peak, leastPeak)
	g.Do(Fdiv, inverse, maxCode, peak)

	for v := values; v < values+quads; v++ {
		g.Do(Fmul, v, v, inverse)
		g.Do(Fcvtns, v, v)
	}
	for v := range quads / 2 {
		g.Do(Uzp1H, values+v, values+2*v, values+2*v+1)
	}
	for v := range quads / 4 {
		g.Do(Uzp1B, values+v, values+2*v, values+2*v+1)
		g.Go("FMOVQ F%d, %d(%v)", values+v, run*g.Run*packed.Quad+16*int(v), dst)
	}
	if g.HasMin {
		g.Do(Saddlv, values, values)
		for v := V(1); v < quads/4; v++ {
			g.Do(Saddlv, spare, values+v)
			g.Do(AddH, values, values, spare)
		}
		g.Do(Sxtl, values, values)
		g.Do(Scvtf, values, values)
		g.Do(Fmul, values, values, scale)
		g.Do(Fadd, sum, sum, values)
	}
}
