package quantized

import (
	"math/bits"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/block"
)

// tuned implements the kernels in assembly. It slices each operand to the
// length that the assembly will use, so that a mistake panics here.
type tuned struct {
	portable
	assembly
	strip        int // blocks
	scratchBytes int
}

func (k *tuned) Geometry() matrix.Geometry {
	g := k.portable.Geometry()
	g.TileTokens, g.ScratchBytes = tileTokens, k.scratchBytes
	return g
}

func (k *tuned) Packer() func(panel, rows []byte) {
	return k.packer(func(panel []byte, first, rows int, planes *block.Planes) {
		if rows == packRows && k.putCodes != nil {
			k.putCodes(&panel[:k.panelBytes][packed.Quad*first], &planes.Codes[0], k.blocks)
		} else {
			k.PutCodes(panel, first, rows, planes)
		}
	})
}

func (k *tuned) Prepare(group []byte, token int, x []float32) {
	x = x[:k.blocks*k.Size()]
	k.quantize(&group[:k.groupBytes][token*k.TokenBytes()], &x[0], len(x)/packed.Chunk)
}

func (k *tuned) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	clear(out)
	groups = groups[:step.Ceil(len(out), k.TokenGroup)*k.groupBytes]
	expanded := 0 // tokens
	if k.expand != nil && len(out) >= expandTokens {
		expanded = len(out) - len(out)%k.TokenGroup
	}
	for i := range len(panels) / k.panelBytes {
		panel, column := panels[i*k.panelBytes:][:k.panelBytes], i*k.Rows
		if expanded > 0 {
			k.byExpanding(out[:expanded], column, panel, groups, &scratch[:k.scratchBytes][0])
		}
		for t := expanded; t < len(out); {
			tokens := min(1<<(bits.Len(uint(len(out)-t))-1), k.TokenGroup)
			first := t/k.TokenGroup*k.groupBytes + t%k.TokenGroup*k.TokenBytes()
			k.multiply(&out[t][column], &panel[0], &groups[first], k.blocks, tokens)
			t += tokens
		}
	}
}

// byExpanding multiplies whole groups of tokens by a panel, and unpacks it only once.
func (k *tuned) byExpanding(out []matrix.TileRow, column int, panel, groups []byte, scratch *byte) {
	for b := 0; b < k.blocks; b += k.strip {
		blocks := min(k.strip, k.blocks-b)
		k.expand(scratch, &panel[b*k.BlockBytes()], blocks)
		for t, at := 0, b*k.GroupBytes(); t < len(out); t, at = t+k.TokenGroup, at+k.groupBytes {
			k.multiplyExpanded(&out[t][column], scratch, &groups[at], blocks)
		}
	}
}

// stranded adds [matrix.Strander].
type stranded struct{ *tuned }

func (k stranded) MultiplyStrands(out *[matrix.Strands]matrix.TileRow, panels []byte, size, stride int, group []byte) {
	clear(out[:])
	panels = panels[:(matrix.Strands-1)*stride+size]
	for i := range size / k.panelBytes {
		k.multiplyStrands(&out[0][i*k.Rows], &panels[i*k.panelBytes], &group[:k.groupBytes][0], k.blocks, stride)
	}
}
