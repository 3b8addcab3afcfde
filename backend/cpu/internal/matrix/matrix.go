// Package matrix is the seam between the steps that use a weight [out, in] and
// the kernels for its type.
//
// A loaded weight is a series of panels, each of which interleaves a few rows
// so that a vector's lane is an output and nothing is summed across lanes.
package matrix

// TileWidth is the number of outputs in a [TileRow].
const TileWidth = 64

// A TileRow holds outputs of one token.
type TileRow = [TileWidth]float32

// Geometry gives the sizes that kernels work in.
type Geometry struct {
	PanelRows  int // a divisor of TileWidth
	PanelBytes int

	// Input names the form in which Prepare leaves tokens. Kernels for one
	// length of row that give the same name can share a prepared input.
	Input      string
	TokenGroup int // tokens that the prepared input interleaves
	GroupBytes int // of one such group, even if it is the last and not full

	TileTokens   int // the most for one Multiply: a multiple of TokenGroup
	TileOutputs  int // likewise: TileWidth times a power of two, or 0 for TileWidth
	ScratchBytes int // for one Multiply
}

// Kernels work on weights of one type and one length of row. They have no
// state, and only the packers allocate.
type Kernels interface {
	Geometry() Geometry

	// Packer returns a function, for one goroutine's use, that fills a zeroed
	// panel from up to PanelRows rows as a file stores them.
	Packer() func(panel, rows []byte)

	// RowPacker is like Packer, for overwriting the i'th row of a panel.
	RowPacker() func(panel, row []byte, i int)

	// Row decodes one of a panel's rows.
	Row(dst []float32, panel []byte, row int)

	// Prepare fills a group of the input with at least one token.
	Prepare(group []byte, tokens [][]float32)

	// Multiply sets out[t][j] to the product of token t of groups and row j of
	// panels, which are at most TileWidth rows in all. It may leave anything in
	// the rest of out[t]. The bits of a result depend only on that token and row
	// and, with amx-prefill, on the number of tokens.
	//
	// With TileOutputs there may be that many rows of panels. Each token then has
	// as many consecutive rows of out as its outputs need.
	Multiply(out []TileRow, panels, groups, scratch []byte)
}

// Streams is the number of distant parts of a weight that a [MultiStreamGEMV] reads at once.
const Streams = 4

// A MultiStreamGEMV is [Kernels] with a matrix-vector product. That is bound by
// how many reads a core keeps in flight, and the hardware prefetches only so far
// along each stream: four draw about a third more than one.
type MultiStreamGEMV interface {
	// MultiplyStreams is Multiply for the first token of a group, and for
	// size bytes of panels from each stream. Streams begin stride bytes apart,
	// and each has a row of out.
	MultiplyStreams(out *[Streams]TileRow, panels []byte, size, stride int, group []byte)
}
