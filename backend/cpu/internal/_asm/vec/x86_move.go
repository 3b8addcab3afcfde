package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

func integer(name string) reg.Register { return Load(Param(name), GP64()) }
func address(name string) Mem          { return locate(Param(name)) }

// copyRows ends a row with a vector that overlaps the one before, if there is room,
// since masked stores are slow on AMD's cores.
func (m *x86) copyRows() {
	dst, src, dstStride, srcStride := integer("dst"), integer("src"), stride("dstStride"), stride("srcStride")
	rows, last, index := integer("rows"), integer("columns"), GP64()
	move := func(at cursor) { at.store(dst, at.load(src)) }
	eachRow := func(body func()) {
		simd.Repeat(rows, "row", func() {
			body()
			ADDQ(dstStride, dst)
			ADDQ(srcStride, src)
		})
	}
	SUBQ(U8(m.Lanes), last)
	JLT(LabelRef("short"))
	eachRow(func() {
		XORQ(index, index)
		Label("vector")
		move(m.cursor(index, 1, nil))
		ADDQ(U8(m.Lanes), index)
		CMPQ(index, last)
		JLT(LabelRef("vector"))
		move(m.cursor(last, 1, nil))
	})
	m.Return()

	Label("short")
	XORQ(index, index)
	partial := m.cursor(index, 1, m.firstLanes(integer("columns")))
	eachRow(func() { move(partial) })
}

// pick clamps each index, so that it cannot stray whatever it is given.
func (m *x86) pick(g *generator) {
	dst, x, indices, last := g.base("dst"), g.base("x"), g.base("indices"), m.Vec()
	size := g.length("x").(reg.Register)
	DECQ(size)
	VMOVQ(size, last.AsX())
	VPBROADCASTD(last.AsX(), last)
	m.each(g.length("dst"), 1, func(at cursor) {
		index, picked := into(m.Vec(), VPMINUD, last, at.load(indices)[0]), m.Zero()
		from, all := Mem{Base: x.(reg.Register), Index: index.(reg.Register), Scale: 4}, m.test(equalInts, last, last)
		if m.Wide() {
			emit(VGATHERDPS, from, all, picked)
		} else {
			emit(VGATHERDPS, all, from, picked)
		}
		at.store(dst, value{picked})
	})
}

// stride loads a parameter that counts float32s, as bytes.
func stride(name string) reg.Register {
	bytes := integer(name)
	SHLQ(U8(2), bytes)
	return bytes
}

// A ladder addresses rows a stride apart, with a register for every four.
type ladder struct {
	rungs          []reg.Register
	stride, triple reg.Register
}

func newLadder(stride reg.Register, rows int) ladder {
	l := ladder{stride: stride, triple: GP64()}
	for range (rows + 3) / 4 {
		l.rungs = append(l.rungs, GP64())
	}
	if rows > 3 {
		LEAQ(Mem{Base: stride, Index: stride, Scale: 2}, l.triple)
	}
	return l
}

// place puts the first row at m.
func (l ladder) place(m Mem) {
	for _, rung := range l.rungs {
		LEAQ(m, rung)
		m = Mem{Base: rung, Index: l.stride, Scale: 4}
	}
}

func (l ladder) advance(bytes int) {
	for _, rung := range l.rungs {
		ADDQ(I32(bytes), rung)
	}
}

func (l ladder) row(i int) Mem { return l.above(l.rungs[i/4], i%4) }

// above addresses the row that is up to three strides past a rung.
func (l ladder) above(rung reg.Register, i int) Mem {
	return [...]Mem{{Base: rung}, {Base: rung, Index: l.stride, Scale: 1}, {Base: rung, Index: l.stride, Scale: 2}, {Base: rung, Index: l.triple, Scale: 1}}[i]
}

// transposeSquares turns a row of 8×8 squares into a column of them. Loading rows i and
// i+4 into the halves of one register leaves only shuffles within halves to do.
// Memory bounds it, so AVX-512 uses the same 256-bit code.
func transposeSquares() {
	dst, dstStride := integer("dst"), stride("dstStride")
	src := newLadder(stride("srcStride"), 8)
	src.place(Mem{Base: integer("src")})
	shuffle := func(instruction func(...Op), x, y reg.Register) reg.Register {
		result := YMM()
		instruction(y, x, result)
		return result
	}
	simd.Repeat(integer("squares"), "square", func() {
		for half := range 2 {
			var r [4]reg.Register
			for i := range r {
				v := YMM()
				VMOVUPS(src.row(i).Offset(16*half), v.AsX())
				VINSERTF128(U8(1), src.row(i+4).Offset(16*half), v, v)
				r[i] = v
			}
			for _, interleave := range []func(...Op){VUNPCKLPS, VUNPCKHPS} {
				upper, lower := shuffle(interleave, r[0], r[1]), shuffle(interleave, r[2], r[3])
				for _, join := range []func(...Op){VUNPCKLPD, VUNPCKHPD} {
					VMOVUPS(shuffle(join, upper, lower), Mem{Base: dst})
					ADDQ(dstStride, dst)
				}
			}
		}
		src.advance(8 * 4)
	})
}
