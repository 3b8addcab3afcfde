package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// A slider passes a window over each channel of an input by itself.
//
// Few channels would leave most lanes empty. Several neighbouring pixels then pass for one with
// all their channels. If the window skips pixels, it is computed for those too, and they are dropped.
type slider struct {
	k            *vec.Kernels
	kind         vec.WindowKind
	in, out      images
	down, across slide
	weights      vec.Matrix

	together int         // pixels
	repeated vec.Matrix  // the weights for that many
	dense    [][]float32 // for each worker: a span with no pixel skipped
	parts    [][]float32 // and, if the window's sum is long, a part of that
}

// sliderLanes are the elements that the widest kernel takes at once.
const sliderLanes = 64

// slider adds the step that repeats the weights, if any, where that is needed.
func (b builder) slider(kind vec.WindowKind, in, out images, down, across slide, weights []float32) *slider {
	channels := in.channels
	s := &slider{k: b.k, kind: kind, in: in, out: out, down: down, across: across, weights: matrix(weights, across.taps*channels), together: 1}
	if kind == vec.WindowWeighted && down.taps*across.taps > vec.LongSum {
		s.parts = b.workerScratch(max(spanElements, channels) * min(across.stride, sliderLanes))
	}
	if channels*across.stride > sliderLanes/8 {
		return s
	}
	s.together = sliderLanes / channels
	s.dense = b.workerScratch(min(spanElements, out.width*channels) * across.stride)
	if width, taps := s.together*channels, down.taps*across.taps; kind == vec.WindowWeighted {
		s.repeated = matrix(b.scratch(taps*width), across.taps*width)
		b.name += " packing"
		b.eachRow(func([]int) int { return taps }, width, func(_, tap int) {
			b.k.Copy(matrix(s.repeated.Data[tap*width:], channels), matrix(weights[tap*channels:], 0), s.together, channels)
		})
	}
	return s
}

// span computes some pixels of a line of the result.
func (s *slider) span(worker, line int, pixels interval) {
	image, y, channels := line/s.out.height, line%s.out.height, s.in.channels
	rows := s.down.inside(y)
	s.across.alike(pixels, func(pixels, columns interval) {
		dst := s.out.line(line)[pixels.lo*channels : pixels.hi*channels]
		if rows.empty() || columns.empty() {
			clear(dst)
			return
		}
		w, weights := s.window(image, y, pixels.lo, rows, columns), s.weights
		dense := (pixels.len()-1)*s.across.stride + 1
		merges := s.together > 1 && dense >= s.together
		if merges {
			w.Channels, w.Step, weights = s.together*channels, s.together*channels, s.repeated
		}
		if s.kind == vec.WindowWeighted {
			w.Weights = weights.From(rows.lo, columns.lo*w.Channels)
		}
		switch {
		case !merges:
			s.slide(worker, dst, w)
		case s.across.stride == 1:
			s.slideTogether(worker, dst, w)
		default:
			all := s.dense[worker][:dense*channels]
			s.slideTogether(worker, all, w)
			for c := range channels {
				for to, from := c, c; to < len(dst); to, from = to+channels, from+s.across.stride*channels {
					dst[to] = all[from]
				}
			}
		}
	})
}

// window returns some taps of the window of a pixel.
func (s *slider) window(image, y, x int, rows, columns interval) vec.Window {
	channels := s.in.channels
	return vec.Window{
		Kind: s.kind, Rows: rows.len(), Columns: columns.len(), Channels: channels, Step: s.across.stride * channels,
		Taps: vec.Pixels{
			Data:    s.in.from(image, s.down.at(y, rows.lo), s.across.at(x, columns.lo)),
			RowStep: s.down.dilation * s.in.width * channels, ColumnStep: s.across.dilation * channels,
		},
	}
}

// slideTogether ends with pixels that overlap those before, if there are too few.
func (s *slider) slideTogether(worker int, dst []float32, w vec.Window) {
	s.slide(worker, dst[:len(dst)/w.Channels*w.Channels], w)
	if last := len(dst) - w.Channels; last%w.Channels != 0 {
		w.Taps.Data = w.Taps.Data[last:]
		s.slide(worker, dst[last:], w)
	}
}

// slide fills dst, and adds up a long sum in parts.
func (s *slider) slide(worker int, dst []float32, w vec.Window) {
	if s.parts == nil {
		s.k.Slide(dst, len(dst)/w.Channels, &w)
		return
	}
	clear(dst)
	height, sums := max(vec.SumPart/w.Columns, 1), s.parts[worker][:len(dst)]
	for row := 0; row < w.Rows; row += height {
		for column := 0; column < w.Columns; column += vec.SumPart {
			part := w
			part.Rows, part.Columns = min(height, w.Rows-row), min(vec.SumPart, w.Columns-column)
			part.Taps.Data, part.Weights = w.Taps.Data[row*w.Taps.RowStep+column*w.Taps.ColumnStep:], w.Weights.From(row, column*w.Channels)
			s.k.Slide(sums, len(dst)/w.Channels, &part)
			s.k.Binary(op.Add, dst, dst, sums)
		}
	}
}

// maxSummedTaps is the largest window whose sum in float32 stays within 1e-5 of the truth.
const maxSummedTaps = 512

func (b builder) pool(o op.Pool) {
	in, out, kind, area := b.images(b.In[0]), b.images(b.Out[0]), vec.WindowMax, o.Size[0]*o.Size[1]
	if o.Mean {
		kind = vec.WindowSum
	}
	down, across := slides(in, o.Size, op.Conv{Stride: o.Stride, Padding: o.Padding, Dilation: [2]int{1, 1}})
	s := b.slider(kind, in, out, down, across, nil)
	if o.Mean && area > maxSummedTaps {
		totals := step.WorkerScratch[float64](b.Builder, in.channels)
		b.eachRow(b.Out[0].Rows, area*in.channels, func(worker, pixel int) { s.wideMean(pixel, totals[worker]) })
		return
	}
	b.eachSpan(area, func(worker, line int, pixels interval) {
		if s.span(worker, line, pixels); o.Mean {
			sums := out.line(line)[pixels.lo*in.channels : pixels.hi*in.channels]
			b.k.Scale(sums, sums, 1/float32(area))
		}
	})
}

// wideMean computes a pixel of the result from the sums of short runs of taps, which it adds in float64.
func (s *slider) wideMean(pixel int, totals []float64) {
	line, x, dst := pixel/s.out.width, pixel%s.out.width, rowOf(s.out.data, pixel, s.in.channels)
	image, y := line/s.out.height, line%s.out.height
	rows, columns := s.down.inside(y), s.across.inside(x)
	clear(totals)
	for row := rows.lo; row < rows.hi; row++ {
		for column := columns.lo; column < columns.hi; column += sumSpan {
			w := s.window(image, y, x, interval{row, row + 1}, interval{column, min(column+sumSpan, columns.hi)})
			s.k.Slide(dst, 1, &w)
			accumulate(dst, totals, dst)
		}
	}
	for c, total := range totals {
		dst[c] = float32(total / float64(s.down.taps*s.across.taps))
	}
}
