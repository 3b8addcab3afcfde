package dense

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A product is one launch with the ProductParams of product.cuh.
type product struct {
	name   string
	window string // a kernel of window.cu, if it is no matrix product

	input   *op.Value // only for its shape
	form    form
	in      *halfCopy
	axes    [2]axis
	batched bool

	each           []*result
	activation     op.Func
	residual       *op.Value
	halfResidual   *halfCopy
	residualLast   bool
	floor, ceiling *op.Value
}

// A result is a weight with what it gives.
type result struct {
	weight *op.Value // nil for a pool
	floats *floats   // nil for a weight in the layout of package matrix
	loaded bool      // whether the floats were packed as they loaded
	width  int       // rows of one of its matrices

	bias, scale, shift *op.Value

	out    *op.Value
	stored bool // as F32
	form   form
	halves *halfCopy
}

func forward(in, out, taps, stride, padding, dilation int) axis {
	return axis{ops.NewDivisor(out), ops.NewDivisor(taps), ops.NewDivisor(1), int32(in), int32(stride), int32(padding), int32(dilation), uint32(out), 0}
}

// backward gives an axis of a transposed convolution. Tap u of position i reads the input at i − u,
// or with no stride at i − u × dilation. Positions begin with the first that the padding leaves.
func backward(in, out int, f filterShape, padding, dilation int) axis {
	first := padding / f.Phases
	a := forward(in, launch.Blocks(out+padding, f.Phases)-first, f.taps(), 1, -first, -dilation/f.Dilation)
	a.Spread, a.Out, a.Crop = ops.NewDivisor(f.Phases), uint32(out), uint32(padding%f.Phases)
	return a
}

// pointwise reports whether each position reads only its own pixel.
func (a axis) pointwise() bool {
	return a.Taps.Value == 1 && a.Stride == 1 && a.Padding == 0 && int32(a.Positions.Value) == a.In
}

var point = forward(1, 1, 1, 1, 0, 1)

func (s *product) String() string { return s.name }

func (s *product) operands() []*op.Value {
	in := []*op.Value{s.in.memory, s.residual, s.halfResidual.value(), s.floor, s.ceiling}
	for _, y := range s.each {
		in = append(in, y.weight, y.bias, y.scale, y.shift)
	}
	return in
}

func (s *product) results(needed func(*op.Value) bool) (out []*op.Value) {
	for _, y := range s.each {
		if y.stored = needed(y.out); y.stored {
			out = append(out, y.out)
		}
		if y.halves.value() != nil {
			out = append(out, y.halves.memory)
			y.halves.table.add(y)
			s.in.needPeaks()
			s.halfResidual.needPeaks()
		}
	}
	return out
}

func (y *result) affine(b launch.Builder) perChannel {
	return perChannel{launch.Address(b, y.bias), launch.Address(b, y.scale), launch.Address(b, y.shift)}
}

func (y *result) boundSource(b launch.Builder) boundSource {
	s := boundSource{Affine: y.affine(b), Groups: 1, Phases: 1, Width: uint32(y.width), Padded: uint32(launch.RoundUp(y.width, tileRows))}
	switch f := y.floats; {
	case y.weight == nil:
		s.Groups = 0
	case f == nil:
		s.Norms = matrix.Norms(b, y.weight)
	default:
		s.Norms, s.Groups, s.Phases = launch.Address(b, y.weight).Add(f.normsAt()), uint32(f.Groups/f.Merged), uint32(f.phases())
	}
	return s
}

// params locates a result, and adds any launch that its weight needs first.
func (y *result) params(b launch.Builder, p *productParams) productResult {
	r := productResult{Affine: y.affine(b), Halves: y.halves.scaled(b, y.form), Width: uint32(y.width), Channels: uint32(y.form.channels)}
	if y.stored {
		r.Out = launch.Address(b, y.out)
	}
	if r.Halves.Data != 0 {
		r.Bound, r.Measured = y.halves.table.boundOf(b, y), launch.Flag(y.halves.measured)
	}
	switch f := y.floats; {
	case y.weight == nil:
	case f == nil:
		r.Tiles, r.Factors = matrix.Halves(b, y.weight)
		p.TileSteps = uint32(launch.RoundUp(int(p.Steps), 2)) // that layout pads to 128 columns
		p.Constant &= launch.Flag(y.weight.Type == tensor.F16)
	case y.loaded:
		r.Tiles, r.Factors = launch.Address(b, y.weight), launch.Address(b, y.weight).Add(f.factorsAt())
	default:
		r.Tiles, p.Constant = b.Scratch(f.bytes()), 0
		r.Factors = r.Tiles.Add(f.factorsAt())
		matrices := launch.Fixed(f.matrices())
		if y.weight.Dim != nil {
			_, matrices = launch.Runs(b, y.weight, f.Rows*f.Channels)
		}
		f.pack(b, launch.Address(b, y.weight), r.Tiles, matrices)
	}
	return r
}

func (s *product) lower(b launch.Builder) {
	first := s.each[0]
	p := productParams{
		In: s.in.scaled(b, s.form), Down: s.axes[0], Across: s.axes[1], Count: int32(len(s.each)), Constant: 1,
		Residual: launch.Address(b, s.residual), HalfResidual: s.halfResidual.scaled(b, first.form), ResidualLast: launch.Flag(s.residualLast), Activation: int32(s.activation),
		Floor: launch.Address(b, s.floor), Ceiling: launch.Address(b, s.ceiling),
	}
	size := s.arrange(b, &p)
	p.Steps, p.TileSteps = uint32(size.steps), uint32(size.steps)
	for i, y := range s.each {
		p.Results[i] = y.params(b, &p)
	}
	l := launch.Launch{Module: "dense/window", Kernel: s.window, Threads: blockThreads}
	if s.window == "" {
		l = chooseTiling(b.Target(), size).apply(b, &p, size)
	} else {
		const blocksEach = 16
		across := launch.Blocks(first.width, windowColumns)
		l.Grid = launch.Grid{min(launch.Blocks(size.rows, windowRows), launch.Blocks(blocksEach*b.Target().Multiprocessors, across)), across}
		if first.weight != nil {
			p.TileSteps, l.Shared = uint32(first.floats.steps()), s.taps()*windowColumns*floatBytes
		}
	}
	l.Params = p
	l.Bytes, l.Operations = s.cost(b)
	b.Launch(l)
}

func (s *product) taps() int { return int(s.axes[0].Taps.Value * s.axes[1].Taps.Value) }

// arrange says which rows and matrices meet.
func (s *product) arrange(b launch.Builder, p *productParams) (size problem) {
	y, positions := s.each[0], int(s.axes[0].Positions.Value*s.axes[1].Positions.Value)
	images, count := launch.Runs(b, s.input, s.form.channels*s.form.area)
	size.rows, p.Rows = images*positions, count.Times(positions)
	size.products, p.Products = 1, launch.Fixed(1)
	pieces := s.form.pitch() / pieceHalves
	switch f := y.floats; {
	case s.batched:
		rank := len(y.out.Shape)
		size.rows = y.out.Shape[rank-2]
		p.Rows, p.OutImages = launch.Fixed(size.rows), uint32(size.rows)
		size.products, p.Products = launch.Runs(b, y.out, size.rows*y.width)
		strides := func(v *op.Value, unit int) []int {
			strides := op.BroadcastStrides(v.Shape, rank)[:rank-2]
			for i := range strides {
				strides[i] /= unit
			}
			return strides
		}
		p.Batch = ops.NewWalk(y.out.Shape[:rank-2], strides(s.input, s.form.channels), strides(y.weight, s.form.channels*y.width))
	case f != nil && s.window == "":
		pieces = f.pieces() * int(f.Precision)
		size.products, p.Products = f.matrices(), launch.Fixed(f.matrices())
		p.Batch = ops.NewWalk([]int{f.Groups / f.Merged, f.phases()}, []int{0, 0}, []int{f.phases(), 1}, []int{1, 0}, []int{0, 1})
	}
	p.Pieces, size.steps = ops.NewDivisor(pieces), launch.Blocks(s.taps()*pieces*pieceHalves, stepColumns)
	if s.axes[0].pointwise() && s.axes[1].pointwise() && pieces*pieceHalves == s.form.pitch() {
		size.inputRows = images * positions
	}
	for i, y := range s.each {
		size.widths[i] = y.width
	}
	return size
}

// cost returns the least bytes and operations of a full bucket.
func (s *product) cost(b launch.Builder) (bytes, operations int64) {
	elements := func(v *op.Value) int64 { return int64(b.Tensor(v).Shape.Elements()) }
	bytes = elements(s.input) * halfBytes * int64(s.form.precision)
	for _, y := range s.each {
		each := floatBytes*(launch.Flag(y.stored)+launch.Flag(s.residual != nil)) + halfBytes*(launch.Flag(y.halves.value() != nil)+launch.Flag(s.halfResidual != nil))
		bytes += elements(y.out) * int64(each)
		depth := int64(s.form.channels)
		if f := y.floats; f != nil {
			depth = int64(f.Channels * f.Axes[0].Size * f.Axes[1].Size)
			operations += 2 * elements(y.out) * depth / int64(f.phases())
		} else if y.weight != nil {
			operations += 2 * elements(y.out) * depth
		}
		if y.weight != nil {
			bytes += elements(y.weight) * halfBytes * int64(s.form.precision)
		}
	}
	return bytes, operations
}
