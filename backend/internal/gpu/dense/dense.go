// Package dense runs convolutions, products of computed values, and products of many rows with a
// weight as F16 on the tensor cores, through the kernels under kernels/dense.
//
// [Rewrite] is a pass over a bucket's fused nodes. It gives the values that such products read
// a copy in F16, with a scale for each row or image and with channels last. Whatever computes the
// value writes the copy if it can, and the F32 value is not stored unless something else reads it.
package dense

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// Kernels lowers the nodes that [Rewrite] makes.
var Kernels = launch.KernelSet{
	Supports: func(n *op.Node) bool {
		_, ok := n.Op.(step)
		return ok
	},
	Lower: func(b launch.Builder, n *op.Node) error {
		n.Op.(step).lower(b)
		return nil
	},
}

// A step is an op that [Rewrite] makes.
type step interface {
	// operands returns the values that the step reads, of which any may be nil.
	operands() []*op.Value

	// results returns the values that the step writes, given which are needed as F32.
	results(needed func(*op.Value) bool) []*op.Value

	lower(launch.Builder)
}

const (
	floatBytes = 4
	halfBytes  = 2

	pieceHalves = 8  // in the 16 bytes that are loaded at once
	stepColumns = 64 // of K, in a stage of the pipeline

)

// A precision is the number of F16 products that stand for one.
type precision int

const (
	half  precision = 1
	split precision = 3 // which keeps F32's accuracy: see Scaled in scaled.cuh
)
