package linear

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// A bucket is consecutive rows of an input that multiply the same matrix of a weight.
// It begins with a group of tokens.
type bucket struct{ matrix, token, rows int }

// An input is the tokens that some weights multiply, in rows.
type input struct {
	x                           []float32
	length, maxRows, maxBuckets int
	norm                        *fuse.Norm // optional
	packed                      []*packedInput
	ready                       bool // the step before fills those

	// planBuckets returns a run's buckets, in order, and whether all their rows are the
	// same token. source returns the token of x in a row, or -1 between two buckets.
	planBuckets func(counts []int) (buckets []bucket, sameToken bool)
	source      func(row int) int

	// The current run.
	buckets   []bucket
	sameToken bool
}

// newInput returns an input that is one bucket of all v's tokens.
func newInput(b *step.Builder, v *op.Value, norm *fuse.Norm) *input {
	in := tokensOf(v)
	in.x, in.norm = step.Value[float32](b, v), norm
	return in
}

// tokensOf is newInput without v's memory.
func tokensOf(v *op.Value) *input {
	length := v.Shape.RowLength()
	var all [1]bucket
	return &input{
		length: length, maxRows: v.Shape.Elements() / length, maxBuckets: 1,
		source: func(row int) int { return row },
		planBuckets: func(counts []int) ([]bucket, bool) {
			all[0].rows = v.Rows(counts)
			return all[:], false
		},
	}
}

// tokens counts the rows of the run's buckets.
func (in *input) tokens() (n int) {
	for _, b := range in.buckets {
		n += b.rows
	}
	return n
}

// prepared returns the row of the packed inputs that holds a row's token.
func (in *input) prepared(row int) int {
	if in.sameToken {
		return 0
	}
	return row
}

// A packedInput is the input as some kernels want it.
type packedInput struct {
	matrix.Geometry
	kernels matrix.Kernels
	groups  []byte
}

// span returns the groups that hold the given tokens.
func (f *packedInput) span(first, end int) []byte {
	return f.groups[first/f.TokenGroup*f.GroupBytes : step.Ceil(end, f.TokenGroup)*f.GroupBytes]
}

// packedFor returns the packed input that the kernels want, and sees that it gets prepared.
func (in *input) packedFor(b *step.Builder, kernels matrix.Kernels) *packedInput {
	g := kernels.Geometry()
	if i := slices.IndexFunc(in.packed, func(f *packedInput) bool { return f.Input == g.Input }); i >= 0 {
		return in.packed[i]
	}
	groups := step.Ceil(in.maxRows, g.TokenGroup)
	f := &packedInput{g, kernels, step.Scratch[byte](b, groups*g.GroupBytes)}
	in.packed = append(in.packed, f)
	return f
}

// addStep adds the step that prepares every packed form. An item is a group of tokens,
// since those share cache lines.
func (in *input) addStep(b *step.Builder) {
	rows, group := 0, 1
	for _, f := range in.packed {
		group = commonMultiple(group, f.TokenGroup)
	}
	normalize, gathered := in.normalizer(b, min(group, in.maxRows)), step.RowLists(b, group)
	b.Add(step.Step{
		Name: "Prepare",
		Begin: func(counts []int) step.Work {
			if in.buckets, in.sameToken = in.planBuckets(counts); len(in.buckets) == 0 || in.ready {
				return step.Work{}
			}
			last := in.buckets[len(in.buckets)-1]
			rows = in.prepared(last.token+last.rows-1) + 1
			return step.Work{Items: step.Ceil(rows, group), Bytes: int64(min(rows, in.tokens()) * in.length * (4 + len(in.packed)))}
		},
		Task: func(worker, item int) {
			first, end := step.Part(item, rows, group)
			tokens := gathered[worker][:0]
			for row := first; row < end; row++ {
				t := in.source(row)
				if t < 0 { // the bucket has ended, and the next begins with a group
					break
				}
				tokens = append(tokens, normalize(worker, len(tokens), in.x[t*in.length:][:in.length]))
			}
			for _, f := range in.packed {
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
