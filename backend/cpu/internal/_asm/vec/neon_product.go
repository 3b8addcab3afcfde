package main

import (
	"math/bits"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
)

const (
	neonPanelVectors = 4
	neonTileRows     = 6
)

// A neonFormat is a type of the elements in a panel.
type neonFormat struct {
	name      string
	bytes     int
	low, high a64.Op // widen the halves of a vector of 16-bit elements
}

var neonFormats = []neonFormat{{name: "F32", bytes: 4}, {"F16", 2, a64.Fcvtl, a64.Fcvtl2}, {"BF16", 2, a64.Shll, a64.Shll2}}

func (m *neon) products(g *generator) {
	for _, f := range neonFormats {
		for rows := 1; rows <= neonTileRows; rows++ {
			g.tileKernel(f.name, rows, 1, func() { (&neonTile{neon: m, neonFormat: f, rows: rows}).emit(g) })
		}
	}
}

// A neonTile is an [x86Tile] for NEON. The sums fill rows × 4 registers. Each row of
// A has one more, with four steps of depth that FMLA takes a lane at a time, and
// the last two hold half a row of the panel.
type neonTile struct {
	*neon
	neonFormat
	rows int

	sums                []value
	a                   []register
	aPackStride         register // in bytes
	b, ahead, aheadStep register
}

func (t *neonTile) rowBytes() int { return neonPanelVectors * neonLanes * t.bytes }

// line adds an instruction on words, which are its arguments in order.
func (t *neonTile) line(format string, words ...register) {
	t.add(func() {
		var arguments []any
		for _, w := range words {
			arguments = append(arguments, asR(w))
		}
		t.Go(format, arguments...)
	}, words...)
}

func (t *neonTile) emit(g *generator) {
	b, c := g.integer("b"), g.integer("c")
	t.aheadStep = g.integer("aheadStep")
	t.repeat(g.integer("panels"), "panel", func() {
		for range t.rows {
			t.sums = append(t.sums, produce(func(int) register {
				return t.newVector(func(dst a64.V) { t.Zero(dst, 1) })
			}, make(value, neonPanelVectors)))
		}
		t.add(func() {
			t.Go("MOVBU %s, %v", g.parameter("accumulate").Asm(), spare)
			t.Go("CBZ %v, multiply", spare)
		})
		t.eachPair(g, c, func(row a64.R, offset int, x, y a64.V) { t.Go("FLDPQ %d(%v), (F%d, F%d)", offset, row, x, y) })
		t.label("multiply")

		run := g.integer("runs")
		t.repeat(g.integer("runCount"), "run", func() {
			t.run(g, run, b)
			t.add(func() { t.Advance(asR(run), runSize) }, run)
		})
		t.eachPair(g, c, func(row a64.R, offset int, x, y a64.V) { t.Go("FSTPQ (F%d, F%d), %d(%v)", x, y, offset, row) })
		t.advanceBy(b, g.parameter("panelStride"))
		t.add(func() { t.Advance(asR(c), neonPanelVectors*neonBytes) }, c)
	})
}

// eachPair visits the sums, two at a time, with their places in C.
func (t *neonTile) eachPair(g *generator, c register, visit func(row a64.R, offset int, x, y a64.V)) {
	row, stride := t.copyWord(c), g.stride("cStride")
	for _, sums := range t.sums {
		for v := 0; v < len(sums); v += 2 {
			t.add(func() { visit(asR(row), v*neonBytes, asV(sums[v]), asV(sums[v+1])) }, row, sums[v], sums[v+1])
		}
		t.advance(row, stride)
	}
}

// run adds the products of one vec.Run to the sums.
func (t *neonTile) run(g *generator, run, panel register) {
	field := func(offset int) register {
		return t.newWord(func(dst a64.R) { t.Go("MOVD %d(%v), %v", offset, asR(run), dst) }, run)
	}
	panelRow := func(offset int) register {
		pointer := field(offset)
		t.shiftWord(pointer, bits.TrailingZeros(uint(t.rowBytes())))
		t.advance(pointer, panel)
		return pointer
	}
	t.a = []register{field(runA)}
	t.line("MUL %v, %v", g.integer("aPackStride"), t.a[0])
	t.advanceBy(t.a[0], g.parameter("a"))
	for stride := g.stride("aStride"); len(t.a) < t.rows; {
		t.a = append(t.a, t.copyWord(t.a[len(t.a)-1]))
		t.advance(t.a[len(t.a)-1], stride)
	}
	t.b, t.ahead = panelRow(runB), panelRow(runAhead)
	depth, phase := field(runDepth), g.integer("aheadPhase")
	t.line("MUL %v, %v", depth, phase)
	t.advance(t.ahead, phase)
	t.aPackStride = g.stride("aPackStride")
	for _, count := range []int{kPack, 1} {
		t.while(depth, count, "steps", func() { t.steps(count) })
	}
}

func (t *neonTile) steps(count int) {
	a := produce(func(r int) register {
		if count == 1 {
			return t.newVector(func(dst a64.V) { t.Go("FMOVS.P 4(%v), F%d", asR(t.a[r]), dst) }, t.a[r])
		}
		return t.newVector(func(dst a64.V) { t.Go("VLD1.P (%v)(%v), [V%d.S4]", asR(t.a[r]), asR(t.aPackStride), dst) }, t.a[r], t.aPackStride)
	}, t.a)
	for lane := range count {
		for v := 0; v < neonPanelVectors; v += 2 {
			for i, b := range t.takePair() {
				for r, sums := range t.sums {
					sum := sums[v+i]
					t.add(func() { t.With(a64.FmlaLane, lane, asV(sum), asV(b), asV(a[r])) }, sum, b, a[r])
				}
			}
		}
		if count > 1 && (lane+1)*t.rowBytes()%cacheLine == 0 {
			t.line("PRFM (%v), PLDL1KEEP", t.ahead)
			t.advance(t.ahead, t.aheadStep)
		}
	}
}

// takePair loads the panel's next two vectors.
func (t *neonTile) takePair() value {
	take := func() register {
		return t.newVector(func(dst a64.V) { t.Go("FMOVQ.P %d(%v), F%d", neonBytes, asR(t.b), dst) }, t.b)
	}
	if t.bytes == 4 {
		return value{take(), take()}
	}
	halves := take()
	return value{t.do(t.low, halves), t.do(t.high, halves)}
}
