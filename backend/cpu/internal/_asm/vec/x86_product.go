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

	// Where this many passes share the prefetching, the tallest tiles take a leaner
	// loop that prefetches that much less often. When a core's other hardware thread
	// is busy, a tile is bound by the instructions that it issues, not by its FMAs.
	leanPasses, leanUnroll = 4, 8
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
				g.tileKernel(f.name, rows, panels, (&x86Tile{x86: m, format: f, rows: rows, panels: panels, lean: rows >= g.tileRows-1}).emit)
			}
		}
		g.kernel("macroKernels["+f.name+"]", "macroKernel"+f.name, sweepSignature, (&x86Tile{x86: m, format: f, rows: g.tileRows, panels: 1}).macroKernel)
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
	lean         bool

	sums                [][]reg.VecVirtual
	zero                reg.Register // if crossed
	a                   ladder
	aPackStride         reg.Register
	b, ahead, aheadStep reg.Register
	apart               ladder // only its strides, from panel to panel
}

// crossed reports whether BF16 is widened by interleaving it with zeros, which takes
// half the instructions. That works within each half of a register, so the sums of
// a panel hold its quarters in the order 0, 2, 1, 3. Wider tiles lack a register for it.
func (t *x86Tile) crossed() bool { return t.name == "BF16" && !t.Wide() && t.panels == 1 }

// cross exchanges the middle quarters of the sums, if the tile is crossed.
func (t *x86Tile) cross() {
	for i := 0; t.crossed() && i < t.rows; i++ {
		first, second, low := t.sums[i][0], t.sums[i][1], t.Vec()
		VPERM2F128(U8(0x20), second, first, low)
		VPERM2F128(U8(0x31), second, first, second)
		VMOVAPS(low, first)
	}
}

// loadVector widens the v'th vector of a panel's row.
func (t *x86Tile) loadVector(row Mem, v int) reg.Register {
	dst := t.Vec()
	if t.crossed() {
		[]func(...Op){VPUNPCKLWD, VPUNPCKHWD}[v](row, t.zero, dst)
	} else {
		t.load(row.Offset(v*t.Lanes*t.bytes), dst)
	}
	return dst
}

func (t *x86Tile) rowBytes() int { return panelVectors * t.Lanes * t.bytes }

// emit uses the arguments b, c and panels as variables, for want of registers.
func (t *x86Tile) emit() {
	t.reserve()
	t.a, t.aPackStride = newLadder(stride("aStride"), t.rows), integer("aPackStride")
	t.b, t.ahead, t.aheadStep = GP64(), GP64(), integer("aheadStep")
	t.apart = newLadder(integer("panelStride"), t.panels)

	Label("panel")
	t.start()
	run := simd.Pointer("runs")
	simd.Repeat(integer("runCount"), "run", func() {
		t.run(run)
		simd.Advance(run, runSize)
	})
	t.finish()

	for range t.panels {
		ADDQ(t.apart.stride, address("b"))
	}
	ADDQ(I32(t.panels*panelVectors*t.Bytes()), address("c"))
	SUBQ(U8(t.panels), address("panels"))
	JGT(LabelRef("panel"))
}

// reserve takes the vector registers that last through a kernel.
func (t *x86Tile) reserve() {
	for range t.rows {
		t.sums = append(t.sums, t.Vecs(t.panels*panelVectors))
	}
	if t.crossed() {
		t.zero = t.Zero()
	}
}

// start loads the sums or clears them.
func (t *x86Tile) start() {
	CMPB(address("accumulate"), U8(0))
	JEQ(LabelRef("clear"))
	t.eachSum(func(m Mem, sum reg.Register) { VMOVUPS(m, sum) })
	t.cross()
	JMP(LabelRef("multiply"))
	Label("clear")
	for _, row := range t.sums {
		for _, sum := range row {
			VXORPS(sum, sum, sum)
		}
	}
	Label("multiply")
}

func (t *x86Tile) finish() {
	t.cross()
	t.eachSum(func(m Mem, sum reg.Register) { VMOVUPS(sum, m) })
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
	IMULQ(t.aPackStride, depth)
	ADDQ(address("a"), depth)
	t.a.place(Mem{Base: depth})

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
	if t.lean {
		eager := simd.NewLabel("eager")
		CMPQ(t.aheadStep, U8(cacheLine/leanPasses))
		JGT(LabelRef(eager))
		CMPQ(t.aPackStride, U8(kPack))
		JNE(LabelRef(eager))
		while(depth, leanUnroll, "lean", func() {
			t.steps(leanUnroll, leanPasses, t.element)
			t.a.advance(4 * leanUnroll)
		})
		Label(eager)
	}
	while(depth, kPack, "kPacks", func() {
		t.steps(kPack, 1, t.element)
		for _, rung := range t.a.rungs {
			LEAQ(Mem{Base: rung, Index: t.aPackStride, Scale: 4}, rung)
		}
	})
	while(depth, 1, "steps", func() {
		t.steps(1, 1, t.element)
		t.a.advance(4)
	})
}

// element addresses a row of A, some columns ahead.
func (t *x86Tile) element(row, column int) Mem { return t.a.row(row).Offset(4 * column) }

// steps prefetches once for every few cache lines of a panel, unless it is a single
// step. It moves along B, and leaves A to its caller.
func (t *x86Tile) steps(count, lines int, a func(row, column int) Mem) {
	for i := range count {
		t.step(i, a)
		for n := (i+1)*t.rowBytes()/(lines*cacheLine) - i*t.rowBytes()/(lines*cacheLine); n > 0 && count > 1; n-- {
			for panel := range t.panels {
				PREFETCHT0(t.apart.above(t.ahead, panel))
			}
			LEAQ(Mem{Base: t.ahead, Index: t.aheadStep, Scale: uint8(lines)}, t.ahead)
		}
	}
	ADDQ(I32(count*t.rowBytes()), t.b)
}

// step keeps the shorter of its two operands in registers and streams the other.
func (t *x86Tile) step(i int, element func(row, column int) Mem) {
	a, b := make([]reg.Register, t.rows), make([]reg.Register, t.panels*panelVectors)
	multiply := func(r, v int) {
		if b[v] == nil {
			b[v] = t.loadVector(t.apart.above(t.b, v/panelVectors).Offset(i*t.rowBytes()), v%panelVectors)
		}
		if a[r] == nil {
			a[r] = t.Broadcast(element(r, i))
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
