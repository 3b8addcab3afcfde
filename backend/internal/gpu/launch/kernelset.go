package launch

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// A KernelSet is a group of kernels, with the ops that they compute.
type KernelSet struct {
	// Rules make the set's fused ops.
	Rules []fuse.Rule

	// Supports reports whether a node, fused or not, is one that Lower takes.
	Supports func(*op.Node) bool
	Lower    func(Builder, *op.Node) error
}

// A Packing is the layout of a weight that keeps its file type.
type Packing struct {
	Name  string // empty if the file's bytes are kept as they are
	Bytes int64

	// Repack adds the launches that put rows of the file, which are on the device
	// at staged, into their place in the packed weight. Only the weight's last
	// rows may be other than a multiple of RowGroup. It uses no more of the builder
	// than Target and Launch.
	Repack   func(b Builder, staged, packed Pointer, firstRow, rows int)
	RowGroup int
}
