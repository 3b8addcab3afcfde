// Package linear makes the steps of the ops that use a weight in panels:
// products, with what is fused around them, experts and embeddings.
//
// A product takes two steps. The first normalizes each token and puts it in the
// form that the kernels read; for a few tokens its caller does that alone. The
// second computes tiles of every weight that shares the input, and finishes
// each while it is in the cache. So a decode step meets one barrier here.
package linear

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/ops"
	"github.com/heddle/heddle/backend/cpu/internal/quantized"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Patterns lists what can be fused around a product.
var Patterns = fuse.Patterns{
	RMSNorm: true, LayerNorm: true,
	Activations: []op.Func{op.ReLU, op.SiLU, op.GELU, op.GELUTanh, op.Tanh, op.Sigmoid},
}

// Rules returns the fusions that Lower takes, in order.
func Rules(b *step.Builder) []fuse.Rule {
	// The queries, keys and values of an encoder share their input.
	three := fuse.Only(Patterns.Projections(3, func(w *op.Value) bool { return w.Source != nil }), func(f fuse.Projections) bool {
		return len(f.Products) == 3 && !slices.ContainsFunc(f.Products, func(p fuse.Product) bool { return p.Weight.Type != f.Products[0].Weight.Type })
	})
	return []fuse.Rule{Patterns.QKV, Patterns.Gated, three, Patterns.Dense, feedForwards(b)}
}

// Kernels returns those for a weight with rows of the given length, or nil if
// its type has none.
func Kernels(t tensor.Type, length int, level isa.Level) matrix.Kernels {
	if f := block.Of(t); f != nil {
		return quantized.New(f, length, level)
	}
	return vec.NewMatrix(t, length, level)
}

// Lower returns the function that makes a node's steps, or nil if the node is
// not one for this package.
func Lower(n *op.Node, level isa.Level) func(*step.Builder) {
	inPanels := func(operand int) bool {
		w := n.In[operand]
		return op.KeepsFileType(n.Op, operand, w) && Kernels(w.Type, w.Shape.RowLength(), level) != nil
	}
	switch o := n.Op.(type) {
	case op.Gather:
		if inPanels(0) {
			return func(b *step.Builder) { embed(b, n.In[0], n.In[1], n.Out[0]) }
		}
	case op.MatrixWrite:
		return func(b *step.Builder) { writeRows(b, n.In[0], n.In[1], n.In[2]) }
	case op.Linear, op.MatrixProduct:
		if inPanels(1) || op.IsMatrix(n.In[1]) {
			return func(b *step.Builder) {
				dense(b, fuse.Dense{Input: n.In[0], Product: fuse.Product{Weight: n.In[1]}, Output: n.Out[0]})
			}
		}
	case op.HeadLinear:
		if inPanels(1) {
			return func(b *step.Builder) { headLinear(b, n) }
		}
	case op.Experts:
		if inPanels(op.ExpertsGate) && inPanels(op.ExpertsUp) && inPanels(op.ExpertsDown) {
			return func(b *step.Builder) { experts(b, n, o) }
		}
	case fuse.Dense:
		return func(b *step.Builder) { dense(b, o) }
	case feedForward:
		return o.lower
	case fuse.Projections:
		return func(b *step.Builder) { projections(b, o) }
	case fuse.Gated:
		return func(b *step.Builder) { gated(b, o) }
	case fuse.QKV:
		return func(b *step.Builder) { qkv(b, n, o) }
	}
	return nil
}

func dense(b *step.Builder, o fuse.Dense) {
	in := newInput(b, o.Input, o.Norm)
	addProducts(b, "Dense", in, denseTarget(b, in, o))
}

func denseTarget(b *step.Builder, in *input, o fuse.Dense) *target {
	return &target{
		weight:     in.weight(b, o.Product),
		activation: o.Activation,
		residual:   optional(b, o.Residual),
		out:        step.Value[float32](b, o.Output),
	}
}

func projections(b *step.Builder, o fuse.Projections) {
	in, targets := newInput(b, o.Input, o.Norm), []*target(nil)
	for i, p := range o.Products {
		targets = append(targets, denseTarget(b, in, fuse.Dense{Product: p, Output: o.Outputs[i]}))
	}
	addProducts(b, "Projections", in, targets...)
}

func gated(b *step.Builder, o fuse.Gated) {
	in := newInput(b, o.Input, o.Norm)
	addProducts(b, "Gated", in, &target{
		weight:     in.weight(b, o.Gate),
		activation: o.Activation,
		factor:     in.weight(b, o.Up),
		out:        step.Value[float32](b, o.Output),
	})
}

func qkv(b *step.Builder, n *op.Node, o fuse.QKV) {
	in, tokens := newInput(b, o.Input, o.Norm), o.Input.Shape[0]
	q := &target{weight: in.weight(b, o.Q), out: step.Value[float32](b, o.Queries)}
	k := &target{weight: in.weight(b, o.K), out: step.Scratch[float32](b, tokens*o.K.Weight.Shape[0])}
	v := &target{weight: in.weight(b, o.V), out: step.Scratch[float32](b, tokens*o.V.Weight.Shape[0])}
	addProducts(b, "QKV", in, q, k, v)
	ops.FinishQKV(b, n, q.out, k.out, v.out)
}

func optional(b *step.Builder, v *op.Value) []float32 {
	if v == nil {
		return nil
	}
	return step.Value[float32](b, v)
}

// gatherElements make an item of a lookup: a microsecond or two.
const gatherElements = 2048

func embed(b *step.Builder, table, indices, result *op.Value) {
	rows, length := table.Shape[0], table.Shape[1]
	kernels := Kernels(table.Type, length, b.ISA)
	g := kernels.Geometry()
	panels, picks, out := step.Value[byte](b, table), step.Value[int32](b, indices), step.Value[float32](b, result)
	rowBytes := table.Bytes() / int64(rows)
	decode := func(dst []float32, row int) {
		kernels.Row(dst, panels[row/g.PanelRows*g.PanelBytes:][:g.PanelBytes], row%g.PanelRows)
	}
	if format, _ := vec.FormatOf(table.Type); b.Storage[table].Layout == asFiled {
		decode = func(dst []float32, row int) { format.Widen(dst, panels[int64(row)*rowBytes:], 1) }
	}
	together, n := max(1, gatherElements/length), 0
	b.Add(step.Step{
		Name: "Gather " + table.Type.String(),
		Begin: func(counts []int) step.Work {
			n = indices.Elements(counts)
			return step.Work{Items: step.Ceil(n, together), Bytes: int64(n) * (rowBytes + 4*int64(length))}
		},
		Task: func(_, item int) {
			for i, end := step.Part(item, n, together); i < end; i++ {
				decode(out[i*length:][:length], step.Index(picks[i], rows))
			}
		},
	})
}

// writeRows gives each item its own panels, so that the later of two equal indices wins.
func writeRows(b *step.Builder, matrix, indices, rows *op.Value) {
	length := matrix.Shape[1]
	kernels := Kernels(matrix.Type, length, b.ISA)
	g, rowBytes := kernels.Geometry(), int(matrix.Bytes())/matrix.Shape[0]
	panels, all, x := step.Value[byte](b, matrix), step.Value[int32](b, indices), step.Value[float32](b, rows)
	copies, rounded := step.WorkerScratch[float32](b, length), step.WorkerScratch[byte](b, rowBytes)
	packers := make([]func(panel, row []byte, i int), b.Workers)
	for i := range packers {
		packers[i] = kernels.RowPacker()
	}
	var picks []int32
	var items int
	b.Add(step.Step{
		Name: "MatrixWrite " + matrix.Type.String(),
		Begin: func(counts []int) step.Work {
			picks = all[:indices.Elements(counts)]
			for _, pick := range picks {
				step.Index(pick, matrix.Shape[0])
			}
			items = min(step.Ceil(len(picks), g.PanelRows), batchItemsPerWorker*b.Workers)
			return step.Work{Items: items, Bytes: int64(len(picks)) * int64(4*length+rowBytes)}
		},
		Task: func(worker, item int) {
			for i, pick := range picks {
				if panel := int(pick) / g.PanelRows; panel%items == item {
					copy(copies[worker], x[i*length:])
					op.RoundRow(matrix.Type, rounded[worker], copies[worker])
					packers[worker](panels[panel*g.PanelBytes:][:g.PanelBytes], rounded[worker], int(pick)%g.PanelRows)
				}
			}
		},
	})
}
