package matrix

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// newInput also returns the bucket's bound on the tokens.
func newInput(b launch.Builder, x *op.Value, norm *fuse.Norm) (in input, tokens int) {
	in = input{Data: launch.Address(b, x), Columns: int32(x.Shape.RowLength())}
	tokens, in.Tokens = launch.Runs(b, x, x.Shape.RowLength())
	if norm != nil {
		in.Norm, in.Epsilon = launch.Address(b, norm.Scale), norm.Epsilon
	}
	return in, tokens
}

const maxProducts = 4

// A job is up to four products of one input with packed weights.
type job struct {
	products
	builder launch.Builder
	target  launch.Target
	input   input
	tokens  int // the bucket's bound
	layouts []layout

	tilePairs bool // a block of matvec must take its tiles in pairs
}

func newJob(b launch.Builder, x *op.Value, norm *fuse.Norm, each ...fuse.Product) *job {
	j := &job{builder: b, target: b.Target()}
	j.input, j.tokens = newInput(b, x, norm)
	for i, p := range each {
		l := newLayout(p.Weight.Type, p.Weight.Shape)
		j.layouts = append(j.layouts, l)
		j.Each[i] = product{Weight: l.at(launch.Address(b, p.Weight)), Bias: launch.Address(b, p.Bias)}
	}
	j.Count, j.KTiles = int32(len(each)), int32(j.layouts[0].kTiles)
	return j
}

// newScratchJob is for one product of rows that are no value of the program.
func newScratchJob(b launch.Builder, rows launch.Pointer, count launch.Count, bound int, w *op.Value, out launch.Pointer) *job {
	l := newLayout(w.Type, w.Shape)
	j := &job{builder: b, target: b.Target(), input: input{Data: rows, Tokens: count, Columns: int32(l.columns)}, tokens: bound, layouts: []layout{l}}
	j.Each[0], j.Count, j.KTiles = product{Weight: l.at(launch.Address(b, w)), Out: out}, 1, int32(l.kTiles)
	return j
}

func (j *job) multiply() error {
	if j.target.Wavefront > 0 {
		j.launchAMD()
		return nil
	}
	if m, ok := j.planMatvec(); ok {
		j.launchMatvec(m)
		return nil
	}
	return j.launchGemm()
}

// sides is the number of weights that meet in one result.
func (j *job) sides() int { return 1 + int(j.Gated) }

// results returns the layout behind each result. The sides of a gated one are alike.
func (j *job) results() []layout { return j.layouts[:len(j.layouts)/j.sides()] }

// assignBlocks gives each block a number of one result's tiles, and counts the blocks.
func (j *job) assignBlocks(blockTiles int) (assigned products, blocks int) {
	assigned = j.products
	for i, l := range j.results() {
		assigned.Each[i].FirstBlock = int32(blocks)
		blocks += launch.Blocks(l.tiles, blockTiles)
	}
	return assigned, blocks
}

// launch adds the launch that does the products, with their cost and from the module that has their types.
func (j *job) launch(l launch.Launch) {
	for _, w := range j.layouts {
		l.Module = kernels.ModuleFor(l.Module, w.typ)
		l.Bytes += int64(w.bytes() + j.tokens*w.rows*floatBytes/j.sides())
		l.Operations += int64(2 * j.tokens * w.rows * w.columns)
	}
	j.builder.Launch(l)
}
