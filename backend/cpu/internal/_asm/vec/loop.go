package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

func base(slice string) reg.Register   { return Load(Param(slice).Base(), GP64()) }
func length(slice string) reg.Register { return Load(Param(slice).Len(), GP64()) }
func integer(name string) reg.Register { return Load(Param(name), GP64()) }

// address locates an argument on the stack.
func address(c gotypes.Component) Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

// scalar broadcasts a float32 parameter.
func (g *generator) scalar(name string) value { return value{g.Broadcast(address(Param(name)))} }

func (g *generator) returnFloat(x reg.Register) { VMOVSS(x, address(ReturnIndex(0))) }

// A cursor is the place of a loop's body among the elements.
type cursor struct {
	*generator
	index reg.Register
	width int       // vectors
	valid condition // set only for the last, partial vector
}

// each emits a loop over n elements: unroll vectors at a time, then one at a
// time, then a partial one under a mask. All three run the same body, so an
// element's result does not depend on where it lies.
func (g *generator) each(n reg.Register, unroll int, body func(cursor)) {
	index, left := GP64(), GP64()
	XORQ(index, index)
	MOVQ(n, left)
	whole := func(width int) {
		top, end := simd.NewLabel("vectors"), simd.NewLabel("rest")
		SUBQ(U8(width*g.Lanes), left)
		JLT(LabelRef(end))
		Label(top)
		body(cursor{g, index, width, nil})
		ADDQ(U8(width*g.Lanes), index)
		SUBQ(U8(width*g.Lanes), left)
		JGE(LabelRef(top))
		Label(end)
		ADDQ(U8(width*g.Lanes), left)
	}
	whole(unroll)
	if unroll > 1 {
		whole(1)
	}
	done := simd.NewLabel("done")
	JZ(LabelRef(done))
	body(cursor{g, index, 1, g.firstLanes(left)})
	Label(done)
}

// firstLanes holds for the lanes below n.
func (g *generator) firstLanes(n reg.Register) condition {
	numbers := make([]uint32, g.Lanes)
	for i := range numbers {
		numbers[i] = uint32(i)
	}
	count := g.Vec()
	VMOVQ(n, count.AsX())
	return g.lessInts(value{g.Load(g.Const(numbers...))}, value{g.Broadcast(count.AsX())})
}

func (c cursor) element(array reg.Register, vector int) Mem {
	return Mem{Base: array, Index: c.index, Scale: 4, Disp: vector * c.Bytes()}
}

// load reads elements, with zeros past the end.
func (c cursor) load(array reg.Register) value {
	return c.produce(func(i int, dst reg.Register) {
		switch m := c.element(array, i); {
		case c.valid == nil:
			VMOVUPS(m, dst)
		case c.wide():
			VMOVUPS_Z(m, c.valid[0], dst)
		default:
			VMASKMOVPS(m, c.valid[0], dst)
		}
	}, make(value, c.width))
}

func (c cursor) store(array reg.Register, x value) {
	for i := range c.width {
		switch m := c.element(array, i); {
		case c.valid == nil:
			VMOVUPS(x.at(i), m)
		case c.wide():
			VMOVUPS(x[0], c.valid[0], m)
		default:
			VMASKMOVPS(x[0], c.valid[0], m)
		}
	}
}

// reduce folds term over n elements, in width vectors of partial results, and
// returns the result from the function.
func (g *generator) reduce(n reg.Register, width int, neutral float32, combine func(x, y value) value, term func(cursor) value) {
	partial := g.filled(width, neutral)
	g.each(n, lightUnroll, func(at cursor) {
		x := term(at)
		if at.valid != nil {
			x = g.choose(at.valid, x, g.float(neutral))
		}
		for len(x) > width {
			x = combine(x[:len(x)/2], x[len(x)/2:])
		}
		g.set(partial, combine(partial[:len(x)], x))
	})
	g.returnFloat(g.fold(partial, combine))
}
