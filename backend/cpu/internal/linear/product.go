package linear

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/heddle/heddle/backend/cpu/internal/matrix"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// itemsPerWorker is how many tiles each worker should have, at least, for all
// to finish together. With fewer, tiles are made narrower.
const itemsPerWorker = 32

// A weight is a matrix in panels, with its bias and its form of the input.
type weight struct {
	*op.Value
	matrix.Geometry
	kernels matrix.Kernels
	panels  []byte
	bias    []float32 // optional
	input   *form
}

func (in *input) weight(b *step.Builder, p fuse.Product) *weight {
	k := Kernels(p.Weight.Type, in.length, b.ISA)
	return &weight{p.Weight, k.Geometry(), k, step.Value[byte](b, p.Weight), optional(b, p.Bias), in.form(b, k)}
}

// A target is out = activation(weight·x) × factor·x + residual, where all but
// the weight are optional.
type target struct {
	weight, factor *weight
	activation     op.Func
	residual, out  []float32
}

func (t *target) outputs() int { return t.weight.Shape[0] }

// A tile is part of a target.
type tile struct{ token, tokens, output, outputs int }

// products is the step that computes some targets from one input.
type products struct {
	in      *input
	targets []*target
	weights []*weight
	vec     *vec.Kernels
	workers []workspace

	minWidth, maxTokens int // of a tile

	// The current run: tiles go through all the targets for some tokens, and then
	// for the next, so that those tokens stay in the cache.
	tokens, width, tilesAcross int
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
	p.maxTokens = p.weights[0].TileTokens
	for _, w := range p.weights {
		types = append(types, w.Type.String())
		scratchBytes, p.minWidth = max(scratchBytes, w.ScratchBytes), max(p.minWidth, w.PanelRows)
		p.maxTokens, group = min(p.maxTokens, w.TileTokens), commonMultiple(group, w.TokenGroup)
	}
	p.maxTokens = max(p.maxTokens/group, 1) * group
	rows := min(p.maxTokens, in.Shape.Elements()/in.length)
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

func (p *products) begin(counts []int) (work step.Work) {
	p.tokens = p.in.Rows(counts)
	for p.width = matrix.TileWidth; ; p.width /= 2 {
		p.tilesAcross = 0
		for _, t := range p.targets {
			p.tilesAcross += step.Ceil(t.outputs(), p.width)
		}
		work.Items = step.Ceil(p.tokens, p.maxTokens) * p.tilesAcross
		if work.Items >= itemsPerWorker*len(p.workers) || p.width == p.minWidth {
			break
		}
	}
	for _, w := range p.weights {
		work.Bytes += int64(len(w.panels) + 4*p.tokens*w.Shape[0])
		work.Operations += 2 * int64(p.tokens) * int64(w.Shape[0]) * int64(p.in.length)
	}
	return work
}

func (p *products) task(worker, item int) {
	token, end := step.Part(item/p.tilesAcross, p.tokens, p.maxTokens)
	across := item % p.tilesAcross
	for _, t := range p.targets {
		if tiles := step.Ceil(t.outputs(), p.width); across >= tiles {
			across -= tiles
			continue
		}
		output := across * p.width
		p.compute(&p.workers[worker], t, tile{token, end - token, output, min(p.width, t.outputs()-output)})
		return
	}
}

func (p *products) compute(space *workspace, t *target, at tile) {
	rows := p.multiply(space.tile, space.scratch, t.weight, at)
	if t.activation != op.Identity {
		all := flat(rows, at.outputs)
		p.vec.Unary(t.activation, all, all)
	}
	var factors []matrix.TileRow
	if t.factor != nil {
		factors = p.multiply(space.factor, space.scratch, t.factor, at)
	}
	for i := range rows {
		start := (at.token+i)*t.outputs() + at.output
		out, row := t.out[start:][:at.outputs], rows[i][:at.outputs]
		switch {
		case factors != nil:
			p.vec.Binary(op.Mul, out, row, factors[i][:])
		case t.residual != nil:
			p.vec.Binary(op.Add, out, row, t.residual[start:])
		default:
			copy(out, row)
		}
	}
}

// multiply returns a tile of a weight's product, with the bias added.
func (p *products) multiply(rows []matrix.TileRow, scratch []byte, w *weight, at tile) []matrix.TileRow {
	rows = rows[:at.tokens]
	panels := w.panels[at.output/w.PanelRows*w.PanelBytes : step.Ceil(at.output+at.outputs, w.PanelRows)*w.PanelBytes]
	w.kernels.Multiply(rows, panels, w.input.span(at.token, at.token+at.tokens), scratch)
	for i := 0; w.bias != nil && i < len(rows); i++ {
		row := rows[i][:at.outputs]
		p.vec.Binary(op.Add, row, row, w.bias[at.output:])
	}
	return rows
}

// flat returns the rows as one slice, up to the last one's final output. One long
// call of a kernel costs less than many short ones, even with some waste.
func flat(rows []matrix.TileRow, outputs int) []float32 {
	return unsafe.Slice(&rows[0][0], (len(rows)-1)*matrix.TileWidth+outputs)
}
