package linear

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// A feedForward is two dense layers, of which the second rounds its input to BF16. The first
// stores its result that way, which moves a third of the bytes and gives the same bits.
type feedForward struct{ up, down fuse.Dense }

// feedForwards returns the rule for [feedForward]. It follows that for [fuse.Dense].
func feedForwards(b *step.Builder) fuse.Rule {
	return func(m *fuse.Match, n *op.Node) (op.Op, []*op.Value) {
		down, ok := n.Op.(fuse.Dense)
		if !ok || down.Norm != nil || down.Residual == down.Input || b.Storage[down.Weight].Layout != rounded || down.Input.Shape.RowLength()%vec.TileDepth != 0 {
			return nil, nil
		}
		first, up := fuse.Producer[fuse.Dense](m, down.Input)
		if first == nil || up.Residual != nil {
			return nil, nil
		}
		m.Take(first, n)
		return feedForward{up, down}, n.Out
	}
}

func (f feedForward) lower(b *step.Builder) {
	in, hidden := newInput(b, f.up.Input, f.up.Norm), tokensOf(f.down.Input)
	down := denseTarget(b, hidden, f.down)
	rows := vec.Rounded{Data: view.As[uint16](down.weight.input.groups), Stride: vec.RoundedStride(hidden.length)}
	addProducts(b, "Dense", in, &target{weight: in.weight(b, f.up.Product), activation: f.up.Activation, rounded: rows})
	hidden.ready = true
	addProducts(b, "Dense", hidden, down)
}
