package linear

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// A band is consecutive rows of an input that multiply the same matrix of a weight.
// It begins with a group of tokens.
type band struct{ matrix, token, rows int }

// An input is the tokens that some weights multiply, in rows.
type input struct {
	x                         []float32
	length, maxRows, maxBands int
	norm                      *fuse.Norm // optional
	forms                     []*form

	// arrange returns a run's bands, in order, and whether all their rows are the
	// same token. source returns the token of x in a row, or -1 between two bands.
	arrange func(counts []int) (bands []band, alike bool)
	source  func(row int) int

	// The current run.
	bands []band
	alike bool
}

// newInput returns an input that is one band of all v's tokens.
func newInput(b *step.Builder, v *op.Value, norm *fuse.Norm) *input {
	length := v.Shape.RowLength()
	var all [1]band
	return &input{
		x: step.Value[float32](b, v), length: length, maxRows: v.Shape.Elements() / length, maxBands: 1, norm: norm,
		source: func(row int) int { return row },
		arrange: func(counts []int) ([]band, bool) {
			all[0].rows = v.Rows(counts)
			return all[:], false
		},
	}
}

// tokens counts the rows of the run's bands.
func (in *input) tokens() (n int) {
	for _, b := range in.bands {
		n += b.rows
	}
	return n
}

// prepared returns the row of the forms that holds a row's token.
func (in *input) prepared(row int) int {
	if in.alike {
		return 0
	}
	return row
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

// form returns the form that the kernels want, and sees that it gets prepared.
func (in *input) form(b *step.Builder, kernels matrix.Kernels) *form {
	g := kernels.Geometry()
	if i := slices.IndexFunc(in.forms, func(f *form) bool { return f.Input == g.Input }); i >= 0 {
		return in.forms[i]
	}
	groups := step.Ceil(in.maxRows, g.TokenGroup)
	f := &form{g, kernels, step.Scratch[byte](b, groups*g.GroupBytes)}
	in.forms = append(in.forms, f)
	return f
}

// addStep adds the step that prepares every form. An item is a group of tokens,
// since those share cache lines.
func (in *input) addStep(b *step.Builder) {
	rows, group := 0, 1
	for _, f := range in.forms {
		group = commonMultiple(group, f.TokenGroup)
	}
	normalize, gathered := in.normalizer(b, min(group, in.maxRows)), step.RowLists(b, group)
	b.Add(step.Step{
		Name: "Prepare",
		Begin: func(counts []int) step.Work {
			if in.bands, in.alike = in.arrange(counts); len(in.bands) == 0 {
				return step.Work{}
			}
			last := in.bands[len(in.bands)-1]
			rows = in.prepared(last.token+last.rows-1) + 1
			return step.Work{Items: step.Ceil(rows, group), Bytes: int64(min(rows, in.tokens()) * in.length * (4 + len(in.forms)))}
		},
		Task: func(worker, item int) {
			first, end := step.Part(item, rows, group)
			tokens := gathered[worker][:0]
			for row := first; row < end; row++ {
				t := in.source(row)
				if t < 0 { // the band has ended, and the next begins with a group
					break
				}
				tokens = append(tokens, normalize(worker, len(tokens), in.x[t*in.length:][:in.length]))
			}
			for _, f := range in.forms {
				for i := 0; i < len(tokens); i += f.TokenGroup {
					f.kernels.Prepare(f.span(first+i, first+i+1), tokens[i:min(i+f.TokenGroup, len(tokens))])
				}
			}
		},
	})
}

// normalizer returns a function that keeps a result for each of a worker's slots.
func (in *input) normalizer(b *step.Builder, slots int) func(worker, slot int, x []float32) []float32 {
	if in.norm == nil {
		return func(_, _ int, x []float32) []float32 { return x }
	}
	k, rows := vec.New(b.ISA), step.WorkerScratch[float32](b, slots*in.length)
	scale, shift := optional(b, in.norm.Scale), optional(b, in.norm.Shift)
	return func(worker, slot int, x []float32) []float32 {
		row := rows[worker][slot*in.length:][:in.length]
		if shift == nil {
			k.RMSNorm(row, x, scale, in.norm.Epsilon)
		} else {
			k.LayerNorm(row, x, scale, shift, in.norm.Epsilon)
		}
		return row
	}
}
