package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

const (
	// spareRegisters hold a plane of codes, a broadcast, a mask and two temporaries.
	spareRegisters = halves + 4

	// shortRun is a length of run whose codes stay in registers while the slots
	// take turns. That leaves room for the block's sums, which it adds to often.
	shortRun = 2
)

// A tile multiplies one panel by some tokens, or some panels by one token. Each
// such product is a slot, and fills a row of the output. A lane is an output,
// and a slot has two vectors of sums at each of three levels:
//
//	run    Σ code·activation, as integers, in registers
//	block  Σ run·(the group's scale)·(the token's), in registers if they suffice
//	row    Σ block·D − minimum·DMin·(the token's sum), in the output
//
// Every shape of tile does the same arithmetic in the same order, from packed
// weights or expanded ones, so a result does not depend on its batch.
type tile struct {
	generator
	panels   []weightReader
	tokens   int
	out, x   Mem
	prefetch func() // for each chunk, if not nil
	stack    Mem    // block sums, and then an expanded header for each panel
}

func (g generator) newTile(tokens int, panels ...weightReader) tile {
	t := tile{generator: g, panels: panels, tokens: tokens, out: simd.Pointer("out"), x: simd.Pointer("group")}
	t.stack = g.Local((t.slots() + len(panels)*g.ExpandedPlanes()) * halves)
	return t
}

func (t tile) slots() int { return len(t.panels) * t.tokens }

func (g generator) multiply() {
	g.begin("func(out *float32, panel, table, group *byte, blocks, tokens int)",
		"adds the products of packed blocks and a power of two of tokens to a tile.\n// It prefetches as many blocks after them.")
	t, size := g.newTile(g.TokenGroup, g.packedReader(simd.Pointer("panel"), prefetchBytes)), param("blocks")
	IMUL3Q(U32(g.BlockBytes()), size, size)
	t.prefetch = g.streamPrefetcher(size)
	tokens, headers := Load(Param("tokens"), GP64()), t.headers()
	t.eachBlock(func() {
		t.panels[0].expandHeader(headers)
		t.panels[0].skipHeader()
		done := simd.NewLabel("done")
		for t.tokens = 1; t.tokens < g.TokenGroup; t.tokens *= 2 {
			more := simd.NewLabel("more")
			CMPQ(tokens, I8(t.tokens))
			JA(LabelRef(more))
			t.addBlock(headers)
			JMP(LabelRef(done))
			Label(more)
		}
		t.addBlock(headers)
		Label(done)
	})
}

func (g generator) multiplyStreams() {
	g.begin("func(out *float32, panel, table, group *byte, blocks, stride int)",
		"adds the products of one token and a panel from each stream to a tile.")
	panels := []weightReader{g.packedReader(simd.Pointer("panel"), streamPrefetchPlanes*g.PlaneBytes())}
	stride := Load(Param("stride"), GP64())
	for w := panels[0]; len(panels) < matrix.Streams; panels = append(panels, w) {
		w.at = copyOf(w.at.Idx(stride, 1))
	}
	t := g.newTile(1, panels...)
	t.eachBlock(func() {
		t.expandHeaders(stride)
		for _, w := range panels {
			w.skipHeader()
		}
		t.addBlock(t.headers())
	})
}

// expandHeaders widens the header of each panel, which lie stride apart.
func (t tile) expandHeaders(stride reg.Register) {
	if !t.Grouped() { // too little to repay a loop
		for i, w := range t.panels {
			w.expandHeader(t.header(t.headers(), i))
		}
		return
	}
	w, dst := t.panels[0], copyOf(t.headers())
	w.at = copyOf(w.at)
	times(len(t.panels), "panel", func() {
		w.expandHeader(dst)
		ADDQ(stride, w.at.Base)
		simd.Advance(dst, t.ExpandedPlanes()*t.PlaneBytes())
	})
}

func (g generator) multiplyExpanded() {
	g.begin("func(out *float32, panel, group *byte, blocks int)",
		"adds the products of expanded blocks and a whole group of tokens to a tile.")
	w := weightReader{generator: g, at: simd.Pointer("panel"), expanded: true}
	t := g.newTile(g.TokenGroup, w)
	t.eachBlock(func() {
		headers := copyOf(w.at)
		w.skipHeader()
		t.addBlock(headers)
	})
}

// sums holds an operand for each slot and half.
type sums[O Op] [][halves]O

// headers returns the place of the expanded headers on the stack.
func (t tile) headers() Mem { return t.vector(t.stack, t.slots(), 0) }

// eachBlock emits the rest of a kernel: body, for each of its blocks.
func (g generator) eachBlock(body func()) {
	simd.Repeat(Load(Param("blocks"), GP64()), "block", body)
	g.Return()
}

// addBlock adds a block's products to the output, and moves past its chunks.
func (t tile) addBlock(headers Mem) {
	var start Mem
	if t.HasMin || t.Stepped {
		start = copyOf(t.x)
	}
	t.finish(t.block(headers), headers, start)
}

// header returns the place in a slot's expanded header that first has in the first's.
func (t tile) header(first Mem, slot int) Mem {
	return t.vector(first, slot%len(t.panels)*t.ExpandedPlanes(), 0)
}

// block returns a block's sums, and moves past it.
func (t tile) block(headers Mem) sums[Op] {
	total := t.blockSums()
	var scales Mem
	if t.Grouped() {
		scales = copyOf(t.vector(headers, t.ScalePlane(0), 0))
	}
	if t.Chunks() > 1 {
		zero := t.Target.Zero()
		for _, slot := range total {
			for _, sum := range slot {
				VMOVUPS(zero, sum)
			}
		}
	}
	t.eachChunk(func() {
		if t.prefetch != nil {
			t.prefetch()
		}
		for run := range t.Runs() {
			t.run(total, scales, run)
		}
		for _, w := range t.panels {
			w.skipChunk()
		}
		simd.Advance(t.x, t.GroupChunkBytes())
		if t.Grouped() {
			simd.Advance(scales, packed.Chunk/t.Group*t.PlaneBytes())
		}
	})
	return total
}

// holdsSums reports whether the block's sums fit in registers.
func (t tile) holdsSums() bool {
	w, spare := t.panels[0], spareRegisters
	if w.levels != nil {
		spare++
	}
	if t.Run == shortRun && w.lowMask == nil {
		return true
	}
	return 2*halves*t.slots()+spare <= t.Registers
}

func (t tile) blockSums() sums[Op] {
	total := make(sums[Op], t.slots())
	for slot := range total {
		for half := range halves {
			if t.holdsSums() {
				total[slot][half] = t.Vec()
			} else {
				total[slot][half] = t.vector(t.stack, slot, half)
			}
		}
	}
	return total
}

// finish adds a block's sums to the output. x is where its tokens began.
func (t tile) finish(total sums[Op], headers, x Mem) {
	s, y := t.share(), make(sums[reg.VecVirtual], t.slots())
	out := func(slot, half int) Mem { return t.out.Offset(4 * (slot*matrix.TileWidth + half*t.Lanes)) }
	for slot := range y {
		for half := range halves {
			sum := total[slot][half]
			if t.Stepped {
				v := t.Vec()
				VCVTDQ2PS(sum, v)
				VMULPS(s.token(x.Offset(packed.UnitAt), slot), v, v)
				sum = v
			}
			y[slot][half] = t.Load(out(slot, half))
			VFMADD231PS(sum, s.plane(headers, slot, packed.DPlane, half), y[slot][half])
		}
	}
	if t.HasMin {
		t.addMinimums(y, headers, x)
	}
	for slot := range y {
		for half := range halves {
			VMOVUPS(y[slot][half], out(slot, half))
		}
	}
}

// addMinimums adds the terms of a block's minimums to y. It uses up x.
func (t tile) addMinimums(y sums[reg.VecVirtual], headers, x Mem) {
	add := VFMADD231PS // a type without groups has the minimum −1
	if t.Grouped() {
		add, headers = VFNMADD231PS, copyOf(headers)
	}
	t.eachChunk(func() {
		s := t.share()
		for i := range t.Sums {
			for slot := range y {
				sum := s.token(x.Offset(t.SumAt(i)), slot)
				for half := range halves {
					add(s.plane(headers, slot, t.MinPlane(i), half), sum, y[slot][half])
				}
			}
		}
		if t.Grouped() {
			simd.Advance(x, t.GroupChunkBytes())
			simd.Advance(headers, t.Sums*t.PlaneBytes())
		}
	})
}
