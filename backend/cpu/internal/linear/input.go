package linear

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// An input is the tokens that some weights multiply.
type input struct {
	*op.Value
	length int
	norm   *fuse.Norm
	forms  []*form
}

// A form is the input as some kernels want it.
type form struct {
	matrix.Geometry
	kernels matrix.Kernels
	groups  []byte
}

// span returns the groups that hold the given tokens.
func (f *form) span(first, end int) []byte {
	return f.groups[first/f.TokenGroup*f.GroupBytes : step.Ceil(end, f.TokenGroup)*f.GroupBytes]
}

func newInput(v *op.Value, norm *fuse.Norm) *input {
	return &input{Value: v, length: v.Shape.RowLength(), norm: norm}
}

// form returns the form that the kernels want, and sees that it gets prepared.
func (in *input) form(b *step.Builder, kernels matrix.Kernels) *form {
	g := kernels.Geometry()
	if i := slices.IndexFunc(in.forms, func(f *form) bool { return f.Input == g.Input }); i >= 0 {
		return in.forms[i]
	}
	groups := step.Ceil(in.Shape.Elements()/in.length, g.TokenGroup)
	f := &form{g, kernels, step.Scratch[byte](b, groups*g.GroupBytes)}
	in.forms = append(in.forms, f)
	return f
}

// addStep adds the step that prepares every form. An item is a group of tokens,
// since those share cache lines.
func (in *input) addStep(b *step.Builder) {
	x, normalize := step.Value[float32](b, in.Value), in.normalizer(b)
	var tokens, group int
	for _, f := range in.forms {
		group = max(group, f.TokenGroup)
	}
	b.Add(step.Step{
		Name: "Prepare",
		Begin: func(counts []int) step.Work {
			tokens = in.Rows(counts)
			return step.Work{Items: step.Ceil(tokens, group), Bytes: int64(tokens * in.length * (4 + len(in.forms)))}
		},
		Task: func(worker, item int) {
			first, end := step.Part(item, tokens, group)
			for t := first; t < end; t++ {
				token := normalize(worker, x[t*in.length:][:in.length])
				for _, f := range in.forms {
					f.kernels.Prepare(f.span(t, t+1), t%f.TokenGroup, token)
				}
			}
		},
	})
}

func (in *input) normalizer(b *step.Builder) func(worker int, x []float32) []float32 {
	if in.norm == nil {
		return func(_ int, x []float32) []float32 { return x }
	}
	k, rows := vec.New(b.ISA), step.WorkerScratch[float32](b, in.length)
	scale, shift := optional(b, in.norm.Scale), optional(b, in.norm.Shift)
	return func(worker int, x []float32) []float32 {
		if shift == nil {
			k.RMSNorm(rows[worker], x, scale, in.norm.Epsilon)
		} else {
			k.LayerNorm(rows[worker], x, scale, shift, in.norm.Epsilon)
		}
		return rows[worker]
	}
}
