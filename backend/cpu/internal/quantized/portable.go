package quantized

import (
	"fmt"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

// portable implements the kernels in Go.
type portable struct {
	*packed.Layout
	blocks                 int // in a row
	panelBytes, groupBytes int
}

func newPortable(f *block.Format, length int, level isa.Level) *portable {
	l := packed.New(f, level)
	blocks := length / l.Size
	return &portable{l, blocks, blocks * l.StoredBytes(), blocks * l.GroupBytes()}
}

func (p *portable) Geometry() matrix.Geometry {
	return matrix.Geometry{
		PanelRows: p.Rows, PanelBytes: p.panelBytes,
		Input: fmt.Sprint(p.Input), TokenGroup: p.TokenGroup, GroupBytes: p.groupBytes,
		TileTokens: p.TokenGroup,
	}
}

func (p *portable) Packer() func(panel, rows []byte) { return p.packer(p.PutCodes) }

func (p *portable) packer(putCodes func(panel []byte, first, rows int, planes *block.Planes)) func(panel, rows []byte) {
	f, length := p.Format, p.blocks*p.Size
	planes, rowBytes := f.NewPlanes(packed.PackRows*length), length/f.Size()*f.Bytes()
	return func(panel, rows []byte) {
		for first := 0; len(rows) > 0; first += packed.PackRows {
			n := min(packed.PackRows, len(rows)/rowBytes)
			f.Unpack(planes, rows[:n*rowBytes])
			p.PutHeaders(panel, first, n, planes)
			putCodes(panel, first, n, planes)
			rows = rows[n*rowBytes:]
		}
	}
}

func (p *portable) RowPacker() func(panel, row []byte, i int) {
	planes := p.Format.NewPlanes(p.blocks * p.Size)
	return func(panel, row []byte, i int) {
		p.Format.Unpack(planes, row)
		p.PutHeaders(panel, i, 1, planes)
		p.PutCodes(panel, i, 1, planes)
	}
}

func (p *portable) Prepare(group []byte, tokens [][]float32) {
	for token := range padded(len(tokens)) {
		x := tokens[min(token, len(tokens)-1)]
		p.Quantize(group[token*p.TokenBytes():], x)
	}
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
