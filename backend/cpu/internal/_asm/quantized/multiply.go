package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// spareRegisters hold a plane of codes, a broadcast, a mask and two temporaries.
const spareRegisters = halves + 4

// A tile multiplies one panel by some tokens, or some panels by one token. Each
// such product is a slot, and fills a row of the output. A lane is an output,
// and a slot has two vectors of sums at each of three levels:
//
//	run    Σ code·activation, as integers, in registers
//	block  Σ run·(the group's scale), in registers if they suffice or else on the stack
//	row    Σ (block·D − minimums·DMin)·(the token's scale), as F32, in the output
//
// Every shape of tile does the same arithmetic in the same order, from packed
// weights or expanded ones, so a result does not depend on its batch.
type tile struct {
	generator
	panels []weightReader
	tokens int
	out, x Mem
	stack  Mem // block sums, and then an expanded header for each panel
}

func (g generator) newTile(tokens int, panels ...weightReader) tile {
	t := tile{generator: g, panels: panels, tokens: tokens, out: simd.Pointer("out"), x: simd.Pointer("group")}
	t.stack = g.Local((t.slots() + len(panels)*g.ExpandedPlanes()) * halves)
	return t
}

func (t tile) slots() int { return len(t.panels) * t.tokens }

func (g generator) multiply() {
	g.begin("multiply", "func(out *float32, panel, group *byte, blocks, tokens int)",
		"adds the products of packed blocks and a power of two of tokens to a tile.")
	t := g.newTile(g.TokenGroup, g.packedReader(simd.Pointer("panel"), prefetchBytes))
	blocks, tokens := Load(Param("blocks"), GP64()), Load(Param("tokens"), GP64())
	for t.tokens = 1; t.tokens < g.TokenGroup; t.tokens *= 2 {
		more := fmt.Sprintf("over%d", t.tokens)
		CMPQ(tokens, I8(t.tokens))
		JA(LabelRef(more))
		t.emit(blocks)
		Label(more)
	}
	t.emit(blocks)
}

func (g generator) multiplyStrands() {
	g.begin("multiplyStrands", "func(out *float32, panel, group *byte, blocks, stride int)",
		"adds the products of one token and a panel from each strand to a tile.")
	panels := []weightReader{g.packedReader(simd.Pointer("panel"), strandPrefetchPlanes*g.PlaneBytes())}
	stride := Load(Param("stride"), GP64())
	for w := panels[0]; len(panels) < matrix.Strands; panels = append(panels, w) {
		w.at = copyOf(w.at.Idx(stride, 1))
	}
	g.newTile(1, panels...).emit(Load(Param("blocks"), GP64()))
}

func (g generator) multiplyExpanded() {
	g.begin("multiplyExpanded", "func(out *float32, panel, group *byte, blocks int)",
		"adds the products of expanded blocks and a whole group of tokens to a tile.")
	w := weightReader{generator: g, at: simd.Pointer("panel"), expanded: true}
	g.newTile(g.TokenGroup, w).emit(Load(Param("blocks"), GP64()))
}

// sums holds an operand for each slot and half.
type sums[O Op] [][halves]O

func (t tile) emit(blocks reg.Register) {
	simd.Repeat(blocks, "block", func() {
		headers := t.vector(t.stack, t.slots(), 0)
		for i, w := range t.panels {
			if w.expanded {
				headers = copyOf(w.at)
			} else {
				w.expandHeader(t.header(headers, i))
			}
			w.skipHeader()
		}
		if t.Grouped() {
			t.finish(headers, t.groupedBlock(headers))
		} else {
			t.finish(headers, t.simpleBlock())
		}
		simd.Advance(t.x, t.GroupBytes())
	})
	t.Return()
}

// copyOf returns a pointer that can move apart from m.
func copyOf(m Mem) Mem {
	base := GP64()
	LEAQ(m, base)
	return Mem{Base: base}
}

// header returns the place in a slot's expanded header that first has in the first's.
func (t tile) header(first Mem, slot int) Mem {
	return t.vector(first, slot%len(t.panels)*t.ExpandedPlanes(), 0)
}

// token broadcasts 32 bits from a slot's token, at the place that first has in the first's.
func (t tile) token(first Mem, slot int) reg.VecVirtual {
	return t.Broadcast(first.Offset(slot % t.tokens * t.TokenBytes()))
}

// loadPlane sets v to a plane of a slot's header, unless the slot before has the same.
func (t tile) loadPlane(v *[halves]reg.VecVirtual, first Mem, plane, slot int) {
	for half := 0; half < halves && slot < len(t.panels); half++ {
		v[half] = t.Load(t.vector(t.header(first, slot), plane, half))
	}
}

func (t tile) skipChunk() {
	for _, w := range t.panels {
		w.skipChunk()
	}
}

// groupedBlock returns a block's sums: I32 for pairs, and otherwise F32.
func (t tile) groupedBlock(headers Mem) sums[Op] {
	total, zero := t.blockSums(), t.Target.Zero()
	for slot := range total {
		for half := range halves {
			VMOVUPS(zero, total[slot][half])
		}
	}
	codes, scales := copyOf(t.x), copyOf(t.vector(headers, t.ScalePlane(0), 0))
	var biases, next Mem
	if t.Biased {
		biases = copyOf(t.x.Offset(t.BiasesAt()))
	}
	if t.panels[0].expanded {
		next = copyOf(t.x.Offset(t.GroupBytes()))
	}
	t.eachChunk(func() {
		for quad := 0; quad < packed.ChunkQuads; quad += t.Run {
			var scale [halves]reg.VecVirtual
			for slot, run := range t.run(codes, biases, quad) {
				t.loadPlane(&scale, scales, quad*packed.Quad/t.Group, slot)
				for half := range halves {
					t.addScaled(total[slot][half], run[half], scale[half])
				}
			}
		}
		t.skipChunk()
		simd.Advance(codes, packed.Chunk)
		simd.Advance(scales, packed.Chunk/t.Group*t.PlaneBytes())
		if t.Biased {
			simd.Advance(biases, 4*packed.ChunkQuads/t.Run)
		}
		if t.panels[0].expanded {
			t.prefetchTokens(next)
		}
	})
	return total
}

// prefetchTokens asks for a chunk's share of the group's next block. The hardware
// sees no stream there, since a block's tokens are read side by side.
func (t tile) prefetchTokens(next Mem) {
	share := t.GroupBytes() / (t.Size() / packed.Chunk)
	for at := 0; at < share; at += cacheLine {
		PREFETCHT0(next.Offset(at))
	}
	simd.Advance(next, share)
}

// simpleBlock returns the I32 sums of a block that is one chunk, with no scale.
func (t tile) simpleBlock() sums[Op] {
	total := t.blockSums()
	for quad := 0; quad < packed.ChunkQuads; quad += t.Run {
		run := t.run(t.x, t.x.Offset(t.BiasesAt()), quad)
		var ones reg.VecVirtual
		if t.Pairs {
			ones = t.Load(t.Const(0x00010001))
		}
		for slot := range total {
			for half, sum := range run[slot] {
				if t.Pairs {
					VPMADDWD(ones, sum, sum)
				}
				if quad > 0 {
					VPADDD(total[slot][half], sum, sum)
				}
				if quad+t.Run < packed.ChunkQuads && IsMem(total[slot][half]) {
					VMOVUPS(sum, total[slot][half])
				} else {
					total[slot][half] = sum
				}
			}
		}
	}
	t.skipChunk()
	return total
}

func (t tile) blockSums() sums[Op] {
	total := make(sums[Op], t.slots())
	for slot := range total {
		for half := range halves {
			if 2*halves*t.slots()+spareRegisters <= t.Registers {
				total[slot][half] = t.Vec()
			} else {
				total[slot][half] = t.vector(t.stack, slot, half)
			}
		}
	}
	return total
}

// run returns the sums of the run that starts at the given quad of a chunk.
func (t tile) run(codes, biases Mem, first int) sums[reg.VecVirtual] {
	run := make(sums[reg.VecVirtual], t.slots())
	for quad := first; quad < first+t.Run; quad++ {
		var w [halves]reg.VecVirtual
		var x, bias reg.VecVirtual
		for slot := range run {
			for half := 0; half < halves && slot < len(t.panels); half++ {
				w[half] = t.panels[slot].codes(quad, half)
			}
			if slot < t.tokens {
				x = t.token(codes.Offset(packed.Quad*quad), slot)
				if t.Biased && quad == first {
					bias = t.token(biases.Offset(4*first/t.Run), slot)
				}
			}
			for half, start := range run[slot] {
				if quad == first {
					start, run[slot][half] = bias, t.Vec()
				}
				t.dot(run[slot][half], start, w[half], x)
			}
		}
	}
	return run
}

// dot sets sum to start, if there is one, plus the products of unsigned bytes
// in w and signed bytes in x.
func (t tile) dot(sum, start, w, x reg.VecVirtual) {
	switch {
	case t.Pairs && start == nil:
		VPMADDUBSW(x, w, sum)
	case t.Pairs:
		products := t.Vec()
		VPMADDUBSW(x, w, products)
		VPADDW(products, start, sum)
	default:
		if start == nil {
			VXORPS(sum, sum, sum)
		} else if start != sum {
			VMOVAPS(start, sum)
		}
		VPDPBUSD(x, w, sum)
	}
}

// addScaled adds run·scale to total, and uses up run.
func (t tile) addScaled(total Op, run, scale reg.VecVirtual) {
	result := total
	if IsMem(total) {
		result = run
	}
	if t.Pairs {
		VPMADDWD(scale, run, run)
		VPADDD(total, run, result)
	} else if VCVTDQ2PS(run, run); IsMem(total) {
		VFMADD213PS(total, scale, run)
	} else {
		VFMADD231PS(scale, run, total)
	}
	if IsMem(total) {
		VMOVUPS(run, total)
	}
}

// finish adds a block's sums to the output.
func (t tile) finish(headers Mem, total sums[Op]) {
	var d [halves]reg.VecVirtual
	for slot := range total {
		t.loadPlane(&d, headers, packed.DPlane, slot)
		var y [halves]reg.VecVirtual
		for half, sum := range total[slot] {
			y[half] = t.Vec()
			if t.Pairs || !t.Grouped() {
				VCVTDQ2PS(sum, y[half])
				sum = y[half]
			}
			VMULPS(sum, d[half], y[half])
		}
		if t.HasMin {
			t.applyMinimums(y, t.header(headers, slot), slot)
		}
		scale := t.token(t.x.Offset(t.ScaleAt()), slot)
		for half := range y {
			out := t.out.Offset(4 * (slot*matrix.TileWidth + half*t.Lanes))
			VFMADD213PS(out, scale, y[half])
			VMOVUPS(y[half], out)
		}
	}
}

// applyMinimums subtracts DMin·Σ minimum·(a group's sum of activations) from y.
func (t tile) applyMinimums(y [halves]reg.VecVirtual, header Mem, slot int) {
	if !t.Grouped() {
		sum := t.token(t.x.Offset(t.SumsAt()), slot)
		for half := range y {
			VFMADD231PS(t.vector(header, packed.DMinPlane, half), sum, y[half]) // the minimum is −1
		}
		return
	}
	total := t.Vecs(halves)
	for pair := range t.Groups() / 2 {
		sums := t.token(t.x.Offset(t.SumsAt()+4*pair), slot)
		for half, total := range total {
			minimums := t.vector(header, t.MinPlane(pair), half)
			switch {
			case pair == 0:
				VPMADDWD(minimums, sums, total)
			case t.Pairs:
				products := t.Vec()
				VPMADDWD(minimums, sums, products)
				VPADDD(products, total, total)
			default:
				VPDPWSSD(t.Load(minimums), sums, total)
			}
		}
	}
	for half, total := range total {
		VCVTDQ2PS(total, total)
		VFNMADD231PS(t.vector(header, packed.DMinPlane, half), total, y[half])
	}
}
