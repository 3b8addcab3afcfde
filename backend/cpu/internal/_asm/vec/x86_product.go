package main

import (
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

const (
	panelVectors = 2
	depthUnroll  = 4
)

// severalPanels gives the panels of further kernels for each short tile. One panel
// has too few independent sums to cover the latency of two FMA units, and too few
// streams to keep memory busy.
var severalPanels = map[int][]int{1: {2, 4}, 2: {2}, 3: {2}}

// A format is a type of the elements in a panel.
type format struct {
	name  string
	bytes int
	load  func(m Mem, dst reg.Register)
}

var formats = []format{
	{"F32", 4, func(m Mem, dst reg.Register) { VMOVUPS(m, dst) }},
	{"F16", 2, func(m Mem, dst reg.Register) { VCVTPH2PS(m, dst) }},
	{"BF16", 2, func(m Mem, dst reg.Register) { VPMOVZXWD(m, dst); VPSLLD(U8(16), dst, dst) }},
}

func (m *x86) products(g *generator) {
	for _, f := range formats {
		for rows := 1; rows <= g.tileRows; rows++ {
			for _, panels := range append([]int{1}, severalPanels[rows]...) {
				g.tileKernel(f.name, rows, panels, (&x86Tile{x86: m, format: f, rows: rows, panels: panels}).emit)
			}
		}
	}
}

// An x86Tile is the kernel that multiplies a few rows of A by panels of B.
//
// A lane is one element of the result, and receives one FMA for each step in
// depth, in order: every shape of tile thus gives the same bits. The sums fill
// rows × panels × 2 registers. A step loads a row of each panel, two registers,
// and broadcasts an element of each row of A.
type x86Tile struct {
	*x86
	format
	rows, panels int

	sums                [][]reg.VecVirtual
	a                   ladder
	b, ahead, aheadStep reg.Register
	apart               ladder // only its strides, from panel to panel
}

func (t *x86Tile) rowBytes() int { return panelVectors * t.Lanes * t.bytes }

// emit uses the arguments b, c and panels as variables, for want of registers.
func (t *x86Tile) emit() {
	for range t.rows {
		t.sums = append(t.sums, t.Vecs(t.panels*panelVectors))
	}
	t.a = newLadder(stride("aStride"), t.rows)
	t.b, t.ahead, t.aheadStep = GP64(), GP64(), integer("aheadStep")
	t.apart = newLadder(integer("panelStride"), t.panels)

	Label("panel")
	CMPB(address("accumulate"), U8(0))
	JEQ(LabelRef("clear"))
	t.eachSum(func(m Mem, sum reg.Register) { VMOVUPS(m, sum) })
	JMP(LabelRef("multiply"))
	Label("clear")
	for _, row := range t.sums {
		for _, sum := range row {
			VXORPS(sum, sum, sum)
		}
	}

	Label("multiply")
	run := simd.Pointer("runs")
	simd.Repeat(integer("runCount"), "run", func() {
		t.run(run)
		simd.Advance(run, runSize)
	})
	t.eachSum(func(m Mem, sum reg.Register) { VMOVUPS(sum, m) })

	for range t.panels {
		ADDQ(t.apart.stride, address("b"))
	}
	ADDQ(I32(t.panels*panelVectors*t.Bytes()), address("c"))
	SUBQ(U8(t.panels), address("panels"))
	JGT(LabelRef("panel"))
}

// eachSum visits the sums with their places in C.
func (t *x86Tile) eachSum(visit func(Mem, reg.Register)) {
	c, cStride := simd.Pointer("c"), stride("cStride")
	for _, row := range t.sums {
		for v, sum := range row {
			visit(c.Offset(v*t.Bytes()), sum)
		}
		ADDQ(cStride, c.Base)
	}
}

// run adds the products of one vec.Run to the sums.
func (t *x86Tile) run(run Mem) {
	depth := GP64()
	MOVQ(run.Offset(runA), depth)
	Load(Param("a"), t.b)
	t.a.place(Mem{Base: t.b, Index: depth, Scale: 4})

	rowShift := U8(bits.TrailingZeros(uint(t.rowBytes())))
	MOVQ(run.Offset(runB), t.b)
	MOVQ(run.Offset(runAhead), t.ahead)
	for _, rows := range []reg.Register{t.b, t.ahead} {
		SHLQ(rowShift, rows)
		ADDQ(address("b"), rows)
	}
	Load(Param("aheadPhase"), depth)
	IMULQ(run.Offset(runDepth), depth)
	ADDQ(depth, t.ahead)

	MOVQ(run.Offset(runDepth), depth)
	for _, count := range widths(depthUnroll) {
		while(depth, count, "steps", func() { t.steps(count) })
	}
}

func (t *x86Tile) steps(count int) {
	for i := range count {
		t.step(i)
		if count > 1 {
			for range (i+1)*t.rowBytes()/cacheLine - i*t.rowBytes()/cacheLine {
				t.prefetch()
			}
		}
	}
	t.a.advance(4 * count)
	ADDQ(I32(count*t.rowBytes()), t.b)
}

func (t *x86Tile) prefetch() {
	for panel := range t.panels {
		PREFETCHT0(t.apart.above(t.ahead, panel))
	}
	ADDQ(t.aheadStep, t.ahead)
}

// step keeps the shorter of its two operands in registers and streams the other.
func (t *x86Tile) step(i int) {
	a, b := make([]reg.Register, t.rows), make([]reg.Register, t.panels*panelVectors)
	multiply := func(r, v int) {
		if b[v] == nil {
			b[v] = t.Vec()
			t.load(t.apart.above(t.b, v/panelVectors).Offset(i*t.rowBytes()+v%panelVectors*t.Lanes*t.bytes), b[v])
		}
		if a[r] == nil {
			a[r] = t.Broadcast(t.a.row(r).Offset(4 * i))
		}
		VFMADD231PS(a[r], b[v], t.sums[r][v])
	}
	for n := range len(a) * len(b) {
		if len(a) >= len(b) {
			multiply(n/len(b), n%len(b))
		} else {
			multiply(n%len(a), n/len(a))
		}
	}
}
