package linear

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/panels"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Panels returns the layout of [Kernels], which loses nothing.
func Panels(w *op.Value, level isa.Level) backend.Layout {
	return nameOf(Kernels(w.Type, w.Shape.RowLength(), level))
}

func nameOf(k matrix.Kernels) backend.Layout {
	g := k.Geometry()
	return panels.Geometry{Rows: g.PanelRows, Bytes: g.PanelBytes}.Layout()
}

// The other layouts of a matrix.
const (
	rounded backend.Layout = "BF16 panels" // of a float weight whose products are on the tiles
	asFiled backend.Layout = ""            // of a float table, whose row in a panel would take a cache line for each element
)

// Layouts returns the function that chooses the layout of a program's weight. One that is
// both looked up and multiplied by has Panels, so that one copy serves both uses. Its products
// stay in F32, since rounding it in each run would slow decode down.
func Layouts(b *step.Builder, p *op.Program) func(weight *op.Value) backend.Layout {
	lookedUp, multiplied := map[tensor.Source]bool{}, map[tensor.Source]bool{}
	for _, n := range p.Nodes {
		use := multiplied
		if _, ok := n.Op.(op.Gather); ok {
			use = lookedUp
		}
		for i, v := range n.In {
			if op.KeepsFileType(n.Op, i, v) {
				use[v.Source] = true
			}
		}
	}
	return func(w *op.Value) backend.Layout {
		switch _, float := vec.FormatOf(w.Type); {
		case float && !multiplied[w.Source]:
			return asFiled
		case float && b.Rounds(w.Type) && !lookedUp[w.Source] && w.Shape.RowLength() >= vec.TileDepth:
			return rounded
		}
		return Panels(w, b.ISA)
	}
}

// KernelsIn is [Kernels] for a layout. It returns nil for any that is not this package's.
func KernelsIn(layout backend.Layout, t tensor.Type, length int, level isa.Level) matrix.Kernels {
	if layout == rounded {
		return vec.NewRoundedMatrix(t, length, level)
	}
	if k := Kernels(t, length, level); k != nil && layout == nameOf(k) {
		return k
	}
	return nil
}

// productKernels are those that multiply by a weight, in the layout that it has.
func productKernels(b *step.Builder, w *op.Value) matrix.Kernels {
	if b.Storage[w].Layout == rounded {
		return vec.NewRoundedMatrix(w.Type, w.Shape.RowLength(), b.ISA)
	}
	return Kernels(w.Type, w.Shape.RowLength(), b.ISA)
}
