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

// A tile multiplies a panel by some tokens of one group. A lane is an output,
// and each token has two vectors of sums at each of three levels:
//
//	run    Σ code·activation, as integers, in registers
//	block  Σ run·(the group's scale), in registers if they suffice or else on the stack
//	row    Σ (block·D − minimums·DMin)·(the token's scale), as F32, in the output
//
// Every size of tile does the same arithmetic in the same order, from packed
// weights or expanded ones, so a result does not depend on its batch.
type tile struct {
	weightReader
	tokens int
	out, x Mem
	stack  Mem // an expanded header, and then block sums
}

func (g generator) multiply() {
	g.begin("multiply", "func(out *float32, panel, group *byte, blocks, tokens int)",
		"adds the products of packed blocks and a power of two of tokens to a tile.")
	t := tile{weightReader: g.packedReader(simd.Pointer("panel")), out: simd.Pointer("out"), x: simd.Pointer("group"), stack: g.stack()}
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

func (g generator) multiplyExpanded() {
	g.begin("multiplyExpanded", "func(out *float32, panel, group *byte, blocks int)",
		"adds the products of expanded blocks and a whole group of tokens to a tile.")
	w := weightReader{generator: g, at: simd.Pointer("panel"), expanded: true}
	t := tile{w, g.TokenGroup, simd.Pointer("out"), simd.Pointer("group"), g.stack()}
	t.emit(Load(Param("blocks"), GP64()))
}

func (g generator) stack() Mem { return g.Local((g.ExpandedPlanes() + g.TokenGroup) * halves) }

// sums holds an operand for each token and half.
type sums[O Op] [][halves]O

func (t tile) emit(blocks reg.Register) {
	simd.Repeat(blocks, "block", func() {
		header := t.stack
		if t.expanded {
			header = copyOf(t.at)
		} else {
			t.expandHeader(header)
		}
		t.skipHeader()
		if t.Grouped() {
			t.finish(header, t.groupedBlock(header))
		} else {
			t.finish(header, t.simpleBlock())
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

// groupedBlock returns a block's sums: I32 for pairs, and otherwise F32.
func (t tile) groupedBlock(header Mem) sums[Op] {
	total := t.blockSums()
	zero := t.Target.Zero()
	for token := range total {
		for half := range halves {
			VMOVUPS(zero, total[token][half])
		}
	}
	codes, scales := copyOf(t.x), copyOf(t.vector(header, t.ScalePlane(0), 0))
	var biases Mem
	if t.Biased {
		biases = copyOf(t.x.Offset(t.BiasesAt()))
	}
	t.eachChunk(func() {
		for quad := 0; quad < packed.ChunkQuads; quad += t.Run {
			run := t.run(codes, biases, quad)
			for half := range halves {
				scale := t.Load(t.vector(scales, quad*packed.Quad/t.Group, half))
				for token := range total {
					t.addScaled(total[token][half], run[token][half], scale)
				}
			}
		}
		t.skipChunk()
		simd.Advance(codes, packed.Chunk)
		simd.Advance(scales, packed.Chunk/t.Group*t.PlaneBytes())
		if t.Biased {
			simd.Advance(biases, 4*packed.ChunkQuads/t.Run)
		}
	})
	return total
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
		for token := range total {
			for half, sum := range run[token] {
				if t.Pairs {
					VPMADDWD(ones, sum, sum)
				}
				if quad > 0 {
					VPADDD(total[token][half], sum, sum)
				}
				if quad+t.Run < packed.ChunkQuads && IsMem(total[token][half]) {
					VMOVUPS(sum, total[token][half])
				} else {
					total[token][half] = sum
				}
			}
		}
	}
	t.skipChunk()
	return total
}

func (t tile) blockSums() sums[Op] {
	total := make(sums[Op], t.tokens)
	for token := range total {
		for half := range halves {
			if 2*halves*t.tokens+spareRegisters <= t.Registers {
				total[token][half] = t.Vec()
			} else {
				total[token][half] = t.vector(t.stack, t.ExpandedPlanes()+token, half)
			}
		}
	}
	return total
}

// token broadcasts 32 bits from the given token's block.
func (t tile) token(base Mem, token, offset int) reg.VecVirtual {
	return t.Broadcast(base.Offset(token*t.TokenBytes() + offset))
}

// run returns the sums of the run that starts at the given quad of a chunk.
func (t tile) run(codes, biases Mem, first int) sums[reg.VecVirtual] {
	run := make(sums[reg.VecVirtual], t.tokens)
	for quad := first; quad < first+t.Run; quad++ {
		var w [halves]reg.VecVirtual
		for half := range w {
			w[half] = t.codes(quad, half)
		}
		for token := range run {
			x := t.token(codes, token, packed.Quad*quad)
			var start [halves]reg.VecVirtual
			if quad > first {
				start = run[token]
			} else if t.Biased {
				bias := t.token(biases, token, 4*first/t.Run)
				start = [halves]reg.VecVirtual{bias, bias}
			}
			for half := range halves {
				if quad == first {
					run[token][half] = t.Vec()
				}
				t.dot(run[token][half], start[half], w[half], x)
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
func (t tile) finish(header Mem, total sums[Op]) {
	var d [halves]reg.VecVirtual
	for half := range d {
		d[half] = t.Load(t.vector(header, packed.DPlane, half))
	}
	for token := range total {
		var y [halves]reg.VecVirtual
		for half, sum := range total[token] {
			y[half] = t.Vec()
			if t.Pairs || !t.Grouped() {
				VCVTDQ2PS(sum, y[half])
				sum = y[half]
			}
			VMULPS(sum, d[half], y[half])
		}
		if t.HasMin {
			t.applyMinimums(y, header, token)
		}
		scale := t.token(t.x, token, t.ScaleAt())
		for half := range y {
			out := t.out.Offset(4 * (token*matrix.TileWidth + half*t.Lanes))
			VFMADD213PS(out, scale, y[half])
			VMOVUPS(y[half], out)
		}
	}
}

// applyMinimums subtracts DMin·Σ minimum·(a group's sum of activations) from y.
func (t tile) applyMinimums(y [halves]reg.VecVirtual, header Mem, token int) {
	if !t.Grouped() {
		sum := t.token(t.x, token, t.SumsAt())
		for half := range y {
			VFMADD231PS(t.vector(header, packed.DMinPlane, half), sum, y[half]) // the minimum is −1
		}
		return
	}
	total := t.Vecs(halves)
	for pair := range t.Groups() / 2 {
		sums := t.token(t.x, token, t.SumsAt()+4*pair)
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
