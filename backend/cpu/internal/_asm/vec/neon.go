package main

import (
	"math"
	"slices"

	"github.com/mmcloughlin/avo/gotypes"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

const (
	neonLanes, neonBytes = 4, 16

	// A constant takes three instructions to make, so a function keeps its first
	// few in registers throughout.
	keptConstants = 12

	// spare holds an address or a constant from one instruction to the next.
	spare = a64.R(17)
)

// neon is the machine for arm64. Truth values are vectors.
type neon struct {
	a64.File

	// The current function.
	listing
	kept       map[uint64]*virtual
	prologue   []func()
	frameBytes int
}

func (m *neon) function(name string, signature *gotypes.Signature, body func()) {
	m.listing, m.kept, m.prologue, m.frameBytes = listing{}, map[uint64]*virtual{}, nil, 0
	body()
	m.assign(name)
	m.Begin(name+"NEON", signature.String(), m.frameBytes, signature.Bytes())
	for _, emit := range append(m.prologue, m.instructions...) {
		emit()
	}
	m.Go("RET")
}

// newWord and newVector add an instruction that sets a new register from others.
func (m *neon) newWord(emit func(dst a64.R), operands ...register) register {
	dst := m.define(false)
	m.add(func() { emit(asR(dst)) }, operands...)
	return dst
}

func (m *neon) newVector(emit func(dst a64.V), operands ...register) register {
	dst := m.define(true)
	m.add(func() { emit(asV(dst)) }, operands...)
	return dst
}

func (m *neon) word(from argument) register {
	return m.newWord(func(dst a64.R) { m.Go("MOVD %s, %v", from.Asm(), dst) })
}

func (m *neon) copyWord(w register) register {
	return m.newWord(func(dst a64.R) { m.Go("MOVD %v, %v", asR(w), dst) }, w)
}

func (m *neon) shiftWord(w register, left int) {
	instruction := "LSL"
	if left < 0 {
		instruction, left = "LSR", -left
	}
	m.add(func() { m.Go("%s $%d, %v", instruction, left, asR(w)) }, w)
}

func (m *neon) advance(pointer, bytes register) {
	m.add(func() { m.Go("ADD %v, %v", asR(bytes), asR(pointer)) }, pointer, bytes)
}

func (m *neon) advanceBy(pointer register, bytes argument) { m.advance(pointer, m.word(bytes)) }

func (m *neon) label(name string) { m.add(func() { m.Label(name) }) }

// loop runs body, and again while taking some from count satisfies the branch.
func (m *neon) loop(count register, some int, branch, purpose string, body func()) {
	name, top := simd.NewLabel(purpose), len(m.instructions)
	m.label(name)
	body()
	m.countDown(count, some, branch, name)
	m.closeLoop(top)
}

func (m *neon) countDown(count register, some int, branch, target string) {
	m.add(func() {
		m.Go("SUBS $%d, %v", some, asR(count))
		m.Go("%s %s", branch, target)
	}, count)
}

func (m *neon) repeat(count register, purpose string, body func()) {
	m.loop(count, 1, "BNE", purpose, body)
}

// while repeats body for as long as it can take some more from left.
func (m *neon) while(left register, some int, purpose string, body func()) {
	rest := simd.NewLabel("rest")
	m.countDown(left, some, "BLT", rest)
	m.loop(left, some, "BGE", purpose, body)
	m.label(rest)
	m.add(func() { m.Advance(asR(left), some) }, left)
}

// each ends with two lanes and then one, since there are no masked loads.
func (m *neon) each(n register, unroll int, body func(cursor)) {
	offset, left := m.newWord(func(dst a64.R) { m.Go("MOVD ZR, %v", dst) }), m.copyWord(n)
	step := func(width, lanes int, valid register) {
		body(cursor{neonPlace{m, offset, lanes}, width, valid})
		m.add(func() { m.Advance(asR(offset), 4*width*lanes) }, offset)
	}
	for _, width := range widths(unroll) {
		m.while(left, width*neonLanes, "vectors", func() { step(width, neonLanes, nil) })
	}
	for _, bit := range []int{1, 0} {
		done := simd.NewLabel("done")
		m.add(func() { m.Go("TBZ $%d, %v, %s", bit, asR(left), done) }, left)
		step(1, 1<<bit, m.newVector(func(dst a64.V) {
			m.Go("MOVD $%d, %v", []int64{math.MaxUint32, -1}[bit], spare)
			m.Go("FMOVD %v, F%d", spare, dst)
		}))
		m.label(done)
	}
}

type neonPlace struct {
	*neon
	offset register // in bytes
	lanes  int
}

// moves names the load or store for a number of bytes.
var moves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// address points spare at the first vector. Vectors are visited in order, so it is
// still there for the others.
func (p neonPlace) address(array register, i int) {
	if i == 0 {
		p.add(func() { p.Go("ADD %v, %v, %v", asR(p.offset), asR(array), spare) }, p.offset, array)
	}
}

func (p neonPlace) loadVector(array register, i int) register {
	p.address(array, i)
	return p.newVector(func(dst a64.V) { p.Go("%s %d(%v), F%d", moves[4*p.lanes], i*neonBytes, spare, dst) })
}

func (p neonPlace) storeVector(array register, i int, v register) {
	p.address(array, i)
	p.add(func() { p.Go("%s F%d, %d(%v)", moves[4*p.lanes], asV(v), i*neonBytes, spare) }, v)
}

func (p neonPlace) storeHalves(array, v register) {
	halves := p.newVector(func(dst a64.V) { p.Do(a64.Fcvtn, dst, asV(v)) }, v)
	p.add(func() {
		p.Go("ADD %v>>1, %v, %v", asR(p.offset), asR(array), spare)
		p.Go("%s F%d, (%v)", moves[max(4, 2*p.lanes)], asV(halves), spare)
	}, p.offset, array, halves)
}

func (m *neon) stack(vectors int) (put func(int, register), get func(int) register) {
	m.frameBytes = (vectors + 1) * neonBytes // the return address comes first
	return func(slot int, v register) {
			m.add(func() { m.Go("FMOVQ F%d, %d(RSP)", asV(v), (slot+1)*neonBytes) }, v)
		}, func(slot int) register {
			return m.newVector(func(dst a64.V) { m.Go("FMOVQ %d(RSP), F%d", (slot+1)*neonBytes, dst) })
		}
}

func (m *neon) broadcast(from argument) register {
	return m.newVector(func(dst a64.V) {
		m.Go("FMOVS %s, F%d", from.Asm(), dst)
		m.With(a64.DupLane, 0, dst, dst)
	})
}

func (m *neon) broadcastNext(pointer register) register {
	return m.newVector(func(dst a64.V) { m.Go("VLD1R.P 4(%v), [V%d.S4]", asR(pointer), dst) }, pointer)
}

func (m *neon) number(n int) register {
	return m.newWord(func(dst a64.R) { m.Go("MOVD $%d, %v", n, dst) })
}

// take loads some bytes as they are.
func (m *neon) take(pointer register, bytes int) value {
	return produce(func(int) register {
		return m.newVector(func(dst a64.V) { m.Go("FMOVQ.P %d(%v), F%d", neonBytes, asR(pointer), dst) }, pointer)
	}, make(value, bytes/neonBytes))
}

// widen makes two vectors of each, from its low and its high half.
func (m *neon) widen(x value, low, high a64.Op) (wide value) {
	for _, v := range x {
		wide = append(wide, m.do(low, v), m.do(high, v))
	}
	return wide
}

func (m *neon) takeCodes(pointer register, n int) value {
	words := m.widen(m.widen(m.take(pointer, n), a64.SxtlB, a64.Sxtl2B), a64.Sxtl, a64.Sxtl2)
	return produce(func(i int) register { return m.apply(toFloat, words[i]) }, words)
}

func (m *neon) takeHalves(pointer register, n int) value {
	return m.widen(m.take(pointer, 2*n), a64.Fcvtl, a64.Fcvtl2)
}

func (m *neon) put(pointer register, x value) {
	for pair := range slices.Chunk(x, 2) {
		m.add(func() { m.Go("FSTPQ.P (F%d, F%d), %d(%v)", asV(pair[0]), asV(pair[1]), 2*neonBytes, asR(pointer)) }, pair[0], pair[1], pointer)
	}
}

func (m *neon) prefetchLine(pointer register) {
	m.add(func() {
		m.Go("PRFM (%v), PLDL2KEEP", asR(pointer))
		m.Advance(asR(pointer), cacheLine)
	}, pointer)
}

func (m *neon) storeFloat(lane0 register, to argument) {
	m.add(func() { m.Go("FMOVS F%d, %s", asV(lane0), to.Asm()) }, lane0)
}

func (m *neon) constant(even, odd uint32) register {
	fill := func(dst a64.V) {
		if even == odd {
			m.Go("MOVD $%#x, %v", even, spare)
			m.Go("VDUP %v, V%d.S4", spare, dst)
		} else {
			m.Go("MOVD $%#x, %v", uint64(odd)<<32|uint64(even), spare)
			m.Go("VDUP %v, V%d.D2", spare, dst)
		}
	}
	key := uint64(odd)<<32 | uint64(even)
	if m.kept[key] == nil {
		if len(m.kept) == keptConstants {
			return m.newVector(fill)
		}
		v := m.define(true)
		v.first, m.kept[key] = -1, v
		m.prologue = append(m.prologue, func() { fill(asV(v)) })
	}
	return m.kept[key]
}

func (m *neon) variable(bits uint32) register { return m.copyVector(m.constant(bits, bits)) }

func (m *neon) copyVector(src register) register {
	dst := m.define(true)
	dst.like = src.(*virtual)
	m.move(dst, src)
	return dst
}

func (m *neon) move(dst, src register) {
	m.add(func() {
		if asV(dst) != asV(src) {
			m.Go("VMOV V%d.B16, V%d.B16", asV(src), asV(dst))
		}
	}, dst, src)
}

// do applies an instruction to as many operands as it takes, repeating the last.
func (m *neon) do(o a64.Op, operands ...register) register {
	return m.newVector(func(dst a64.V) {
		vectors := []a64.V{dst}
		for i := range o.Registers() - 1 {
			vectors = append(vectors, asV(value(operands).at(i)))
		}
		m.Do(o, vectors...)
	}, operands...)
}

// update applies an instruction that also reads its destination, to a copy of first.
func (m *neon) update(o a64.Op, first, x, y register) register {
	dst := m.copyVector(first)
	m.add(func() { m.Do(o, asV(dst), asV(x), asV(y)) }, dst, x, y)
	return dst
}

func (m *neon) accumulate(sum, x, y register) {
	m.add(func() { m.Do(a64.Fmla, asV(sum), asV(x), asV(y)) }, sum, x, y)
}

func (m *neon) apply(o operation, operands ...register) register { return m.do(o.neon, operands...) }
func (m *neon) extreme(o operation, x, y register) register      { return m.do(o.neon, x, y) }
func (m *neon) mulAdd(x, y, z register) register                 { return m.update(a64.Fmla, z, x, y) }
func (m *neon) horner(x, y, z register) register                 { return m.mulAdd(x, y, z) }
func (m *neon) blend(truth, yes, no register) register           { return m.update(a64.Bsl, truth, yes, no) }

func (m *neon) shift(v register, left int) register {
	o := a64.ShlS
	if left < 0 {
		o, left = a64.SshrS, -left
	}
	return m.newVector(func(dst a64.V) { m.With(o, left, dst, asV(v)) }, v)
}

func (m *neon) test(p predicate, x, y register) register {
	mirrored := [...]a64.Op{equal: a64.Fcmeq, less: a64.Fcmgt, lessEqual: a64.Fcmge, equalInts: a64.Cmeq, lessInts: a64.Cmgt}
	return m.do(mirrored[p], y, x)
}

func (m *neon) swaps() []func(register) register {
	return []func(register) register{
		func(v register) register { return m.do(a64.Ext8, v) },
		func(v register) register { return m.do(a64.Rev64S, v) },
	}
}

// ownKernels leaves copyRows to the runtime's memmove, which is NEON already.
func (m *neon) ownKernels(g *generator) {
	g.kernel("transpose", "transpose", transposeSignature, func() { m.transposeSquares(g) })
	m.products(g)
}

// transposeSquares turns a row of 8×8 squares into a column of them, a quarter at a time.
func (m *neon) transposeSquares(g *generator) {
	dst, src, dstStride, srcStride := g.integer("dst"), g.integer("src"), g.stride("dstStride"), g.stride("srcStride")
	strips := g.integer("squares")
	m.shiftWord(strips, 1)
	m.repeat(strips, "strip", func() {
		row := m.copyWord(src)
		var columns [neonLanes]value
		for range 2 {
			var r [neonLanes]register
			for i := range r {
				r[i] = m.newVector(func(dst a64.V) { m.Go("FMOVQ (%v), F%d", asR(row), dst) }, row)
				m.advance(row, srcStride)
			}
			for i, interleave := range []a64.Op{a64.Zip1S, a64.Zip2S} {
				upper, lower := m.do(interleave, r[0], r[1]), m.do(interleave, r[2], r[3])
				for j, join := range []a64.Op{a64.Zip1D, a64.Zip2D} {
					columns[2*i+j] = append(columns[2*i+j], m.do(join, upper, lower))
				}
			}
		}
		for _, c := range columns {
			m.add(func() { m.Go("FSTPQ (F%d, F%d), (%v)", asV(c[0]), asV(c[1]), asR(dst)) }, c[0], c[1], dst)
			m.advance(dst, dstStride)
		}
		m.add(func() { m.Advance(asR(src), neonBytes) }, src)
	})
}
