// Package quantized multiplies by block-quantized weights, in the layouts of
// package packed.
package quantized

//go:generate go run -C ../_asm ./quantized avx2 ../quantized/kernels
//go:generate go run -C ../_asm ./quantized avxvnni ../quantized/kernels
//go:generate go run -C ../_asm ./quantized avx512 ../quantized/kernels
//go:generate go run -C ../_asm ./quantized amx ../quantized/kernels
//go:generate go run -C ../_asm ./neon ../quantized/kernels

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/tensor"
)

const (
	// tileTokens spreads the cost of fetching and expanding a panel over enough
	// tokens to make it a few percent, and keeps a tile under a millisecond.
	tileTokens = 128

	// expandTokens is the fewest tokens that repay expanding a panel. Until then
	// it is better to compute while the panel arrives from memory.
	expandTokens = 32

	// stripBytes is the most of a panel that is expanded at a time: what stays in
	// the L2 cache while tokens stream past. Strips that fit
	// L1 are slower, because they break up the tokens' stream.
	stripBytes = 192 << 10

	// lookUpBytes is the most of a panel that is looked up at a time for a few
	// tokens: what stays in the L1 cache beside the codebook.
	lookUpBytes = 10 << 10
)

// assembly holds the generated kernels for one type and instruction set. A table
// is a *packed.Table.
type assembly struct {
	quantize func(dst *byte, x *float32, chunks int)
	multiply func(out *float32, panel, table, group *byte, blocks, tokens int)
	lookUp   func(dst, panel *byte, words *uint32, blocks int) // for a type with a grid

	// The rest are missing where they would gain nothing.
	putCodes         func(panel, codes *byte, blocks int)
	multiplyStreams  func(out *float32, panel, table, group *byte, blocks, stride int)
	expand           func(dst, panel, table *byte, blocks int)
	multiplyExpanded func(out *float32, panel, group *byte, blocks int)

	// For amx-prefill.
	round            func(dst *byte, x *float32, chunks int)
	roundAndMultiply func(out *float32, stride, add int, groups *byte, groupBytes, tokens int, rounded *byte, mask int, panel, table *byte, blocks, ahead int)
	multiplyRounded  func(out *float32, stride, add int, groups *byte, groupBytes, pairs int, rounded *byte, chunks int)
}

// generated is filled by the tables that come with the assembly.
var generated = make(map[isa.Level]map[tensor.Type]assembly)

// New returns the kernels for weights whose rows have the given length.
func New(f *block.Format, length int, level isa.Level) matrix.Kernels {
	p := newPortable(f, length, level)
	prefill := level == isa.AMXPrefill
	if prefill {
		level = isa.AMX
	}
	asm, ok := generated[level][f.Type]
	if !ok {
		return p
	}
	k := newTuned(p, asm)
	switch streams := asm.multiplyStreams != nil; {
	case prefill && streams:
		return tiledStreams{tiled{newRounding(k, p), k}, multiStream{k}}
	case prefill:
		return tiled{newRounding(k, p), k}
	case streams:
		return multiStream{k}
	}
	return k
}
