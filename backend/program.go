package backend

import "github.com/heddle/heddle/internal/op"

// A Program is the work of one device. Its inputs, outputs, weights and states are
// distinct values, and each lives in a buffer of its own. Every other value belongs to
// the backend, which may lay it out as it likes or never store it.
//
//	Dims    []*Dim
//	Inputs  []*Value
//	Outputs []*Value // each is computed by a node, and may feed later nodes
//	Weights []*Value // each is one operand of one node; several may share a Source
//	States  []*Value // the first version of each
//	Nodes   []*Node  // in order
//
//	Streamed  map[*Value]string // the weights that stay in host memory, with their layouts: see [Streamer]
//	Precision Precision
//
//	Bound() []*Value // all that live in buffers
type Program = op.Program

// Precision says which products may round their operands to 16 bits. Such a product
// keeps F32's range, and adds in F32. A backend may always be more precise.
type Precision = op.Precision

// The precisions.
const (
	PrecisionOfWeights = op.PrecisionOfWeights // those with a 16-bit or quantized weight
	PrecisionFull      = op.PrecisionFull      // none; package graph then gives every product an F32 weight
	PrecisionHalf      = op.PrecisionHalf      // all, attention and convolution included
)

// A Node applies an op to values.
//
//	Op      Op
//	In, Out []*Value
//
//	Writes(state *Value) bool // whether it gives a new version of the state
//	Shapes() string           // for a Timing
//	Source() string           // for a Timing
type Node = op.Node

// A Value is an operand or a result. Computed values are F32 or I32, in row-major
// order, and no fixed axis is empty. Only the matrices of [Linear] and [Experts] and
// the table of a [Gather] keep the type that they have in their file.
//
//	Type   tensor.Type
//	Shape  tensor.Shape  // with a varying axis at its maximum
//	Dim    *Dim          // set if the leading axis varies
//	Source tensor.Source // set for a weight
//	State  *Value        // set for each version of a state: the first, whose memory all share
//	Opaque bool          // set for the first version of a cache or a recurrent state
//
//	Bytes() int64                      // at its largest
//	ShapeAt(counts []int) tensor.Shape // in a run; so too Elements, Rows and Size
type Value = op.Value

// A Dim is a size that is chosen for each run.
//
//	Index int // into a program's Dims and a run's counts
//	Max   int // the least is 0
type Dim = op.Dim

// An Op is one of this package's op structs, by value. Each means what the method
// that makes it in package graph does, and its comment gives its fields, and then its
// operands and results.
type Op = op.Op

// ErrIndex is wrapped by the error of a run that met an index out of range.
var ErrIndex = op.ErrIndex
