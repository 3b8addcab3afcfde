package vec

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// NewRoundedMatrix is like [NewMatrix], but its products are [RoundedProduct]s. The weight is
// rounded as it is packed, and its rows cannot be read or written.
func NewRoundedMatrix(t tensor.Type, in int, level isa.Level) matrix.Kernels {
	if exact, ok := NewMatrix(t, in, level).(*floatMatrix); ok {
		return &roundedMatrix{floatMatrix: exact, depth: RoundUp(in, TileDepth)}
	}
	return nil
}

// A roundedMatrix has [Paired] panels, and takes its tokens as plain rows of BF16.
type roundedMatrix struct {
	*floatMatrix
	depth int // of a panel
}

const (
	// A tile's tokens stay in the L2 cache, with its sums, while a weight streams past.
	roundedTokens, roundedTokenElements = 256, 640 << 10

	// Up to this depth, finishing a tile costs about as much as multiplying it. Half as many tokens keep its sums in L1.
	shallow = 512

	// roundedGroup tokens are enough work for an item of preparing them.
	roundedGroup = 8
)

func (m *roundedMatrix) pairedBytes() int { return m.depth * m.k.PanelWidth * Paired.Bytes() }

func (m *roundedMatrix) Geometry() matrix.Geometry {
	tokens := min(RoundUp(max(roundedTokenElements/m.in, 1), GroupRows), roundedTokens)
	if m.in <= shallow {
		tokens /= 2
	}
	return matrix.Geometry{
		PanelRows: m.k.PanelWidth, PanelBytes: m.pairedBytes(),
		Input: "bf16 rows", TokenGroup: roundedGroup, GroupBytes: 2 * roundedGroup * RoundedStride(m.in),
		TileTokens: tokens,
	}
}

func (m *roundedMatrix) Packer() func(panel, rows []byte) {
	pack, exact := m.floatMatrix.Packer(), make([]byte, m.panelBytes())
	return func(panel, rows []byte) {
		if len(rows) < len(exact) {
			clear(exact)
		}
		pack(exact, rows)
		m.k.Pair(panel, 0, exact, m.format, m.in, 0)
	}
}

func (m *roundedMatrix) rows(groups []byte) Rounded {
	return Rounded{view.As[uint16](groups), RoundedStride(m.in)}
}

func (m *roundedMatrix) Prepare(group []byte, tokens [][]float32) {
	rows := m.rows(group)
	for i, token := range tokens {
		m.k.Round(rows.From(i, 0), Matrix{Data: token}, 1, m.in, 1)
	}
	rows.Pad(len(tokens), m.in)
}

func (m *roundedMatrix) Multiply(out []matrix.TileRow, panels, groups, _ []byte) {
	m.k.MultiplyRoundedDeep(&RoundedProduct{
		C: Matrix{view.As[float32](view.Bytes(out)), matrix.TileWidth}, A: m.rows(groups), B: Panels{panels, Paired, m.depth},
		Rows: len(out), Panels: len(panels) / m.pairedBytes(), Depth: m.in,
	})
}
