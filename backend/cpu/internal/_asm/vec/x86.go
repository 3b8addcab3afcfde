package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

// x86 is the machine for AVX2 and AVX-512, whose registers avo assigns. Truth values
// are vectors on AVX2 and masks on AVX-512. Constants are broadcast where they are
// used, which takes only a load port.
type x86 struct{ simd.Target }

func (m *x86) function(name string, signature *gotypes.Signature, body func()) {
	m.Func(name, "func"+signature.String())
	body()
	m.Return()
}

func (m *x86) ownKernels(g *generator) {
	g.kernel("copyRows", "copyRows", "func(dst, src *float32, dstStride, srcStride, rows, columns int)", m.copyRows)
	g.kernel("transpose", "transpose", transposeSignature, transposeSquares)
	g.kernel("pick", "pick", "func(dst, x []float32, indices []int32)", func() { m.pick(g) })
	m.products(g)
}

// emit calls one of avo's instructions, whose signatures vary with their forms.
func emit(instruction any, operands ...register) {
	var ops []Op
	for _, o := range operands {
		ops = append(ops, o.(Op))
	}
	switch f := instruction.(type) {
	case func(...Op):
		f(ops...)
	case func(a, b Op):
		f(ops[0], ops[1])
	case func(a, b, c Op):
		f(ops[0], ops[1], ops[2])
	default:
		f.(func(a, b, c, d Op))(ops[0], ops[1], ops[2], ops[3])
	}
}

// into emits an instruction whose last operand is dst, and returns that.
func into(dst register, instruction any, operands ...register) register {
	emit(instruction, append(operands, dst)...)
	return dst
}

func (m *x86) word(from argument) register                { return into(GP64(), MOVQ, from) }
func (m *x86) copyWord(w register) register               { return into(GP64(), MOVQ, w) }
func (m *x86) advance(pointer, bytes register)            { emit(ADDQ, bytes, pointer) }
func (m *x86) advanceBy(pointer register, bytes argument) { emit(ADDQ, bytes, pointer) }

func (m *x86) broadcastNext(pointer register) register {
	element := Mem{Base: pointer.(reg.Register)}
	defer simd.Advance(element, 4)
	return m.Broadcast(element)
}

func (m *x86) number(n int) register { return into(GP64(), MOVQ, U32(n)) }

// take widens n elements of some bytes each.
func (m *x86) take(pointer register, n, bytes int, widen func(Mem) register) value {
	first := Mem{Base: pointer.(reg.Register)}
	defer simd.Advance(first, n*bytes)
	return produce(func(i int) register { return widen(first.Offset(i * m.Lanes * bytes)) }, make(value, n/m.Lanes))
}

func (m *x86) takeCodes(pointer register, n int) value {
	return m.take(pointer, n, 1, func(from Mem) register { return m.apply(toFloat, into(m.Vec(), VPMOVSXBD, from)) })
}

func (m *x86) takeHalves(pointer register, n int) value {
	return m.take(pointer, n, 2, func(from Mem) register { return into(m.Vec(), VCVTPH2PS, from) })
}

func (m *x86) put(pointer register, x value) {
	first := Mem{Base: pointer.(reg.Register)}
	for i, v := range x {
		emit(VMOVUPS, v, first.Offset(i*m.Bytes()))
	}
	simd.Advance(first, len(x)*m.Bytes())
}

func (m *x86) prefetchLine(pointer register) {
	line := Mem{Base: pointer.(reg.Register)}
	PREFETCHT1(line)
	simd.Advance(line, cacheLine)
}

func (m *x86) shiftWord(w register, left int) {
	if left < 0 {
		emit(SHRQ, U8(-left), w)
	} else {
		emit(SHLQ, U8(left), w)
	}
}

func (m *x86) repeat(count register, purpose string, body func()) {
	simd.Repeat(count.(reg.Register), purpose, body)
}

// while repeats body for as long as it can take some more from left. It leaves the
// flags saying whether anything remains.
func while(left reg.Register, some int, purpose string, body func()) {
	top, end := simd.NewLabel(purpose), simd.NewLabel("rest")
	SUBQ(U8(some), left)
	JLT(LabelRef(end))
	Label(top)
	body()
	SUBQ(U8(some), left)
	JGE(LabelRef(top))
	Label(end)
	ADDQ(U8(some), left)
}

func (m *x86) each(n register, unroll int, body func(cursor)) {
	index, left := GP64(), m.copyWord(n).(reg.Register)
	XORQ(index, index)
	for _, width := range widths(unroll) {
		while(left, width*m.Lanes, "vectors", func() {
			body(m.cursor(index, width, nil))
			ADDQ(U8(width*m.Lanes), index)
		})
	}
	done := simd.NewLabel("done")
	JZ(LabelRef(done))
	body(m.cursor(index, 1, m.firstLanes(left)))
	Label(done)
}

// firstLanes holds for the lanes below n.
func (m *x86) firstLanes(n reg.Register) register {
	numbers := make([]uint32, m.Lanes)
	for i := range numbers {
		numbers[i] = uint32(i)
	}
	count := m.Vec()
	VMOVQ(n, count.AsX())
	return m.test(lessInts, m.Load(m.Const(numbers...)), m.Broadcast(count.AsX()))
}

type x86Place struct {
	*x86
	index reg.Register
	valid register
}

func (m *x86) cursor(index reg.Register, width int, valid register) cursor {
	return cursor{x86Place{m, index, valid}, width, valid}
}

func (p x86Place) element(array register, i int) Mem {
	return Mem{Base: array.(reg.Register), Index: p.index, Scale: 4, Disp: i * p.Bytes()}
}

func (p x86Place) loadVector(array register, i int) register {
	switch {
	case p.valid == nil:
		return p.Load(p.element(array, i))
	case p.Wide():
		return into(p.Vec(), VMOVUPS_Z, p.element(array, i), p.valid)
	}
	return into(p.Vec(), VMASKMOVPS, p.element(array, i), p.valid)
}

func (p x86Place) storeVector(array register, i int, v register) {
	switch {
	case p.valid == nil:
		emit(VMOVUPS, v, p.element(array, i))
	case p.Wide():
		emit(VMOVUPS, v, p.valid, p.element(array, i))
	default:
		emit(VMASKMOVPS, v, p.valid, p.element(array, i))
	}
}

func (p x86Place) storeHalves(array, v register) {
	const toNearest = U8(0)
	emit(VCVTPS2PH, toNearest, v, Mem{Base: array.(reg.Register), Index: p.index, Scale: 2})
}

func (m *x86) stack(vectors int) (put func(int, register), get func(int) register) {
	slots := m.Local(vectors)
	return func(slot int, v register) { emit(VMOVUPS, v, slots.Offset(slot*m.Bytes())) },
		func(slot int) register { return m.Load(slots.Offset(slot * m.Bytes())) }
}

func (m *x86) broadcast(from argument) register       { return m.Broadcast(from) }
func (m *x86) storeFloat(lane0 register, to argument) { VMOVSS(lane0.(reg.Vec).AsX(), to) }
func (m *x86) move(dst, src register)                 { emit(VMOVAPS, src, dst) }

func (m *x86) constant(even, odd uint32) register {
	if even != odd {
		return m.Load(m.Const(even, odd))
	}
	return m.variable(even)
}

func (m *x86) variable(bits uint32) register {
	if bits == 0 {
		return m.Zero()
	}
	return m.Broadcast(m.Const(bits))
}

func (m *x86) apply(o operation, operands ...register) register {
	if len(operands) == 1 {
		return into(m.Vec(), o.x86, operands[0])
	}
	return into(m.Vec(), o.x86, operands[1], operands[0])
}

func (m *x86) shift(v register, left int) register {
	if left < 0 {
		return into(m.Vec(), VPSRAD, U8(-left), v)
	}
	return into(m.Vec(), VPSLLD, U8(left), v)
}

func (m *x86) mulAdd(x, y, z register) register {
	return into(into(m.Vec(), VMOVAPS, z), VFMADD231PS, x, y)
}
func (m *x86) horner(x, y, z register) register { return into(x, VFMADD213PS, z, y) }
func (m *x86) accumulate(sum, x, y register)    { emit(VFMADD231PS, x, y, sum) }

func (m *x86) truth() register {
	if m.Wide() {
		return K()
	}
	return m.Vec()
}

func (m *x86) extreme(o operation, x, y register) register {
	const unordered = U8(3)
	result, isNaN := m.apply(o, y, x), into(m.truth(), VCMPPS, unordered, y, y)
	if m.Wide() {
		return m.blend(isNaN, y, result)
	}
	return into(m.Vec(), VORPS, isNaN, result) // all ones is a NaN
}

func (m *x86) test(p predicate, x, y register) register {
	switch p {
	case equalInts:
		return into(m.truth(), VPCMPEQD, y, x)
	case lessInts:
		return into(m.truth(), VPCMPGTD, x, y)
	}
	return into(m.truth(), VCMPPS, map[predicate]U8{equal: 0x00, less: 0x11, lessEqual: 0x12}[p], y, x)
}

func (m *x86) blend(truth, yes, no register) register {
	if m.Wide() {
		return into(into(m.Vec(), VMOVAPS, no), VMOVAPS, yes, truth)
	}
	return into(m.Vec(), VBLENDVPS, truth, yes, no)
}

func (m *x86) swaps() []func(register) register {
	const halves, neighbours = U8(0b01_00_11_10), U8(0b10_11_00_01) // of four things
	across := func(instruction any, order U8) func(register) register {
		return func(v register) register { return into(m.Vec(), instruction, order, v, v) }
	}
	within := func(order U8) func(register) register {
		return func(v register) register { return into(m.Vec(), VPERMILPS, order, v) }
	}
	if m.Wide() {
		return []func(register) register{across(VSHUFF32X4, halves), across(VSHUFF32X4, neighbours), within(halves), within(neighbours)}
	}
	return []func(register) register{across(VPERM2F128, 1), within(halves), within(neighbours)}
}
