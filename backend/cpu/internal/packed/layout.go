// Package packed describes how quantized weights and activations lie in memory.
// The assembly generator and the portable kernels both work from it.
//
// # Weights
//
// The unit is a quad: four bytes that belong to one row, and so fill a 32-bit
// lane. A plane is one quad from each row of a panel, and fills two vectors.
// A panel is a series of blocks, each of them
//
//	D        an F16 for each row
//	DMin     the same, if the type has minimums
//	scales   if it has groups: their scales and then their minimums, in planes
//	chunks   for every 32 elements, their unsigned codes in as many planes as a code has bits
//
// Nothing is widened or rounded, so a panel is as large as its rows in the file.
//
// # Activations
//
// A token is quantized to bytes in blocks as long as the weight's. A group of
// tokens interleaves their blocks, each of which is
//
//	codes    a signed byte for each element
//	scale    an F32
//	sums     if the weight has minimums: Σ codes, an I16 for each group or else one F32
//	biases   if the layout is Biased: −Zero·Σ codes, for each run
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
)

// A Layout arranges one type of weight for one instruction set.
type Layout struct {
	*block.Format
	Rows       int // in a panel
	TokenGroup int // tokens whose sums the registers hold at once

	// Pairs is set where the multiplier adds only two products, into 16 bits.
	// A lane then holds two sums, and so does a bias.
	Pairs bool

	// Run is the number of quads whose products are added up before they are scaled.
	Run int

	// Biased is set where codes are multiplied as stored, and a run's sum starts
	// from a bias that cancels Zero. A 16-bit sum may then wrap on the way: only
	// its final value has to fit.
	Biased bool

	// Narrow is set where that takes a promise about the activations, see
	// [MaxPair] and [MaxRun].
	Narrow bool

	Codes, Scales Split
}

// With Narrow, a block of activations is scaled so that, besides MaxCode, the
// sum of a pair is within MaxPair and the magnitudes in a 16-bit sum add up to
// at most MaxRun. That costs under half a bit, and nothing in a block with an
// outlier. It lets 8-bit weights use the multiplier without saturating it.
const (
	MaxPair = math.MaxInt16 / math.MaxUint8
	MaxRun  = math.MaxInt16 / -math.MinInt8
)

// New returns the layout of a type for an instruction set.
func New(f *block.Format, level isa.Level) *Layout {
	l := &Layout{Format: f, Rows: 16, TokenGroup: 4, Run: f.Group / Quad, Codes: split(f.Bits, ChunkQuads)}
	if l.Grouped() {
		l.Scales = split(f.ScaleBits, l.ScaleQuads())
	}
	switch level {
	case isa.AVX2:
		l.Pairs = true
		largest := max(f.Zero, 1<<f.Bits-1-f.Zero)
		l.Run = min(l.Run, math.MaxInt16/(2*largest*MaxCode))
		if l.Run == 1 {
			l.Run, l.Narrow = 2, true
		}
	case isa.AVX512:
		l.Rows, l.TokenGroup = 32, 8
	case isa.NEON, isa.SDOT, isa.I8MM:
		l.Rows = 8
	}
	l.Biased = f.Zero != 0 && level != isa.Generic && !level.Arm()
	return l
}

// Grouped reports whether a block has several groups, each with an integer scale.
func (l *Layout) Grouped() bool { return l.ScaleBits > 0 }

// Groups returns the number of groups in a block.
func (l *Layout) Groups() int { return l.Size() / l.Group }

// ScaleQuads returns the quads that a row's scales and minimums fill, if any.
func (l *Layout) ScaleQuads() int { return l.Groups() * l.factors() / Quad }

// factors counts the terms of a weight: a scaled code, and perhaps a minimum.
func (l *Layout) factors() int {
	if l.HasMin {
		return 2
	}
	return 1
}

// PlaneBytes returns the size of a plane.
func (l *Layout) PlaneBytes() int { return Quad * l.Rows }

// DMinAt returns the offset of DMin in a panel's block.
func (l *Layout) DMinAt() int { return 2 * l.Rows }

// ScalesAt returns the offset of the scales in a panel's block.
func (l *Layout) ScalesAt() int { return 2 * l.Rows * l.factors() }

// ChunksAt returns the offset of the chunks in a panel's block.
func (l *Layout) ChunksAt() int { return l.BlockBytes() - l.Size()/Chunk*l.ChunkBytes() }

// ChunkBytes returns the size of a panel's chunk.
func (l *Layout) ChunkBytes() int { return l.Bits * l.PlaneBytes() }

// BlockBytes returns the size of a panel's block.
func (l *Layout) BlockBytes() int { return l.Bytes() * l.Rows }

// A block's header is expanded to planes before use. These two hold F32.
const DPlane, DMinPlane = 0, 1

// ScalePlane returns the plane of an expanded header that holds a group's scales.
func (l *Layout) ScalePlane(group int) int { return l.factors() + group }

// MinPlane returns the plane that holds the minimums of a pair of groups, as I16.
func (l *Layout) MinPlane(pair int) int { return l.ScalePlane(l.Groups()) + pair }

// ExpandedPlanes returns the number of planes in an expanded header.
func (l *Layout) ExpandedPlanes() int {
	switch {
	case !l.Grouped():
		return l.factors()
	case l.HasMin:
		return l.MinPlane(l.Groups() / 2)
	}
	return l.ScalePlane(l.Groups())
}

// ExpandedBytes returns the size of a block that is ready for many tokens: its
// expanded header, and then its codes as whole bytes.
func (l *Layout) ExpandedBytes() int { return (l.ExpandedPlanes() + l.Size()/Quad) * l.PlaneBytes() }

// ScaleAt returns the offset of the scale in a token's block.
func (l *Layout) ScaleAt() int { return l.Size() }

// SumsAt returns the offset of the sums in a token's block.
func (l *Layout) SumsAt() int { return l.ScaleAt() + 4 }

// BiasesAt returns the offset of the biases in a token's block.
func (l *Layout) BiasesAt() int {
	if !l.HasMin {
		return l.SumsAt()
	}
	return l.SumsAt() + max(2*l.Groups(), 4)
}

// TokenBytes returns the size of a token's block.
func (l *Layout) TokenBytes() int {
	if !l.Biased {
		return l.BiasesAt()
	}
	return l.BiasesAt() + 4*l.Size()/(l.Run*Quad)
}

// GroupBytes returns the size of one block of a whole group of tokens.
func (l *Layout) GroupBytes() int { return l.TokenGroup * l.TokenBytes() }
