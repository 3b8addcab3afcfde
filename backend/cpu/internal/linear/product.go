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

	// A tile wider than matrix.TileWidth fetches its tokens from beyond the L2 cache,
	// so it is worth keeping while there are wideItemsPerWorker.
	wideItemsPerWorker = 4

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
	k := productKernels(b, p.Weight)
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
	squared        bool // the activation is its own factor
	gate           func(out, product, factor []float32)
	residual, out  []float32
	rounded        vec.Rounded // takes the place of out, if there is neither factor nor residual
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

	minWidth, maxWidth, maxTokens int  // of a tile
	multiStream                   bool // every weight has a MultiStreamGEMV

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
	p.maxTokens, p.maxWidth, p.multiStream = p.weights[0].TileTokens, p.weights[0].TileOutputs, true
	for _, w := range p.weights {
		types = append(types, w.Type.String())
		scratchBytes, p.minWidth = max(scratchBytes, w.ScratchBytes), max(p.minWidth, w.PanelRows)
		p.maxTokens, group = min(p.maxTokens, w.TileTokens), commonMultiple(group, w.TokenGroup)
		p.maxWidth, p.multiStream = max(min(p.maxWidth, w.TileOutputs), matrix.TileWidth), p.multiStream && w.gemv != nil
	}
	p.maxTokens = max(p.maxTokens/group, 1) * group
	p.ranges = make([]outputRange, 0, 2*len(targets))
	p.buckets = step.Scratch[bucket](b, in.maxBuckets+in.maxRows/p.maxTokens)
	rows := max(min(p.maxTokens, in.maxRows)*p.maxWidth/matrix.TileWidth, matrix.Streams)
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
	widest, enough := matrix.TileWidth, itemsPerWorker
	if tokens >= batchTokens*len(p.buckets) {
		widest, enough = p.maxWidth, batchItemsPerWorker
	}
	for p.width = widest; ; p.width /= 2 {
		p.tilesAcross = 0
		for _, s := range p.ranges {
			p.tilesAcross += step.Ceil(s.outputs, p.width)
		}
		work.Items = len(p.buckets) * p.tilesAcross
		if each := work.Items / len(p.workers); each >= enough || p.width > matrix.TileWidth && each >= wideItemsPerWorker || p.width == p.minWidth {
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
	first, apart := t.token*t.width()+t.first, cmp.Or(t.stride, t.width())
	sums, out := p.multiply(space.tile, space.scratch, t.weight, t), vec.Matrix{Stride: apart}
	if t.out != nil {
		out.Data = t.out[first:]
	}
	if t.out != nil && t.weight.bias != nil && t.activation == op.Identity && t.factor == nil && t.residual == nil {
		p.addBias(out, sums, t.weight, t)
		return
	}
	if p.addBias(sums, sums, t.weight, t); t.activation != op.Identity {
		p.vec.Unary(t.activation, sums.Data, sums.Data)
	}
	switch {
	case t.out == nil:
		p.vec.Round(vec.Rounded{Data: t.rounded.From(t.token, t.first).Data, Stride: cmp.Or(t.stride, t.rounded.Stride)}, sums, t.rows, t.outputs, 1)
	case t.factor != nil:
		factors := p.multiply(space.factor, space.scratch, t.factor, t)
		if p.addBias(factors, factors, t.factor, t); t.gate == nil {
			p.vec.BinaryBlock(op.Mul, out, sums, factors, t.rows, t.outputs)
		}
		for i := 0; t.gate != nil && i < t.rows; i++ {
			t.gate(out.Row(i, t.outputs), sums.Row(i, t.outputs), factors.Row(i, t.outputs))
		}
	case t.squared:
		p.vec.BinaryBlock(op.Mul, out, sums, sums, t.rows, t.outputs)
	case t.residual != nil:
		p.vec.BinaryBlock(op.Add, out, sums, vec.Matrix{Data: t.residual[first:], Stride: apart}, t.rows, t.outputs)
	default:
		p.vec.Copy(out, sums, t.rows, t.outputs)
	}
}

// multiply returns a tile of a weight's product.
func (p *products) multiply(rows []matrix.TileRow, scratch []byte, w *weight, t *tile) vec.Matrix {
	across := step.Ceil(t.outputs, matrix.TileWidth)
	rows = rows[:t.rows*across]
	panels, token := w.panels[t.matrix*w.bytes(w.outputs)+w.bytes(t.first):], p.in.prepared(t.token)
	if t.stride > 0 {
		w.gemv.MultiplyStreams((*[matrix.Streams]matrix.TileRow)(rows), panels, w.bytes(t.outputs), w.bytes(t.stride), w.input.span(token, token+1))
	} else {
		w.kernels.Multiply(rows, panels[:w.bytes(t.outputs)], w.input.span(token, token+t.rows), scratch)
	}
	return vec.Matrix{Data: flat(rows, t.outputs-(across-1)*matrix.TileWidth), Stride: across * matrix.TileWidth}
}

// addBias sets dst to a tile's sums plus the weight's bias, if it has one.
func (p *products) addBias(dst, sums vec.Matrix, w *weight, t *tile) {
	if w.bias != nil {
		p.vec.BinaryBlock(op.Add, dst, sums, vec.Matrix{Data: w.bias[t.matrix*w.outputs+t.first:], Stride: t.stride}, t.rows, t.outputs)
	}
}

// flat returns the rows as one slice, up to the last one's final output. One long
// call of a kernel costs less than many short ones, even with some waste.
func flat(rows []matrix.TileRow, outputs int) []float32 {
	return unsafe.Slice(&rows[0][0], (len(rows)-1)*matrix.TileWidth+outputs)
}
