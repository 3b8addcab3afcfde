package gpu

import (
	"errors"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/dense"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// kernelSets holds every kernel. The first to support a node gets it.
var kernelSets = []launch.KernelSet{matrix.Streams, matrix.Experts, matrix.Kernels, ops.Kernels, dense.Kernels}

func kernelsFor(n *op.Node) *launch.KernelSet {
	for i := range kernelSets {
		if kernelSets[i].Supports(n) {
			return &kernelSets[i]
		}
	}
	return nil
}

// Supports implements [backend.Device].
func (d *Device) Supports(n *backend.Node) bool { return kernelsFor(n) != nil }

func fused(p *op.Program) []*op.Node {
	rules := []fuse.Rule{sumRule(p)}
	for _, f := range kernelSets {
		rules = append(rules, f.Rules...)
	}
	return fuse.Apply(p, rules...)
}

func lowerNode(b *builder, n *op.Node) error {
	if s, ok := n.Op.(teamSum); ok {
		b.sum(s)
		return nil
	}
	f := kernelsFor(n)
	if f == nil {
		return errors.New("no GPU kernel computes it")
	}
	return f.Lower(b, n)
}
