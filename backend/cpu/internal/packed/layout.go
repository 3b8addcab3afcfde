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
// A token is quantized to bytes, with a scale for each run of 8 to 32 elements.
// Models have outliers, each of which blurs the rest of its run, so a scale for
// every 256 would cost small models half a percent of perplexity. A group of
// tokens interleaves their chunks, each of which is
//
//	codes    32 signed bytes
//	unit     if the layout is Stepped: an F32
//	scales   for each run: an F32 or, if Stepped, a number of units as two equal I16
//	sum      if the weight has minimums: Σ scale·code, as an F32
//	biases   if the layout is Biased: −Zero·Σ code, for each run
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

	// simpleRun is the longest run for types without groups. It pays for its
	// second scale with the integer scales that such types do not have.
	simpleRun = 16 / Quad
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

	// Stepped is set where the multiplication that widens a pair of sums has no
	// group's scale to apply. It applies the token's instead, at no cost.
	Stepped bool

	// Narrow is set where 16 bits suffice only with a promise about the
	// activations, see [MaxPair] and [MaxRun].
	Narrow bool

	Codes, Scales Split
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
	l := &Layout{Format: f, Rows: 16, TokenGroup: 4, Run: f.Group / Quad, Codes: split(f.Bits, ChunkQuads)}
	if l.Grouped() {
		l.Scales = split(f.ScaleBits, l.ScaleQuads())
	} else {
		l.Run = simpleRun
	}
	switch level {
	case isa.AVX2:
		l.Pairs, l.Stepped = true, !l.Grouped()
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
func (l *Layout) ExpandedBytes() int { return (l.ExpandedPlanes() + l.Size()/Quad) * l.PlaneBytes() }

// Runs returns the number of runs in a chunk.
func (l *Layout) Runs() int { return ChunkQuads / l.Run }

// UnitAt is the offset of the unit in a token's chunk.
const UnitAt = Chunk

// ScaleAt returns the offset of a run's scale in a token's chunk.
func (l *Layout) ScaleAt(run int) int {
	if l.Stepped {
		return UnitAt + 4 + 4*run
	}
	return Chunk + 4*run
}

// SumAt returns the offset of the sum in a token's chunk.
func (l *Layout) SumAt() int { return l.ScaleAt(l.Runs()) }

// BiasAt returns the offset of a run's bias in a token's chunk.
func (l *Layout) BiasAt(run int) int { return l.SumAt() + 4*(l.factors()-1+run) }

// TokenBytes returns the size of a token's chunk.
func (l *Layout) TokenBytes() int {
	if l.Biased {
		return l.BiasAt(l.Runs())
	}
	return l.BiasAt(0)
}

// GroupChunkBytes returns the size of one chunk of a whole group of tokens.
func (l *Layout) GroupChunkBytes() int { return l.TokenGroup * l.TokenBytes() }

// GroupBytes returns the size of the chunks of a group that meet one block.
func (l *Layout) GroupBytes() int { return l.Size() / Chunk * l.GroupChunkBytes() }
