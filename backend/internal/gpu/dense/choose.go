package dense

import (
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// This file chooses the nodes that become products.

// precisionFor returns the precision of a product with a weight, or with nil for none.
func precisionFor(p *op.Program, weight *op.Value) precision {
	narrow := weight != nil && weight.Source != nil && (weight.Type != tensor.F32 || derive.Narrow(weight.Source))
	if p.Precision == op.PrecisionHalf || p.Precision == op.PrecisionOfWeights && narrow {
		return half
	}
	return split
}

// repays reports whether a product of F32 operands has enough multiply-adds to repay the launches that round them.
func repays(target launch.Target, p precision, multiplyAdds int) bool {
	const leastEach = 1 << 17 // for each multiprocessor and F16 product
	return multiplyAdds >= leastEach*int(p)*target.Multiprocessors
}

// The tensor cores truncate as they add, so a longer sum would drift from F32's accuracy.
const maxSplitDepth = 1 << 13

// A tile has at least this many rows and columns. A product with under a quarter of either wastes too much of it.
const leastSide = 64

// suitsLinear reports whether a weight is better multiplied here than by package matrix.
func (r *rewriter) suitsLinear(w *op.Value, rows int, p precision) bool {
	const (
		mostMatvecRows = 8

		// Any other type is copied as F16 in each run. The copy must stay in L2, and serve a row for so many weights.
		mostCopied, copiedEach = 16 << 20, 16 << 10
	)
	if _, streamed := r.program.Streamed[w]; streamed {
		return false // it comes without its norms
	}
	size := w.Shape.Elements()
	switch w.Type {
	case tensor.F16:
		return rows > mostMatvecRows
	case tensor.F32:
		return size <= mostCopied && rows >= 2*leastSide && w.Shape[1] <= maxSplitDepth && 4*w.Shape[0] >= leastSide && repays(r.target, p, rows*size)
	}
	return size <= mostCopied && rows >= max(leastSide, size/copiedEach)
}

// linear takes products of one input. d has what they share.
func (r *rewriter) linear(d fuse.Dense, each []fuse.Product, outputs []*op.Value) step {
	x, in := d.Input, rowsOf(d.Input, half)
	if each[0].Weight.Type == tensor.F32 {
		in.precision = precisionFor(r.program, each[0].Weight)
	}
	for i, p := range each {
		if r.decoder || !r.suitsLinear(p.Weight, r.elements(x)/in.channels, in.precision) || !addressable(x, in) || !addressable(outputs[i], rowsOf(outputs[i], half)) {
			return nil
		}
	}
	s := &product{name: "Linear", input: x, form: in, axes: [2]axis{point, point}, activation: d.Activation, residual: d.Residual, residualLast: d.Residual != nil}
	if d.Norm != nil {
		s.in, r.changed = r.newCopy(x, in).take(), true
		s.in.normed = true
		r.nodes = append(r.nodes, &op.Node{Op: &rounding{Normalization: ops.Normalization{Input: x, Norm: *d.Norm}, halves: s.in}})
	} else {
		s.in = r.copyOf(x, in)
	}
	for i, p := range each {
		y := &result{weight: p.Weight, shift: p.Bias, out: outputs[i], form: rowsOf(outputs[i], half), width: p.Weight.Shape[0]}
		if p.Weight.Type == tensor.F32 {
			y.floats = &floats{Groups: 1, Merged: 1, Rows: y.width, Channels: in.channels, RowStride: in.channels, ChannelStride: 1, Axes: [2]filterShape{oneTap, oneTap}, Precision: in.precision}
		} else if d.Residual == nil {
			r.offerResult(y).input = s.in
		}
		s.each = append(s.each, y)
	}
	return s
}

func (r *rewriter) offerResult(y *result) *halfCopy {
	y.halves = r.offer(y.out, y.form)
	y.halves.table = r.table
	return y.halves
}

func (r *rewriter) matMul(n *op.Node) step {
	a, b, y := n.In[0], n.In[1], n.Out[0]
	rank, in := len(y.Shape), rowsOf(a, precisionFor(r.program, nil))
	rows, columns := y.Shape[rank-2], y.Shape[rank-1]
	if rank == 2 {
		rows = r.elements(y) / columns
	}
	if 4*min(rows, columns, in.channels) < leastSide || !repays(r.target, in.precision, r.elements(y)*in.channels) ||
		in.precision == split && in.channels > maxSplitDepth ||
		!addressable(a, in) || !addressable(b, rowsOf(b, split)) || !addressable(y, rowsOf(y, half)) {
		return nil
	}
	f := &floats{Groups: r.elements(b) / in.channels / columns, Merged: 1, Rows: columns, Channels: in.channels, RowStride: 1, ChannelStride: columns, Axes: [2]filterShape{oneTap, oneTap}, Precision: in.precision}
	return &product{
		name: "MatMul", input: a, form: in, in: r.copyOf(a, in), axes: [2]axis{point, point}, batched: rank > 2,
		each: []*result{{weight: b, floats: f, out: y, form: rowsOf(y, half), width: columns}},
	}
}

// maxWindowTaps keeps the filters of a depthwise block within the shared memory of any card.
const maxWindowTaps = 128

// filtersOf says how a convolution's filters are packed, or returns nil if it stays in F32 arithmetic.
// Filters are packed as they load, so this is the same for all buckets.
func filtersOf(p *op.Program, target launch.Target, c fuse.ConvBlock) (f *floats, depthwise bool) {
	w, size := c.Filters.Shape, c.Size()
	taps, channels, rows := w[2]*w[3], c.Input.Shape[1]/c.Groups, c.Output.Shape[1]/c.Groups
	f = &floats{Groups: c.Groups, Merged: 1, Rows: rows, Channels: channels, RowStride: channels * taps, ChannelStride: taps, Precision: precisionFor(p, c.Filters)}
	for i := range f.Axes {
		f.Axes[i] = filterShape{Size: w[2+i], Phases: 1, Dilation: 1, Step: 1}
		if reach := c.Dilation[i]*w[2+i] + c.Padding[i] + c.Stride[i] + size[i] + c.Input.Shape[2+i]; reach > maxReach {
			return nil, false
		}
		if c.Transposed {
			f.RowStride, f.ChannelStride = taps, rows*taps
			if c.Stride[i] > 1 {
				f.Axes[i].Phases, f.Axes[i].Dilation, f.Axes[i].Step = c.Stride[i], c.Dilation[i], c.Stride[i]
			}
		}
	}
	if !addressable(c.Input, imagesOf(c.Input, f.Precision)) || !addressable(c.Output, imagesOf(c.Output, half)) {
		return nil, false
	}
	if f.Precision == half && rows*channels == 1 && !c.Transposed && 4*c.Groups >= leastSide && taps <= maxWindowTaps {
		f.Groups, f.Rows = 1, c.Groups
		return f, true
	}

	// Groups are merged until they fill whole pieces, and then as far as a tile has room.
	for merged := c.Groups; merged >= 1; merged-- {
		whole := merged*channels%pieceHalves == 0 && merged*rows%pieceHalves == 0
		if merged == c.Groups || c.Groups%merged == 0 && whole && f.Merged*rows > leastSide {
			f.Merged = merged
		}
	}
	// The tensor cores are so much faster than the F32 kernels that padding may waste most of their work.
	const mostWaste = 128
	padded := f.matrices() * launch.RoundUp(f.width(), leastSide) * f.steps() * stepColumns
	if padded > min(mostWaste*w.Elements(), maxPacked) || f.Precision == split && (channels*taps > maxSplitDepth || !repays(target, split, c.Output.Shape.Elements()*channels*taps)) {
		return nil, false
	}
	return f, false
}

const (
	maxReach  = 1 << 28 // keeps coordinates far from Window::OUTSIDE
	maxPacked = 1 << 29 // halves
)

func (r *rewriter) conv(c fuse.ConvBlock) step {
	f, depthwise := filtersOf(r.program, r.target, c)
	if f == nil {
		return nil
	}
	y := &result{weight: c.Filters, floats: f, loaded: c.Filters.Source != nil, bias: c.Bias, scale: c.Scale, shift: c.Shift, out: c.Output, form: imagesOf(c.Output, half), width: f.width()}
	s := &product{name: "Conv", input: c.Input, form: imagesOf(c.Input, f.Precision), activation: c.Activation, residual: c.Residual, floor: c.Floor, ceiling: c.Ceiling, each: []*result{y}}
	s.in = r.copyOf(c.Input, s.form)
	for i, out := range c.Size() {
		s.axes[i] = forward(c.Input.Shape[2+i], out, c.Filters.Shape[2+i], c.Stride[i], c.Padding[i], c.Dilation[i])
		if c.Transposed {
			s.name, s.axes[i] = "ConvTranspose", backward(c.Input.Shape[2+i], out, f.Axes[i], c.Padding[i], c.Dilation[i])
		}
	}
	if depthwise {
		s.window = "depthwise"
	}
	if f.Precision == split {
		return s
	}
	if s.halfResidual = r.offered(c.Residual, y.form); s.halfResidual != nil {
		s.residual = nil
	}
	// An F32 residual has no known peak, and computed filters have no norms yet when the bounds are found.
	if s.residual == nil && y.loaded {
		r.offerResult(y)
	}
	return s
}

// pool takes a Pool whose input a convolution can write as halves.
func (r *rewriter) pool(n *op.Node, o op.Pool) step {
	const mostTaps = 64 // a larger window has too few results to fill the card with a thread each

	x, y := n.In[0], &result{out: n.Out[0], form: imagesOf(n.Out[0], half), width: n.Out[0].Shape[1]}
	s := &product{name: "Pool", window: "max_pool", input: x, form: imagesOf(x, half), each: []*result{y}}
	if r.program.Precision != op.PrecisionHalf || o.Size[0]*o.Size[1] > mostTaps || o.Stride[0]+o.Stride[1] > maxReach || !addressable(y.out, y.form) {
		return nil
	}
	if s.in = r.offered(x, s.form); s.in == nil {
		return nil
	}
	if o.Mean {
		s.window = "mean_pool"
	}
	for i := range s.axes {
		s.axes[i] = forward(x.Shape[2+i], y.out.Shape[2+i], o.Size[i], o.Stride[i], o.Padding[i], 1)
	}
	r.offerResult(y)
	return s
}

// Packings returns the layouts of the filters among a program's fused nodes that are packed as they load.
func Packings(p *op.Program, fused []*op.Node, target launch.Target) map[*op.Value]launch.Packing {
	packings := map[*op.Value]launch.Packing{}
	for _, n := range fused {
		if c, ok := n.Op.(fuse.ConvBlock); ok && c.Filters.Source != nil {
			if f, _ := filtersOf(p, target, c); f != nil {
				packings[c.Filters] = f.packing(c.Filters.Shape)
			}
		}
	}
	return packings
}
