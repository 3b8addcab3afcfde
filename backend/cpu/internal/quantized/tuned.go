package quantized

import (
	"math/bits"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
)

// tuned implements the kernels in assembly. It slices each operand to the
// length that the assembly will use, so that a mistake panics here.
type tuned struct {
	portable
	assembly
	table *byte

	// A panel is taken in strips of so many blocks, without and with expanding.
	strip, expandedStrip int

	expandedBytes, lookedUpBytes int // the first parts of the scratch, before a tile for padded tokens
}

func newTuned(p *portable, asm assembly) *tuned {
	k := &tuned{portable: *p, assembly: asm, table: &p.Table.Levels[0], strip: p.blocks, expandedStrip: p.blocks}
	if asm.expand != nil {
		k.expandedStrip = step.Ceil(p.blocks, step.Ceil(p.blocks*p.ExpandedBytes(), stripBytes))
		k.expandedBytes = k.expandedStrip * p.ExpandedBytes()
	}
	if asm.lookUp != nil {
		k.strip = min(lookUpBytes/p.BlockBytes(), k.expandedStrip)
		k.lookedUpBytes = k.expandedStrip * p.BlockBytes()
	}
	return k
}

func (k *tuned) Geometry() matrix.Geometry {
	g := k.portable.Geometry()
	g.TileTokens, g.ScratchBytes = tileTokens, k.expandedBytes+k.lookedUpBytes+k.TokenGroup*tileRowBytes
	return g
}

func (k *tuned) Packer() func(panel, rows []byte) {
	return k.packer(func(panel []byte, first, rows int, planes *block.Planes) {
		if rows == packed.PackRows && k.putCodes != nil {
			k.putCodes(&panel[:k.panelBytes][packed.Quad*first], &planes.Codes[0], k.blocks)
		} else {
			k.PutCodes(panel, first, rows, planes)
		}
	})
}

const tileRowBytes = 4 * matrix.TileWidth

// padded rounds a part of a group up to a power of two, by repeating its last token. One
// pass for that many takes less time than a pass for each power of two in the true count.
func padded(tokens int) int { return 1 << bits.Len(uint(tokens-1)) }

func (k *tuned) Prepare(group []byte, tokens [][]float32) {
	for i := range padded(len(tokens)) {
		x := tokens[min(i, len(tokens)-1)][:k.blocks*k.Size]
		k.quantize(&group[:k.groupBytes][i*k.TokenBytes()], &x[0], len(x)/packed.Chunk)
	}
}

func (k *tuned) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	clear(out)
	groups = groups[:step.Ceil(len(out), k.TokenGroup)*k.groupBytes]
	whole := len(out) - len(out)%k.TokenGroup
	strip, expanded := k.strip, 0 // tokens
	if k.expand != nil && len(out) >= expandTokens {
		strip, expanded = k.expandedStrip, whole
	}
	var rest []matrix.TileRow
	if whole < len(out) {
		rest = view.As[matrix.TileRow](scratch[k.expandedBytes+k.lookedUpBytes:][:padded(len(out)-whole)*tileRowBytes])
		clear(rest)
	}
	storedBytes, tokenBytes := k.StoredBytes(), k.GroupBytes() // for a block
	for i := range len(panels) / k.panelBytes {
		panel, column := panels[i*k.panelBytes:][:k.panelBytes], i*k.Rows
		for b := 0; b < k.blocks; b += strip {
			blocks, weights, x := min(strip, k.blocks-b), &panel[b*storedBytes], groups[b*tokenBytes:]
			if k.lookUp != nil {
				plain := &scratch[k.expandedBytes:][:k.lookedUpBytes][0]
				k.lookUp(plain, weights, &k.Book.Words[0], blocks)
				weights = plain
			}
			if expanded > 0 {
				k.expand(&scratch[:k.expandedBytes][0], weights, k.table, blocks)
			}
			for t, at := 0, 0; t < expanded; t, at = t+k.TokenGroup, at+k.groupBytes {
				k.multiplyExpanded(&out[t][column], &scratch[0], &x[at], blocks)
			}
			for t := expanded; t < whole; t += k.TokenGroup {
				k.multiply(&out[t][column], weights, k.table, &x[t/k.TokenGroup*k.groupBytes], blocks, k.TokenGroup)
			}
			if rest != nil {
				k.multiply(&rest[0][column], weights, k.table, &x[whole/k.TokenGroup*k.groupBytes], blocks, len(rest))
			}
		}
	}
	copy(out[whole:], rest)
}

// multiStream adds [matrix.MultiStreamGEMV].
type multiStream struct{ *tuned }

func (k multiStream) MultiplyStreams(out *[matrix.Streams]matrix.TileRow, panels []byte, size, stride int, group []byte) {
	clear(out[:])
	panels = panels[:(matrix.Streams-1)*stride+size]
	for i := range size / k.panelBytes {
		k.multiplyStreams(&out[0][i*k.Rows], &panels[i*k.panelBytes], k.table, &group[:k.groupBytes][0], k.blocks, stride)
	}
}
