package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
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

// reaching returns the windows whose tap lies among some pixels of the input, windows past the last included.
func (s slide) reaching(pixels interval, tap int) interval {
	first := s.at(0, tap)
	return interval{step.Ceil(max(pixels.lo-first, 0), s.stride), step.Ceil(max(pixels.hi-first, 0), s.stride)}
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

// eachSpan adds a step over the lines of the result, at some cost for each element. A long
// line, such as a signal's only one, comes in several spans of pixels.
func (b builder) eachSpan(cost int, do func(worker, line int, pixels interval)) {
	width, channels := b.Out[0].Shape[2], b.Out[0].Shape[3]
	size := min(width, max(spanElements/channels, 1))
	parts := step.Ceil(width, size)
	spans := func(counts []int) int { return b.Out[0].Elements(counts) / (width * channels) * parts }
	b.eachRow(spans, size*channels*cost, func(worker, span int) { do(worker, span/parts, part(span%parts, width, size)) })
}

// spanElements stay in the L1 cache from one pass over a span to the next.
const spanElements = 4096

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
	b.eachSpan(step.Ceil(taps, o.Stride[0]*o.Stride[1]), func(_, line int, pixels interval) {
		image, dst := line/out.height, matrix(out.line(line), out.channels)
		clear(dst.Data[pixels.lo*out.channels : pixels.hi*out.channels])
		for row := range down.taps {
			offset := line%out.height - down.at(0, row)
			y := offset / down.stride
			if offset < 0 || offset%down.stride != 0 || y >= patches.height {
				continue
			}
			for column := range across.taps {
				xs := across.reaching(pixels, column).within(interval{0, patches.width})
				for group := 0; group < o.Groups && !xs.empty(); group++ {
					sums := matrix(dst.From(across.at(xs.lo, column), group*members).Data, across.stride*out.channels)
					terms := matrix(patches.from(image, y, xs.lo)[(group*taps+row*across.taps+column)*members:], patches.channels)
					b.k.BinaryBlock(op.Add, sums, sums, terms, xs.len(), members)
				}
			}
		}
	})
}
