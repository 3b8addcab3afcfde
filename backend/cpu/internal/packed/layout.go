// Package packed describes how quantized weights and activations lie in memory.
// The assembly generator and the portable kernels both work from it.
//
// # Weights
//
// The unit is a quad: four bytes that belong to one row, and so fill a 32-bit
// lane. A plane is one quad from each row of a panel, and fills two vectors.
// A panel is a series of blocks, each of them
//
//	D        an F16 for each row; with E8M0 scales that byte, and with E4M3 nothing
//	DMin     an F16 for each row, if the type has minimums
//	scales   if it has groups: their scales and then their minimums, in planes;
//	         with E4M3, an F16 for each group and row
//	chunks   for every 32 elements, their unsigned codes in as many planes as a code has bits
//
// Nothing is rounded, and a panel is about as large as its rows in the file. To
// keep that so, the types with a grid are stored as a [Codebook] says, and become
// such blocks only on their way to a product.
//
// # Activations
//
// A token is quantized to bytes, with a scale for each run of 8 to 32 elements.
// Models have outliers, each of which blurs the rest of its run, so a scale for
// every 256 would cost small models half a percent of perplexity. A group of
// tokens interleaves their chunks, each of which is
//
//	codes    32 signed bytes
//	unit     if the input is Stepped: an F32
//	scales   for each run: an F32 or, if Stepped, a number of units as two equal I16
//	sums     for each group that has a minimum: Σ scale·code, as an F32
//	biases   if the input has a Bias: −Bias·Σ code, for each run
package packed

import (
	"math"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/block"
)

const (
	// Quad is the number of bytes in a lane.
	Quad = 4
	// Chunk is the number of codes that are packed together.
	Chunk      = 32
	ChunkQuads = Chunk / Quad
	// MaxCode is the greatest magnitude of a quantized activation.
	MaxCode = 127

	// Steps is the number of units in the greatest scale of a Stepped chunk. The
	// sum of its products then takes at most 31 bits.
	Steps = 1 << 12

	// simpleRun is the longest run for blocks of one chunk. It pays for its
	// second scale with the integer scales that such types do not have.
	simpleRun = 16 / Quad
)

// A Layout arranges one type of weight for one instruction set.
type Layout struct {
	Class
	Input
	Format *block.Format
	Rows   int // in a panel

	Codes, Scales Split
	Table         Table
	Book          *Codebook // if the type has a grid
}

// An Input is a form of quantized tokens, which types may share.
type Input struct {
	TokenGroup int // tokens whose sums the registers hold at once

	// Pairs is set where the multiplier adds only two products, into 16 bits.
	// A lane then holds two sums, and so does a bias.
	Pairs bool

	// Run is the number of quads whose products are added up before they are scaled.
	Run int

	// Sums is the number of minimums that a chunk meets.
	Sums int

	// Bias is the weights' Zero where they are multiplied as unsigned bytes, and
	// otherwise 0. A run's sum starts from a term that cancels it. A 16-bit sum may
	// then wrap on the way: only its final value has to fit.
	Bias int

	// Stepped is set where the multiplication that widens a pair of sums has no
	// group's scale to apply. It applies the token's instead, at no cost.
	Stepped bool

	// Narrow is set where 16 bits suffice only with a promise about the
	// activations, see [MaxPair] and [MaxRun].
	Narrow bool
}

// With Narrow, a run of activations is scaled so that, besides MaxCode, the
// sum of a pair is within MaxPair and the magnitudes in a 16-bit sum add up to
// at most MaxRun. That costs under half a bit, and nothing in a run with an
// outlier. It lets 8-bit weights use the multiplier without saturating it.
const (
	MaxPair = math.MaxInt16 / math.MaxUint8
	MaxRun  = math.MaxInt16 / -math.MinInt8
)

// New returns the layout of a type for an instruction set.
func New(f *block.Format, level isa.Level) *Layout {
	l := &Layout{Class: classOf(f), Format: f, Rows: 16}
	l.Codes, l.Scales = split(l.Bits, ChunkQuads), split(l.ScaleBits, l.ScaleQuads())
	l.TokenGroup, l.Run = 4, min(l.Group, Chunk)/Quad
	if l.Size == Chunk {
		l.Run = simpleRun
	}
	if l.HasMin {
		l.Sums = Chunk / l.Group
	}
	switch level {
	case isa.AVX2:
		l.Pairs, l.Stepped = true, l.Size == Chunk
		largest := max(l.Zero, 1<<l.Bits-1-l.Zero)
		l.Run = min(l.Run, math.MaxInt16/(2*largest*MaxCode))
		if l.Run == 1 {
			l.Run, l.Narrow = 2, true
		}
	case isa.AVX512, isa.AMX, isa.AMXPrefill:
		l.Rows, l.TokenGroup = 32, 8
	case isa.NEON, isa.SDOT, isa.I8MM:
		l.Rows = 8
	}
	if level != isa.Generic && !level.Arm() {
		l.Bias = l.Zero
	}
	l.Table = newTable(f, l.Bias)
	if f.Grid != nil {
		l.Book = newCodebook(l)
	}
	return l
}

// PlaneBytes returns the size of a plane.
func (l *Layout) PlaneBytes() int { return Quad * l.Rows }

// DMinAt returns the offset of DMin in a panel's block.
func (l *Layout) DMinAt() int { return l.dBytes() * l.Rows }

// ScalesAt returns the offset of the scales in a panel's block.
func (l *Layout) ScalesAt() int { return l.DMinAt() * l.factors() }

// ChunksAt returns the offset of the chunks in a panel's block.
func (l *Layout) ChunksAt() int { return l.ScalesAt() + l.Groups()*l.factors()*l.ScaleBits/8*l.Rows }

// ChunkBytes returns the size of a panel's chunk.
func (l *Layout) ChunkBytes() int { return l.Bits * l.PlaneBytes() }

// BlockBytes returns the size of a panel's block.
func (l *Layout) BlockBytes() int { return l.ChunksAt() + l.Chunks()*l.ChunkBytes() }

// StoredBytes returns the size of a panel's block as a loaded weight holds it.
func (l *Layout) StoredBytes() int {
	if l.Book != nil {
		return l.ScalesAt() + l.Book.Planes*l.PlaneBytes()
	}
	return l.BlockBytes()
}

// DPlane is the first plane of a block's header once it is expanded for use, with
// a lane for each number. It holds D as F32.
const DPlane = 0

// ScalePlane returns the plane of an expanded header that holds a group's scales.
func (l *Layout) ScalePlane(group int) int { return DPlane + 1 + group }

// MinPlane returns the plane that holds DMin, times a group's minimums if the
// type is Grouped.
func (l *Layout) MinPlane(group int) int {
	if l.Grouped() {
		return l.ScalePlane(l.Groups() + group)
	}
	return l.ScalePlane(group)
}

// ExpandedPlanes returns the number of planes in an expanded header.
func (l *Layout) ExpandedPlanes() int {
	if l.HasMin {
		return l.MinPlane(l.Groups())
	}
	return l.MinPlane(0)
}

// ExpandedBytes returns the size of a block that is ready for many tokens: its
// expanded header, and then its codes as whole bytes.
func (l *Layout) ExpandedBytes() int { return (l.ExpandedPlanes() + l.Size/Quad) * l.PlaneBytes() }

// GroupBytes returns the size of the chunks of a group of tokens that meet one block.
func (l *Layout) GroupBytes() int { return l.Chunks() * l.GroupChunkBytes() }
