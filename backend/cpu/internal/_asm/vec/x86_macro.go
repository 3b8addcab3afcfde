package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

const sweepSignature = "func(a *float32, b *byte, c *float32, groupStride, cStride, groups, depth, ahead, aheadStep int, accumulate bool)"

// macroKernel emits the tile for group after group of an interleaved A. One pointer reaches all
// its rows, and the prefetches go on from one group to the next.
func (t *x86Tile) macroKernel() {
	t.reserve()
	group, groupStride, a := simd.Pointer("a"), stride("groupStride"), Mem{Base: GP64()}
	t.b, t.ahead, t.aheadStep = GP64(), integer("ahead"), integer("aheadStep")
	ADDQ(address("b"), t.ahead)
	cAdvance := stride("cStride")
	IMUL3Q(U8(t.rows), cAdvance, cAdvance)
	element := func(row, column int) Mem {
		return a.Offset(4 * ((column/kPack*t.rows+row)*kPack + column%kPack))
	}

	simd.Repeat(integer("groups"), "group", func() {
		t.start()
		MOVQ(group.Base, a.Base)
		Load(Param("b"), t.b)
		depth := integer("depth")
		for _, count := range []int{leanUnroll, kPack, 1} {
			while(depth, count, "steps", func() {
				t.steps(count, leanPasses, element)
				simd.Advance(a, element(0, count).Disp)
			})
		}
		t.finish()
		ADDQ(groupStride, group.Base)
		ADDQ(cAdvance, address("c"))
	})
}
