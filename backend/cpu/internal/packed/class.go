package packed

import (
	"slices"

	"github.com/heddle/heddle/internal/block"
)

// A Class is all that kernels know of a type. Types of one class share them.
// The fields mean what they do in [block.Format].
type Class struct {
	Size, Group, Bits int
	ScaleBits         int
	Encoding          block.Encoding
	HasMin            bool

	// Lookup is set where codes are indices into a [Table]. Zero then makes every
	// level positive, for the multipliers that want unsigned weights.
	Lookup bool
	Zero   int
}

// twoBitBlock is the shortest block of the types that have two bits and no groups.
// The longer ones repeat their D, to share its kernels.
const twoBitBlock = 64

func classOf(f *block.Format) Class {
	m := Class{
		Size: f.Size(), Group: f.Group, Bits: f.Bits, Zero: f.Zero,
		ScaleBits: f.ScaleBits, Encoding: f.Encoding, HasMin: f.HasMin, Lookup: f.Levels != nil,
	}
	switch {
	case f.Encoding == block.E8M0: // the only scale serves as D
		m.ScaleBits = 0
	case f.Encoding == block.E4M3: // becomes an F16, which converts in one instruction
		m.ScaleBits = 16
	case f.ScaleBits > 0 && !f.HasMin: // whole bytes extend their sign for nothing
		m.ScaleBits = 8
	case f.ScaleBits == 0 && f.Bits == 2:
		m.Size, m.Group = twoBitBlock, twoBitBlock
	}
	if f.Grid != nil {
		m.Bits = 4
	}
	if m.Lookup {
		m.Zero = -int(slices.Min(f.Levels))
	}
	if m.Lookup && m.Bits == 4 && f.Encoding == block.Integer { // room for any table
		m.Zero = 128
	}
	return m
}

// A Table holds what differs among the types of a class with Lookup.
type Table struct {
	Levels [16]byte // plus the input's Bias
	Unit   float32  // multiplies D
}

// UnitInTable is the offset of Table.Unit.
const UnitInTable = 16

func newTable(f *block.Format, bias int) Table {
	t := Table{Unit: f.Unit}
	for code, level := range f.Levels {
		t.Levels[code] = byte(int(level) + bias)
	}
	return t
}

// Grouped reports whether a block has several groups, each with a scale.
func (m Class) Grouped() bool { return m.ScaleBits > 0 }

// WholeScales reports whether groups have scales that are integers.
func (m Class) WholeScales() bool { return m.Grouped() && m.Encoding == block.Integer }

// HasUnit reports whether a type of the class may have a Unit other than 1.
func (m Class) HasUnit() bool { return m.Lookup && (m.Grouped() || m.Encoding != block.Integer) }

// Groups returns the number of groups in a block.
func (m Class) Groups() int { return m.Size / m.Group }

// Chunks returns the number of chunks in a block.
func (m Class) Chunks() int { return m.Size / Chunk }

// ScaleQuads returns the quads that a row's whole scales and minimums fill, a byte each.
func (m Class) ScaleQuads() int {
	if !m.WholeScales() {
		return 0
	}
	return m.Groups() * m.factors() / Quad
}

// factors counts the terms of a weight: a scaled code, and perhaps a minimum.
func (m Class) factors() int {
	if m.HasMin {
		return 2
	}
	return 1
}

// dBytes returns the size of a row's D.
func (m Class) dBytes() int {
	switch m.Encoding {
	case block.E8M0:
		return 1
	case block.E4M3:
		return 0
	}
	return 2
}
