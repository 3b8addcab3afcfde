package vec

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// FormatOf returns the format of F32, F16 or BF16 elements.
func FormatOf(t tensor.Type) (f Format, ok bool) {
	f, ok = map[tensor.Type]Format{tensor.F32: F32, tensor.F16: F16, tensor.BF16: BF16}[t]
	return f, ok
}

// NewMatrix returns the kernels for F32, F16 or BF16 weights with rows of in
// elements, and nil for any other type. A panel is its rows, transposed.
func NewMatrix(t tensor.Type, in int, level isa.Level) matrix.Kernels {
	format, ok := FormatOf(t)
	if !ok {
		return nil
	}
	return &floatMatrix{New(level), format, in}
}

type floatMatrix struct {
	k      *Kernels
	format Format
	in     int
}

// tileTokens makes loading a weight's tile a small part of multiplying by it. A deep
// tile has fewer, since the host's goroutines wait for it.
func (m *floatMatrix) tileTokens() int {
	if m.in > 4096 {
		return 96
	}
	return 192
}

func (m *floatMatrix) panelBytes() int { return m.in * m.k.PanelWidth * m.format.Bytes() }

// spareBytes follow a cache line for a [Run] in the scratch.
func (m *floatMatrix) spareBytes() int {
	if m.in <= LongSum {
		return 0
	}
	return 4 * m.tileTokens() * matrix.TileWidth
}

func (m *floatMatrix) Geometry() matrix.Geometry {
	return matrix.Geometry{
		PanelRows: m.k.PanelWidth, PanelBytes: m.panelBytes(),
		Input: "f32", TokenGroup: m.k.TileRows, GroupBytes: 4 * m.k.TileRows * InterleavedStride(m.in),
		TileTokens: m.tileTokens(), ScratchBytes: cacheLine + m.spareBytes(),
	}
}

func (m *floatMatrix) Packer() func(panel, rows []byte) {
	return func(panel, rows []byte) {
		width, count := m.k.PanelWidth, len(rows)/m.format.Bytes()/m.in
		if m.format == F32 {
			m.k.Transpose(Matrix{view.As[float32](panel), width}, Matrix{view.As[float32](rows), m.in}, count, m.in)
			return
		}
		// A cache line of each row at a time, so that the panel's part stays in cache.
		const stretch = cacheLine / 2
		to, from := view.As[uint16](panel), view.As[uint16](rows)
		for first := 0; first < m.in; first += stretch {
			for row := range count {
				for i, e := range from[row*m.in:][first:min(first+stretch, m.in)] {
					to[(first+i)*width+row] = e
				}
			}
		}
	}
}

func (m *floatMatrix) RowPacker() func(panel, row []byte, i int) {
	return func(panel, row []byte, i int) {
		if m.format == F32 {
			putColumn[uint32](panel, row, i, m.k.PanelWidth)
		} else {
			putColumn[uint16](panel, row, i, m.k.PanelWidth)
		}
	}
}

func putColumn[E any](panel, elements []byte, column, width int) {
	to := view.As[E](panel)[column:]
	for i, e := range view.As[E](elements) {
		to[i*width] = e
	}
}

func (m *floatMatrix) Row(dst []float32, panel []byte, row int) {
	m.format.Widen(dst[:m.in], panel[row*m.format.Bytes():], m.k.PanelWidth)
}

func (m *floatMatrix) Prepare(group []byte, tokens [][]float32) {
	m.k.Interleave(view.As[float32](group), tokens)
}

func (m *floatMatrix) Multiply(out []matrix.TileRow, panels, groups, scratch []byte) {
	m.k.MultiplyLong(&Product{
		C:    Matrix{view.As[float32](view.Bytes(out)), matrix.TileWidth},
		A:    Matrix{view.As[float32](groups), InterleavedStride(m.in)},
		B:    Panels{panels, m.format, m.in},
		Rows: len(out), Panels: len(panels) / m.panelBytes(),
		Runs: view.As[Run](scratch), Interleaved: true,
	}, m.in, view.As[float32](scratch[cacheLine:]))
}
