package gpu

import (
	"errors"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
)

// families holds every kernel. The first to support a node gets it.
var families = []launch.Family{matrix.Experts, matrix.Family, ops.Family}

func familyOf(n *op.Node) *launch.Family {
	for i := range families {
		if families[i].Supports(n) {
			return &families[i]
		}
	}
	return nil
}

// Supports implements [backend.Device].
func (d *Device) Supports(n *backend.Node) bool { return familyOf(n) != nil }

func fused(p *op.Program) []*op.Node {
	rules := []fuse.Rule{sumRule(p)}
	for _, f := range families {
		rules = append(rules, f.Rules...)
	}
	return fuse.Apply(p, rules...)
}

func lowerNode(b *builder, n *op.Node) error {
	if s, ok := n.Op.(teamSum); ok {
		b.sum(s)
		return nil
	}
	if _, ok := n.Op.(op.Attention); ok && b.layout.program.Precision == op.PrecisionHalf && ops.RoundsAttention(b.target, n) {
		ops.HalfAttention(b, n, ops.Halves{}, ops.Halves{}, ops.Halves{}, 0)
		return nil
	}
	f := familyOf(n)
	if f == nil {
		return errors.New("no GPU kernel computes it")
	}
	return f.Lower(b, n)
}
