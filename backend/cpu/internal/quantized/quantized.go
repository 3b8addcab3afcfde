// Package quantized multiplies by block-quantized weights, in the layouts of
// package packed.
package quantized

//go:generate go run -C ../_asm ./quantized avx2 ../quantized/kernels
//go:generate go run -C ../_asm ./quantized avxvnni ../quantized/kernels
//go:generate go run -C ../_asm ./quantized avx512 ../quantized/kernels
//go:generate go run -C ../_asm ./neon ../quantized/kernels

import (
	"math/bits"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

var (
	// tileTokens spreads the cost of fetching and expanding a panel over enough
	// tokens to make it a few percent, and keeps a tile under a millisecond.
	tileTokens = 128

	// stripBytes is how much of an expanded panel is used at a time: what stays
	// in a 32 KB first-level cache while tokens stream past it.
	stripBytes = 21 << 10

	// expandTokens is the fewest tokens that repay expanding a panel.
	expandTokens = 8
)

// packRows is the number of rows that the assembly packs at once.
const packRows = 8

// assembly holds the generated kernels for one type and instruction set.
type assembly struct {
	putCodes         func(panel, codes *byte, blocks int) // optional
	quantize         func(dst *byte, x *float32, blocks int)
	multiply         func(out *float32, panel, group *byte, blocks, tokens int)
	expand           func(dst, panel *byte, blocks int)
	multiplyExpanded func(out *float32, panel, group *byte, blocks int)
}

// New returns the kernels for weights whose rows have the given length.
func New(f *block.Format, length int, level isa.Level) matrix.Kernels {
	l := packed.New(f, level)
	p := portable{Layout: l, blocks: length / f.Size()}
	p.panelBytes, p.groupBytes = p.blocks*l.BlockBytes(), p.blocks*l.GroupBytes()
	asm, ok := generated[level][f.Type]
	if !ok {
		return &p
	}
	return &tuned{p, asm, min(max(stripBytes/l.ExpandedBytes(), 1), p.blocks)}
}

// portable implements the kernels in Go.
type portable struct {
	*packed.Layout
	blocks                 int // in a row
	panelBytes, groupBytes int
}

func (p *portable) Geometry() matrix.Geometry {
	return matrix.Geometry{
		PanelRows: p.Rows, PanelBytes: p.panelBytes,
		Input: p.Type.String(), TokenGroup: p.TokenGroup, GroupBytes: p.groupBytes,
		TileTokens: p.TokenGroup,
	}
}

func (p *portable) Packer() func(panel, rows []byte) { return p.packer(p.PutCodes) }

func (p *portable) packer(putCodes func(panel []byte, first, rows int, planes *block.Planes)) func(panel, rows []byte) {
	planes, rowBytes := p.NewPlanes(packRows*p.blocks*p.Size()), p.blocks*p.Bytes()
	return func(panel, rows []byte) {
		for first := 0; len(rows) > 0; first += packRows {
			n := min(packRows, len(rows)/rowBytes)
			p.Unpack(planes, rows[:n*rowBytes])
			p.PutHeaders(panel, first, n, planes)
			putCodes(panel, first, n, planes)
			rows = rows[n*rowBytes:]
		}
	}
}

func (p *portable) Prepare(group []byte, token int, x []float32) {
	p.Quantize(group[token*p.TokenBytes():], x)
}

func (p *portable) Multiply(out []matrix.TileRow, panels, groups, _ []byte) {
	clear(out)
	for i := range len(panels) / p.panelBytes {
		for t := 0; t < len(out); t += p.TokenGroup {
			tile := out[t:min(t+p.TokenGroup, len(out))]
			p.Layout.Multiply(tile, i*p.Rows, panels[i*p.panelBytes:][:p.panelBytes], groups[t/p.TokenGroup*p.groupBytes:])
		}
	}
}

// tuned implements the kernels in assembly. It slices each operand to the
// length that the assembly will use, so that a mistake panics here.
type tuned struct {
	portable
	assembly
	strip int // blocks
}

func (k *tuned) Geometry() matrix.Geometry {
	g := k.portable.Geometry()
	g.TileTokens, g.ScratchBytes = tileTokens, k.strip*k.ExpandedBytes()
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
	k.quantize(&group[:k.groupBytes][token*k.TokenBytes()], &x[:k.blocks*k.Size()][0], k.blocks)
}

func (k *tuned) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	clear(out)
	groups = groups[:(len(out)+k.TokenGroup-1)/k.TokenGroup*k.groupBytes]
	expanded := &scratch[:k.strip*k.ExpandedBytes()][0]
	blockBytes, groupBlockBytes := k.BlockBytes(), k.GroupBytes()
	strip := k.strip
	if len(out) == 1 {
		strip = k.blocks
	}
	for i := range len(panels) / k.panelBytes {
		column := i * k.Rows
		for b := 0; b < k.blocks; b += strip {
			blocks, weights := min(strip, k.blocks-b), &panels[i*k.panelBytes+b*blockBytes]
			t, group := 0, b*groupBlockBytes
			if len(out) >= expandTokens {
				k.expand(expanded, weights, blocks)
				for ; t+k.TokenGroup <= len(out); t, group = t+k.TokenGroup, group+k.groupBytes {
					k.multiplyExpanded(&out[t][column], expanded, &groups[group], blocks)
				}
			}
			for t < len(out) {
				tokens := min(1<<(bits.Len(uint(len(out)-t))-1), k.TokenGroup)
				k.multiply(&out[t][column], weights, &groups[group], blocks, tokens)
				if t += tokens; tokens == k.TokenGroup {
					group += k.groupBytes
				} else {
					group += tokens * k.TokenBytes()
				}
			}
		}
	}
}
