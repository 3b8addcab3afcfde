package quantized

import (
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/view"
)

const (
	// roundedTokens and roundedOutputs are the size of a tile in BF16. Its sums and a
	// strip of its tokens stay in the L2 cache. Whole tokens do not, and arrive too
	// slowly to be fetched again for every few panels.
	roundedTokens, roundedOutputs = 256, 256

	// roundedDepth is the length of a strip, which in BF16 stays in the L1 cache.
	roundedDepth = 512

	// pairTokens is the most tokens that meet a strip while it is rounded.
	pairTokens = 2 * packed.RoundedGroup

	// ringBytes holds the chunks on their way to the tiles, where none is needed twice.
	ringBytes = 8 << 10
)

// rounding implements amx-prefill in Go: more than a group of quantized tokens are
// multiplied in BF16 instead. Its own groups begin with such a quantized group, which
// is filled only if that holds all their tokens.
type rounding struct {
	matrix.Kernels // for a few tokens
	twin           *portable

	roundedAt, groupBytes int
}

func newRounding(few matrix.Kernels, p *portable) rounding {
	at := step.Ceil(p.groupBytes, step.Alignment) * step.Alignment
	return rounding{few, p, at, at + p.blocks*p.Chunks()*packed.TileBytes}
}

func (k rounding) Geometry() matrix.Geometry {
	g := k.Kernels.Geometry()
	g.Input, g.TokenGroup, g.GroupBytes = g.Input+" and BF16", packed.RoundedGroup, k.groupBytes
	g.TileTokens, g.TileOutputs = roundedTokens, roundedOutputs
	g.ScratchBytes += 2 * roundedDepth * g.PanelRows
	return g
}

func (k rounding) Prepare(group []byte, tokens [][]float32) { k.prepare(group, tokens, packed.Round) }

func (k rounding) prepare(group []byte, tokens [][]float32, round func(dst []byte, x []float32)) {
	if len(tokens) <= k.twin.TokenGroup {
		k.Kernels.Prepare(group, tokens)
	}
	for i, x := range tokens {
		round(group[k.roundedAt+i*packed.RoundedTokenBytes:k.groupBytes], x[:k.twin.blocks*k.twin.Size])
	}
}

func (k rounding) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	sums, stride, tokens := k.multiplyFew(out, panels, groups, scratch)
	for i := range len(panels) / k.twin.panelBytes {
		for t := 0; t < tokens; t += packed.RoundedGroup {
			panel, group := panels[i*k.twin.panelBytes:][:k.twin.panelBytes], groups[t/packed.RoundedGroup*k.groupBytes+k.roundedAt:]
			k.twin.MultiplyRounded(sums[t*stride+i*k.twin.Rows:], stride, min(tokens-t, packed.RoundedGroup), panel, group)
		}
	}
}

// multiplyFew is Multiply if the tokens are few. Otherwise it returns the sums that are
// left to compute, the distance between a token's and the next's, and the number of tokens.
func (k rounding) multiplyFew(out []matrix.TileRow, panels, groups, scratch []byte) (sums []float32, stride, tokens int) {
	size := matrix.TileWidth / k.twin.Rows * k.twin.panelBytes
	across := step.Ceil(len(panels), size)
	if tokens = len(out) / across; tokens > k.twin.TokenGroup {
		return view.As[float32](view.Bytes(out)), across * matrix.TileWidth, tokens
	}
	rows, scratch := view.As[matrix.TileRow](scratch)[:tokens], scratch[4*matrix.TileWidth*tokens:]
	for i := range across {
		k.Kernels.Multiply(rows, panels[i*size:min((i+1)*size, len(panels))], groups, scratch)
		for t := range rows {
			out[t*across+i] = rows[t]
		}
	}
	return nil, 0, 0
}

// tiled is rounding in assembly. Like tuned, it slices each operand to the length that will be used.
type tiled struct {
	rounding
	asm *tuned
}

func (k tiled) Prepare(group []byte, tokens [][]float32) {
	k.prepare(group, tokens, func(dst []byte, x []float32) { k.asm.round(&dst[0], &x[0], len(x)/packed.Chunk) })
}

func (k tiled) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	sums, stride, tokens := k.multiplyFew(out, panels, groups, scratch)
	if tokens == 0 {
		return
	}
	a := k.asm
	groups = groups[:step.Ceil(tokens, packed.RoundedGroup)*k.groupBytes]
	rounded, plain := scratch[:2*roundedDepth*a.Rows], scratch[2*roundedDepth*a.Rows:][:a.lookedUpBytes]

	// The last tokens meet a strip as it is rounded, and the whole pairs of groups afterwards.
	pairs := (tokens - 1) / pairTokens
	last, strip, mask := pairs*pairTokens, min(roundedDepth/a.Size, a.expandedStrip), -1
	if pairs == 0 {
		strip, mask = a.expandedStrip, ringBytes-1
		if a.lookUp == nil {
			strip = a.blocks
		}
	}
	for b := 0; b < a.blocks; b += strip {
		blocks, add, x := min(strip, a.blocks-b), min(b, 1), groups[k.roundedAt+b*a.Chunks()*packed.TileBytes:]
		for at, column := b*a.StoredBytes(), 0; at < len(panels); at, column = at+a.panelBytes, column+a.Rows {
			weights, ahead := &panels[at:][:blocks*a.StoredBytes()][0], a.panelBytes
			if at+ahead >= len(panels) && b+blocks < a.blocks {
				ahead = (b+blocks)*a.StoredBytes() - at
			}
			if a.lookUp != nil {
				a.lookUp(&plain[0], weights, &a.Book.Words[0], blocks)
				weights, ahead = &plain[0], 0
			}
			a.roundAndMultiply(&sums[last*stride+column], stride, add, &x[2*pairs*k.groupBytes], k.groupBytes, tokens-last, &rounded[0], mask, weights, a.table, blocks, ahead)
			if pairs > 0 {
				a.multiplyRounded(&sums[column], stride, add, &x[0], k.groupBytes, pairs, &rounded[0], blocks*a.Chunks())
			}
		}
	}
}

// tiledStreams adds [matrix.MultiStreamGEMV].
type tiledStreams struct {
	tiled
	matrix.MultiStreamGEMV
}
