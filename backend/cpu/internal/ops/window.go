package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// images are a batch with its channels last.
type images struct {
	data                    []float32
	height, width, channels int
}

func (b builder) images(v *op.Value) images {
	return images{b.floats(v), v.Shape[1], v.Shape[2], v.Shape[3]}
}

// from returns the elements from a pixel on.
func (m *images) from(image, y, x int) []float32 {
	return m.data[((image*m.height+y)*m.width+x)*m.channels:]
}

// line returns a row of pixels, counting through the batch.
func (m *images) line(i int) []float32 { return rowOf(m.data, i, m.width*m.channels) }

// A slide is the movement of a window along one axis of an input of the given size.
type slide struct{ size, taps, stride, padding, dilation int }

func slides(in images, taps [2]int, o op.Conv) (down, across slide) {
	return slide{in.height, taps[0], o.Stride[0], o.Padding[0], o.Dilation[0]},
		slide{in.width, taps[1], o.Stride[1], o.Padding[1], o.Dilation[1]}
}

// at returns where a tap of the i'th window lies in the input.
func (s slide) at(i, tap int) int { return i*s.stride - s.padding + tap*s.dilation }

// inside returns the taps of the i'th window that are not in the padding.
func (s slide) inside(i int) interval {
	first := s.at(i, 0)
	return interval{step.Ceil(max(-first, 0), s.dilation), min(s.taps, step.Ceil(max(s.size-first, 0), s.dilation))}
}

// alike yields the windows in stretches that have the same taps inside the input.
func (s slide) alike(windows interval, yield func(windows, taps interval)) {
	for i := windows.lo; i < windows.hi; {
		taps, end := s.inside(i), i+1
		if taps.len() == s.taps {
			end = min(windows.hi, (s.size-1-s.at(0, s.taps-1))/s.stride+1)
		}
		yield(interval{i, end}, taps)
		i = end
	}
}

// A slider passes a window over each channel of an input by itself.
type slider struct {
	k            *vec.Kernels
	kind         vec.WindowKind
	in, out      images
	down, across slide
	weights      vec.Matrix
}

// line computes a line of the result.
func (s *slider) line(line int) {
	image, y, channels := line/s.out.height, line%s.out.height, s.in.channels
	rows := s.down.inside(y)
	s.across.alike(interval{0, s.out.width}, func(pixels, columns interval) {
		dst := s.out.line(line)[pixels.lo*channels : pixels.hi*channels]
		if rows.empty() || columns.empty() {
			clear(dst)
			return
		}
		w := vec.Window{
			Kind: s.kind, Rows: rows.len(), Columns: columns.len(), Channels: channels, Step: s.across.stride * channels,
			Taps: vec.Pixels{
				Data:    s.in.from(image, s.down.at(y, rows.lo), s.across.at(pixels.lo, columns.lo)),
				RowStep: s.down.dilation * s.in.width * channels, ColumnStep: s.across.dilation * channels,
			},
		}
		if s.kind == vec.WindowWeighted {
			w.Weights = s.weights.From(rows.lo, columns.lo*channels)
		}
		s.k.Slide(dst, pixels.len(), &w)
	})
}

// eachLine adds a step over the lines of the result, at some cost for each element.
func (b builder) eachLine(cost int, do func(worker, line int)) {
	n := b.Out[0].Shape[2:].Elements()
	b.eachRow(runsOf(b.Out[0], n), n*cost, do)
}

func (b builder) pool(o op.Pool) {
	s := slider{k: b.k, kind: vec.WindowMax, in: b.images(b.In[0]), out: b.images(b.Out[0])}
	s.down, s.across = slides(s.in, o.Size, op.Conv{Stride: o.Stride, Padding: o.Padding, Dilation: [2]int{1, 1}})
	if o.Mean {
		s.kind = vec.WindowSum
	}
	area := o.Size[0] * o.Size[1]
	if o.Mean && area > maxSummedTaps {
		totals := step.WorkerScratch[float64](b.Builder, s.in.channels)
		b.eachLine(area, func(worker, line int) { s.wideMeans(line, totals[worker]) })
		return
	}
	b.eachLine(area, func(_, line int) {
		if s.line(line); o.Mean {
			b.k.Scale(s.out.line(line), s.out.line(line), 1/float32(area))
		}
	})
}

// maxSummedTaps is the largest window whose sum in float32 stays within 1e-5 of the truth.
const maxSummedTaps = 512

// wideMeans computes a line of the result in float64.
func (s *slider) wideMeans(line int, totals []float64) {
	image, y, channels := line/s.out.height, line%s.out.height, s.in.channels
	rows := s.down.inside(y)
	for x := range s.out.width {
		clear(totals)
		columns := s.across.inside(x)
		for row := rows.lo; row < rows.hi; row++ {
			pixels := s.in.from(image, s.down.at(y, row), s.across.at(x, columns.lo))
			for pixel := range columns.len() {
				for c, e := range rowOf(pixels, pixel, channels) {
					totals[c] += float64(e)
				}
			}
		}
		for c, total := range totals {
			s.out.line(line)[x*channels+c] = float32(total / float64(s.down.taps*s.across.taps))
		}
	}
}

// overlapAdd is the op that ends a ConvTranspose: its operand has a patch
// [groups, taps, channels of a group] for each pixel, and it adds each tap to the
// pixel of the result that the Conv would have read.
type overlapAdd struct {
	op.Conv
	taps [2]int
}

func (overlapAdd) String() string { return "ConvTranspose" }

func (b builder) overlapAdd() {
	o, patches, out := b.Op.(overlapAdd), b.images(b.In[0]), b.images(b.Out[0])
	down, across := slides(out, o.taps, o.Conv)
	members, taps := out.channels/o.Groups, o.taps[0]*o.taps[1]
	b.eachLine(step.Ceil(taps, o.Stride[0]*o.Stride[1]), func(_, line int) {
		image, dst := line/out.height, out.line(line)
		clear(dst)
		for row := range down.taps {
			offset := line%out.height - down.at(0, row)
			y := offset / down.stride
			if offset < 0 || offset%down.stride != 0 || y >= patches.height {
				continue
			}
			for x := range patches.width {
				patch, columns := patches.from(image, y, x), across.inside(x)
				for column := columns.lo; column < columns.hi; column++ {
					for group := range o.Groups {
						sum := rowOf(dst, across.at(x, column)*o.Groups+group, members)
						b.k.Binary(op.Add, sum, sum, rowOf(patch, group*taps+row*across.taps+column, members))
					}
				}
			}
		}
	})
}

func (b builder) interpolate(o op.Interpolate) {
	in, out := b.images(b.In[0]), b.images(b.Out[0])
	pixel := func(line []float32, x int) []float32 { return rowOf(line, x, in.channels) }
	if !o.Bilinear {
		b.eachLine(1, func(_, line int) {
			dst, src := out.line(line), in.from(line/out.height, line%out.height*in.height/out.height, 0)
			for x := range out.width {
				copy(pixel(dst, x), pixel(src, x*in.width/out.width))
			}
		})
		return
	}
	between := b.workerScratch(in.width * in.channels)
	b.eachLine(2, func(worker, line int) {
		image, dst, src := line/out.height, out.line(line), between[worker]
		top, bottom, share := op.Neighbours(line%out.height, in.height, out.height)
		b.k.Mix(src, in.from(image, top, 0), in.from(image, bottom, 0), float32(1-share), float32(share))
		for x := range out.width {
			left, right, share := op.Neighbours(x, in.width, out.width)
			b.k.Mix(pixel(dst, x), pixel(src, left), pixel(src, right), float32(1-share), float32(share))
		}
	})
}
