package simd

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// This file has the instructions of [AMX] that avo and Go's assembler lack. Their
// operands are in Go's order, with the result last. avo allocates their registers,
// and spellOut then encodes them.

// A Tile is one of the eight tile registers.
type Tile uint8

// The most that a tile holds.
const (
	TileRows     = 16
	TileRowBytes = 64
	TileBytes    = TileRows * TileRowBytes
)

// A Shape is the part of a tile that is in use.
type Shape struct{ Rows, Bytes int }

// Whole is the shape of a full tile.
var Whole = Shape{TileRows, TileRowBytes}

// ConfigureTiles gives the first tiles their shapes, and zeros. A goroutine may be on
// another thread at its next call, so every function configures the tiles for itself,
// and calls [TILERELEASE] before it returns.
func ConfigureTiles(shapes ...Shape) {
	at := GP64()
	LEAQ(Configuration(shapes...), at)
	LDTILECFG(Mem{Base: at})
}

// RowsInConfiguration is the offset of a byte for each tile, which counts its rows.
const RowsInConfiguration = 48

// Configuration returns a read-only vector that describes the shapes of the first tiles.
func Configuration(shapes ...Shape) Mem {
	var words [16]uint32
	words[0] = 1 // the palette
	for i, s := range shapes {
		words[4+i/2] |= uint32(s.Bytes) << (i % 2 * 16)
		words[RowsInConfiguration/4+i/4] |= uint32(s.Rows) << (i % 4 * 8)
	}
	return AMX.Const(words[:]...)
}

// LDTILECFG loads a [Configuration].
func LDTILECFG(m Mem) { emit("LDTILECFG", nil, m) }

// TILERELEASE returns the tiles to their initial state, which the system need not save.
func TILERELEASE() { emit("TILERELEASE", nil) }

// TILEZERO clears a tile.
func TILEZERO(t Tile) { emit("TILEZERO", nil, U8(t)) }

// TILELOADD loads a tile. The index of m, with its scale, is the distance between rows.
func TILELOADD(m Mem, t Tile) { emit("TILELOADD", nil, strided(m), U8(t)) }

// TILELOADDT1 is TILELOADD for data that need not stay in the L1 cache.
func TILELOADDT1(m Mem, t Tile) { emit("TILELOADDT1", nil, strided(m), U8(t)) }

// TILESTORED is the inverse of TILELOADD.
func TILESTORED(t Tile, m Mem) { emit("TILESTORED", nil, U8(t), strided(m)) }

// TDPBF16PS adds a·b to c. A row of a holds BF16 values along the depth. Row k of b
// holds, for each column, the pair at depths 2k and 2k+1.
func TDPBF16PS(b, a, c Tile) { emit("TDPBF16PS", nil, U8(b), U8(a), U8(c)) }

// VCVTNE2PS2BF16 rounds two vectors of F32 to the halves of dst. All are ZMM registers.
func VCVTNE2PS2BF16(low, high, dst reg.Register) {
	emit("VCVTNE2PS2BF16", dst, low, high)
}

// VCVTNEPS2BF16 rounds a ZMM register of F32 to a YMM register.
func VCVTNEPS2BF16(src, dst reg.Register) { emit("VCVTNEPS2BF16", dst, src) }

func strided(m Mem) Mem {
	if m.Index == nil {
		panic(fmt.Sprintf("%s has no stride", m.Asm()))
	}
	return m
}

// emit adds an instruction that reads its inputs and, unless it is nil, writes dst.
func emit(opcode string, dst Op, inputs ...Op) {
	in := &ir.Instruction{Opcode: opcode, Inputs: inputs, Operands: append([]Op(nil), inputs...)}
	if dst != nil {
		in.Operands, in.Outputs = append(in.Operands, dst), []Op{dst}
	}
	Instruction(in)
}
