package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

const (
	// tileDepth is vec.TileDepth: the BF16 elements in a vector, and in a row of a tile.
	tileDepth = 32

	// A paired row holds two rows of a panel, with each column's elements side by side.
	pairedRowBytes = panelVectors * simd.TileRowBytes

	// groupRows are two tiles of rows. With a panel's two tiles of columns they make four
	// tiles of sums, and each tile that is loaded is used twice.
	groupRows = 2 * simd.TileRows

	aheadStreams = 4 // as in vec
)

// rounded emits what AMX adds to the kernels of AVX-512: those on BF16 operands.
func (m *x86) rounded(g *generator) {
	g.kernel("round", "round", "func(dst *uint16, src *float32, dstStride, srcStride, rows, columns int, scale float32)", m.round)
	for _, f := range formats {
		g.kernel("pair["+f.name+"]", "pair"+f.name, "func(dst, even, odd *byte, pairs, ahead int)", func() { m.pair(f) })
	}
	g.kernel("multiplyPaired", "multiplyPaired", "func(a *uint16, b *byte, c *float32, aStride, cStride, panelStride, "+
		"rows, panels, steps, ahead, aheadTurns, aheadGap, aheadStep int, accumulate bool)", multiplyPaired)
	g.kernel("weighScores", "weighScores", "func(scores, tails *float32, seen []uint32, stride, tailStride, rows int)",
		func() { m.weighScores(g) })
}

func (m *x86) round() {
	dst, src, dstStride, srcStride := integer("dst"), integer("src"), integer("dstStride"), stride("srcStride")
	scale, whole, rest := m.Broadcast(address("scale")), integer("columns"), integer("columns")
	ANDQ(I8(-tileDepth), whole)
	SUBQ(whole, rest)
	bits, all, masks := GP64(), K(), [2]reg.Register{K(), K()}
	MOVQ(I32(-1), bits)
	BZHIQ(rest, bits, bits)
	KMOVD(bits.As32(), all)
	KMOVD(all, masks[0])
	KSHIFTRD(U8(m.Lanes), all, masks[1])

	index := GP64()
	to := Mem{Base: dst, Index: index, Scale: 2}
	convert := func(multiply func(from Mem, half int, v reg.Register)) reg.Register {
		v := m.Vecs(2)
		for half := range v {
			multiply(Mem{Base: src, Index: index, Scale: 4, Disp: half * m.Bytes()}, half, v[half])
		}
		simd.VCVTNE2PS2BF16(v[0], v[1], v[0])
		return v[0]
	}
	simd.Repeat(integer("rows"), "row", func() {
		XORQ(index, index)
		JMP(LabelRef("more"))
		Label("vector")
		VMOVUPS(convert(func(from Mem, _ int, v reg.Register) { VMULPS(from, scale, v) }), to)
		ADDQ(U8(tileDepth), index)
		Label("more")
		CMPQ(index, whole)
		JLT(LabelRef("vector"))
		TESTQ(rest, rest)
		JZ(LabelRef("next"))
		VMOVDQU16(convert(func(from Mem, half int, v reg.Register) { VMULPS_Z(from, scale, masks[half], v) }), all, to)
		Label("next")
		LEAQ(Mem{Base: dst, Index: dstStride, Scale: 2}, dst)
		ADDQ(srcStride, src)
	})
}

// pair rounds a vector of each of two rows into the halves of a register, and shuffles those together.
func (m *x86) pair(f format) {
	dst, rows, ahead := simd.Pointer("dst"), [2]Mem{simd.Pointer("even"), simd.Pointer("odd")}, integer("ahead")
	var order []uint32
	for column := range uint32(m.Lanes) {
		order = append(order, 0x21200100+column*0x02020202)
	}
	shuffle, bytes := m.Load(m.Const(order...)), 2*panelVectors*m.Lanes*f.bytes
	simd.Repeat(integer("pairs"), "pair", func() {
		for line := 0; line < bytes; line += cacheLine {
			PREFETCHT1(rows[0].Idx(ahead, 1).Offset(line))
		}
		for i := range panelVectors {
			v, offset := m.Vecs(2), i*m.Lanes*f.bytes
			if f.name == "BF16" {
				VMOVUPS(rows[0].Offset(offset), v[0].AsY())
				VINSERTF64X4(U8(1), rows[1].Offset(offset), v[0], v[0])
			} else {
				f.load(rows[0].Offset(offset), v[0])
				f.load(rows[1].Offset(offset), v[1])
				simd.VCVTNE2PS2BF16(v[0], v[1], v[0])
			}
			VPERMB(v[0], shuffle, v[0])
			VMOVUPS(v[0], dst.Offset(i*m.Bytes()))
		}
		simd.Advance(rows[0], bytes)
		simd.Advance(rows[1], bytes)
		simd.Advance(dst, pairedRowBytes)
	})
}

// The plan of the tile registers.
func sumTile(down, across int) simd.Tile { return simd.Tile(2*down + across) }
func aTile(down int) simd.Tile           { return simd.Tile(4 + down) }
func bTile(across int) simd.Tile         { return simd.Tile(6 + across) }

// configurations returns a table of tile configurations, for groups of 1 to groupRows rows.
func configurations() Mem {
	table := GLOBL("configurations", RODATA|NOPTR)
	for rows := 1; rows <= groupRows; rows++ {
		var heights [8]uint64
		for i := range 2 {
			height := uint64(min(max(rows-i*simd.TileRows, 1), simd.TileRows))
			heights[sumTile(i, 0)], heights[sumTile(i, 1)], heights[aTile(i)], heights[bTile(i)] = height, height, height, simd.TileRows
		}
		const palette, fourWidths = 1, simd.TileRowBytes * 0x0001_0001_0001_0001
		words := [8]uint64{0: palette, 2: fourWidths, 3: fourWidths}
		for tile, height := range heights {
			words[6] |= height << (8 * tile)
		}
		for i, word := range words {
			DATA((rows-1)*cacheLine+8*i, U64(word))
		}
	}
	return table
}

// multiplyPaired takes a group of rows at a time through all the panels. The last group
// may be short, and then has tiles of its own height. A is read past the L1 cache, which
// thus keeps B. The arguments a, c and rows serve as variables.
func multiplyPaired() {
	aStride, cStride, bStride, ahead := integer("aStride"), stride("cStride"), GP64(), integer("ahead")
	ADDQ(aStride, aStride)
	MOVQ(U32(pairedRowBytes), bStride)
	ADDQ(address("b"), ahead)
	// below returns the address of the tile under the one at base.
	below := func(base, stride reg.Register) reg.Register {
		lower := GP64()
		IMUL3Q(U8(simd.TileRows), stride, lower)
		ADDQ(base, lower)
		return lower
	}
	group := func(tiles int) {
		panel, c := integer("b"), integer("c")
		eachSum := func(visit func(Mem, simd.Tile)) {
			for down, base := 0, c; down < tiles; down++ {
				if down > 0 {
					base = below(c, cStride)
				}
				for across := range panelVectors {
					visit(Mem{Base: base, Index: cStride, Scale: 1, Disp: across * simd.TileRowBytes}, sumTile(down, across))
				}
			}
		}
		simd.Repeat(integer("panels"), "panel", func() {
			clear, multiply := simd.NewLabel("clear"), simd.NewLabel("multiply")
			CMPB(address("accumulate"), U8(0))
			JEQ(LabelRef(clear))
			eachSum(simd.TILELOADD)
			JMP(LabelRef(multiply))
			Label(clear)
			for sum := range tiles * panelVectors {
				simd.TILEZERO(simd.Tile(sum))
			}
			Label(multiply)
			a, b := []reg.Register{integer("a")}, GP64()
			if MOVQ(panel, b); tiles > 1 {
				a = append(a, below(a[0], aStride))
			}
			simd.Repeat(integer("steps"), "step", func() {
				for down, base := range a {
					simd.TILELOADDT1(Mem{Base: base, Index: aStride, Scale: 1}, aTile(down))
					for across := range panelVectors {
						if down == 0 {
							simd.TILELOADD(Mem{Base: b, Index: bStride, Scale: 1, Disp: across * simd.TileRowBytes}, bTile(across))
						}
						simd.TDPBF16PS(bTile(across), aTile(down), sumTile(down, across))
					}
					ADDQ(U8(simd.TileRowBytes), base)
				}
				ADDQ(I32(simd.TileRows*pairedRowBytes), b)
				while(integer("aheadTurns"), 1, "prefetch", func() {
					at := GP64()
					MOVQ(ahead, at)
					for stream := range aheadStreams {
						if stream > 0 {
							ADDQ(address("aheadGap"), at)
						}
						PREFETCHT1(Mem{Base: at})
					}
					ADDQ(address("aheadStep"), ahead)
				})
			})
			eachSum(func(m Mem, sum simd.Tile) { simd.TILESTORED(sum, m) })
			ADDQ(address("panelStride"), panel)
			ADDQ(I32(pairedRowBytes), c)
		})
	}
	table := configurations()
	configure := func(rows Op) {
		at, offset := GP64(), GP64()
		LEAQ(table, at)
		MOVQ(rows, offset)
		IMUL3Q(U8(cacheLine), offset, offset)
		simd.LDTILECFG(Mem{Base: at, Index: offset, Scale: 1, Disp: -cacheLine})
	}

	rows := address("rows")
	CMPQ(rows, U8(groupRows))
	JLT(LabelRef("short"))
	configure(U32(groupRows))
	Label("group")
	group(2)
	for _, operand := range []struct {
		name   string
		stride reg.Register
	}{{"a", aStride}, {"c", cStride}} {
		MOVQ(below(below(integer(operand.name), operand.stride), operand.stride), address(operand.name))
	}
	SUBQ(U8(groupRows), rows)
	JZ(LabelRef("done"))
	CMPQ(rows, U8(simd.TileRows))
	JLE(LabelRef("short"))
	CMPQ(rows, U8(groupRows))
	JGE(LabelRef("group"))
	Label("short")
	configure(rows)
	CMPQ(rows, U8(simd.TileRows))
	JLE(LabelRef("last"))
	MOVQ(U32(groupRows), rows)
	JMP(LabelRef("group"))
	Label("last")
	group(1)
	Label("done")
	simd.TILERELEASE()
}

// weighScores makes two passes, for the rows' maxima and then for their weights, so that
// neither waits for a fold across lanes.
func (m *x86) weighScores(g *generator) {
	rowStride, tailStride := stride("stride"), stride("tailStride")
	// eachRow gives body a function that folds the row's seen scores, two vectors at a time.
	type visitor func(scores Mem, half int, seen reg.Register)
	eachRow := func(body func(tail Mem, each func(visit visitor, after func(weights Mem)))) {
		row, tail := integer("scores"), simd.Pointer("tails")
		simd.Repeat(integer("rows"), "row", func() {
			body(tail, func(visit visitor, after func(Mem)) {
				from, to, seen := Mem{Base: GP64()}, Mem{Base: GP64()}, Mem{Base: g.base("seen").(reg.Register)}
				MOVQ(row, from.Base)
				MOVQ(row, to.Base)
				simd.Repeat(g.length("seen").(reg.Register), "scores", func() {
					for half := range 2 {
						mask := K()
						KMOVW(seen.Offset(2*half), mask)
						visit(from.Offset(half*m.Bytes()), half, mask)
					}
					if after != nil {
						after(to)
						simd.Advance(to, m.Bytes())
					}
					simd.Advance(from, 2*m.Bytes())
					simd.Advance(seen, 4)
				})
			})
			ADDQ(rowStride, row)
			ADDQ(tailStride, tail.Base)
		})
	}
	fold := func(x value, combine func(x, y value) value) reg.Register {
		return g.fold(x, combine)[0].(reg.Vec).AsX()
	}

	eachRow(func(tail Mem, each func(visitor, func(Mem))) {
		greatest := g.filled(2, -math.MaxFloat32)
		each(func(scores Mem, half int, seen reg.Register) {
			emit(VMAXPS, scores, greatest[half], seen, greatest[half])
		}, nil)
		const upward = U8(0b1010)
		rowMax := fold(greatest, g.atLeast)
		VRNDSCALEPS(upward, rowMax, rowMax)
		VMOVSS(rowMax, tail)
	})

	// A minimax fit of 2^f for f in [0, 1), good to 8e-5: a fiftieth of BF16's rounding.
	var fit []register
	for _, c := range []float32{0.99992522, 0.69583354, 0.22606716, 0.07802452} {
		fit = append(fit, g.float(c)[0])
	}
	negatedLog2E, least := g.float(-math.Log2E), g.float(-125)
	eachRow(func(tail Mem, each func(visitor, func(Mem))) {
		rowMax, sums, weights := m.Broadcast(tail), g.filled(2, 0), m.Vecs(2)
		each(func(scores Mem, half int, seen reg.Register) {
			const notLess, downward = U8(0x15), U8(0b1001)
			power := g.mul(value{into(m.Vec(), VSUBPS_Z, scores, rowMax, seen)}, negatedLog2E)[0]
			normal := into(K(), VCMPPS, notLess, least[0], power, seen) // a subnormal result would be slow
			fraction := into(m.Vec(), VREDUCEPS, downward, power)
			y := m.horner(m.horner(m.mulAdd(fit[3], fraction, fit[2]), fraction, fit[1]), fraction, fit[0])
			emit(VSCALEFPS_Z, power, y, normal, weights[half])
			emit(VADDPS, weights[half], sums[half], sums[half])
		}, func(to Mem) {
			simd.VCVTNE2PS2BF16(weights[0], weights[1], weights[0])
			VMOVUPS(weights[0], to)
		})
		VMOVSS(fold(sums, g.add), tail.Offset(4))
	})
}
