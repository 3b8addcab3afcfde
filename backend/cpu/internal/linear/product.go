package linear

import (
	"cmp"
	"slices"
	"strings"
	"unsafe"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

const (
	// itemsPerWorker is how many tiles each worker should have, at least, for all
	// to finish together. With fewer, tiles are made narrower.
	itemsPerWorker = 32

	// A narrow tile reads its tokens as often as a wide one, so from batchTokens on
	// there need be only batchItemsPerWorker.
	batchTokens, batchItemsPerWorker = 16, 8

	// gemvItemsPerWorker is the fewest that streams, whose tiles are larger,
	// may leave. So many workers would saturate the memory anyway.
	gemvItemsPerWorker = 4
)

// A weight is a matrix in panels, or one for each expert, with its bias and its form of the input.
type weight struct {
	*op.Value
	matrix.Geometry
	kernels matrix.Kernels
	gemv    matrix.MultiStreamGEMV // optional
	panels  []byte
	bias    []float32 // optional
	input   *packedInput
	outputs int // of one matrix
}

func (in *input) weight(b *step.Builder, p fuse.Product) *weight {
	k := Kernels(p.Weight.Type, in.length, b.ISA)
	gemv, _ := k.(matrix.MultiStreamGEMV)
	shape := p.Weight.Shape
	return &weight{p.Weight, k.Geometry(), k, gemv, step.Value[byte](b, p.Weight), optional(b, p.Bias), in.packedFor(b, k), shape[len(shape)-2]}
}

// bytes returns the size of the panels that hold some outputs.
func (w *weight) bytes(outputs int) int { return step.Ceil(outputs, w.PanelRows) * w.PanelBytes }

// A target is out = activation(weight·x) × factor·x + residual, where all but
// the weight are optional. A gate replaces the multiplication by the factor.
type target struct {
	weight, factor *weight
	activation     op.Func
	gate           func(out, product, factor []float32)
	residual, out  []float32
}

func (t *target) width() int { return t.weight.outputs }

// An outputRange is a range of a target's outputs that is cut into tiles. If it has
// a stride it is the first of several streams, which are that many outputs apart.
type outputRange struct {
	*target
	first, outputs, stride int
}

// A tile is some outputs of a bucket. With a stride, its rows are the streams of
// the bucket's only token.
type tile struct {
	outputRange
	bucket
}

// products is the step that computes some targets from one input.
type products struct {
	in      *input
	targets []*target
	weights []*weight
	vec     *vec.Kernels
	workers []workspace

	minWidth, maxTokens int  // of a tile
	multiStream         bool // every weight has a MultiStreamGEMV

	// The current run: tiles go through all the targets for one bucket, and then for
	// the next, so that a bucket's tokens stay in the cache.
	buckets            []bucket // of at most maxTokens
	ranges             []outputRange
	width, tilesAcross int
}

type workspace struct {
	tile, factor []matrix.TileRow
	scratch      []byte
}

// addProducts adds the steps that prepare the input and compute the targets.
func addProducts(b *step.Builder, name string, in *input, targets ...*target) {
	p := &products{in: in, targets: targets, vec: vec.New(b.ISA), workers: make([]workspace, b.Workers)}
	for _, t := range targets {
		if p.weights = append(p.weights, t.weight); t.factor != nil {
			p.weights = append(p.weights, t.factor)
		}
	}
	var types []string
	scratchBytes, group := 0, 1
	p.maxTokens, p.multiStream = p.weights[0].TileTokens, true
	for _, w := range p.weights {
		types = append(types, w.Type.String())
		scratchBytes, p.minWidth = max(scratchBytes, w.ScratchBytes), max(p.minWidth, w.PanelRows)
		p.maxTokens, group = min(p.maxTokens, w.TileTokens), commonMultiple(group, w.TokenGroup)
		p.multiStream = p.multiStream && w.gemv != nil
	}
	p.maxTokens = max(p.maxTokens/group, 1) * group
	p.ranges = make([]outputRange, 0, 2*len(targets))
	p.buckets = step.Scratch[bucket](b, in.maxBuckets+in.maxRows/p.maxTokens)
	rows := max(min(p.maxTokens, in.maxRows), matrix.Streams)
	for i := range p.workers {
		p.workers[i] = workspace{tile: step.Scratch[matrix.TileRow](b, rows), scratch: step.Scratch[byte](b, scratchBytes)}
		if len(p.weights) > len(targets) {
			p.workers[i].factor = step.Scratch[matrix.TileRow](b, rows)
		}
	}
	in.addStep(b)
	b.Add(step.Step{Name: name + " " + strings.Join(slices.Compact(types), "+"), Begin: p.begin, Task: p.task})
}

func commonMultiple(a, b int) int {
	multiple := a
	for multiple%b != 0 {
		multiple += a
	}
	return multiple
}

func (p *products) begin([]int) (work step.Work) {
	p.buckets = p.buckets[:0]
	for _, whole := range p.in.buckets {
		for done := 0; done < whole.rows; done += p.maxTokens {
			p.buckets = append(p.buckets, bucket{whole.matrix, whole.token + done, min(p.maxTokens, whole.rows-done)})
		}
	}
	tokens := p.in.tokens()
	p.cutRanges(tokens < 2*len(p.buckets))
	enough := itemsPerWorker
	if tokens >= batchTokens*len(p.buckets) {
		enough = batchItemsPerWorker
	}
	for p.width = matrix.TileWidth; ; p.width /= 2 {
		p.tilesAcross = 0
		for _, s := range p.ranges {
			p.tilesAcross += step.Ceil(s.outputs, p.width)
		}
		work.Items = len(p.buckets) * p.tilesAcross
		if work.Items >= enough*len(p.workers) || p.width == p.minWidth {
			break
		}
	}
	for _, w := range p.weights {
		work.Bytes += int64(len(p.in.buckets)*w.bytes(w.outputs) + 4*tokens*w.outputs)
		work.Operations += 2 * int64(tokens) * int64(w.outputs) * int64(p.in.length)
	}
	return work
}

// cutRanges makes streams of the targets for buckets that are mostly single
// tokens, as far as whole panels go, unless that would leave workers without a tile.
func (p *products) cutRanges(single bool) {
	panels := 0
	for _, t := range p.targets {
		panels += len(p.buckets) * (t.width() / p.minWidth)
	}
	p.ranges = p.ranges[:0]
	for _, t := range p.targets {
		stride := 0
		if p.multiStream && single && panels/matrix.Streams >= gemvItemsPerWorker*len(p.workers) {
			stride = t.width() / (matrix.Streams * p.minWidth) * p.minWidth
		}
		rest := matrix.Streams * stride
		p.ranges = append(p.ranges, outputRange{t, 0, stride, stride}, outputRange{t, rest, t.width() - rest, 0})
	}
}

func (p *products) task(worker, item int) {
	skipped, ranges := item%p.tilesAcross*p.width, p.ranges
	for ; skipped >= ranges[0].outputs; ranges = ranges[1:] {
		skipped -= vec.RoundUp(ranges[0].outputs, p.width)
	}
	space, t := &p.workers[worker], tile{ranges[0], p.buckets[item/p.tilesAcross]}
	t.first, t.outputs = t.first+skipped, min(p.width, t.outputs-skipped)
	switch stride := t.stride; {
	case stride == 0:
		p.compute(space, &t)
	case t.rows == 1:
		t.rows = matrix.Streams
		p.compute(space, &t)
	default: // an expert that several tokens have chosen takes its streams in turn
		t.stride = 0
		for range matrix.Streams {
			p.compute(space, &t)
			t.first += stride
		}
	}
}

func (p *products) compute(space *workspace, t *tile) {
	rows := p.multiply(space.tile, space.scratch, t.weight, t)
	if t.activation != op.Identity {
		all := flat(rows, t.outputs)
		p.vec.Unary(t.activation, all, all)
	}
	var factors []matrix.TileRow
	if t.factor != nil {
		factors = p.multiply(space.factor, space.scratch, t.factor, t)
	}
	first, apart := t.token*t.width()+t.first, cmp.Or(t.stride, t.width())
	if factors == nil && t.residual == nil {
		p.vec.Copy(vec.Matrix{Data: t.out[first:], Stride: apart}, vec.Matrix{Data: flat(rows, t.outputs), Stride: matrix.TileWidth}, len(rows), t.outputs)
		return
	}
	for i := range rows {
		start := first + i*apart
		out, row := t.out[start:][:t.outputs], rows[i][:t.outputs]
		switch {
		case t.gate != nil:
			t.gate(out, row, factors[i][:])
		case factors != nil:
			p.vec.Binary(op.Mul, out, row, factors[i][:])
		default:
			p.vec.Binary(op.Add, out, row, t.residual[start:])
		}
	}
}

// multiply returns a tile of a weight's product, with the bias added.
func (p *products) multiply(rows []matrix.TileRow, scratch []byte, w *weight, t *tile) []matrix.TileRow {
	rows = rows[:t.rows]
	panels, token := w.panels[t.matrix*w.bytes(w.outputs)+w.bytes(t.first):], p.in.prepared(t.token)
	if t.stride > 0 {
		w.gemv.MultiplyStreams((*[matrix.Streams]matrix.TileRow)(rows), panels, w.bytes(t.outputs), w.bytes(t.stride), w.input.span(token, token+1))
	} else {
		w.kernels.Multiply(rows, panels[:w.bytes(t.outputs)], w.input.span(token, token+t.rows), scratch)
	}
	for i := 0; w.bias != nil && i < len(rows); i++ {
		row := rows[i][:t.outputs]
		p.vec.Binary(op.Add, row, row, w.bias[t.matrix*w.outputs+t.first+i*t.stride:])
	}
	return rows
}

// flat returns the rows as one slice, up to the last one's final output. One long
// call of a kernel costs less than many short ones, even with some waste.
func flat(rows []matrix.TileRow, outputs int) []float32 {
	return unsafe.Slice(&rows[0][0], (len(rows)-1)*matrix.TileWidth+outputs)
}
