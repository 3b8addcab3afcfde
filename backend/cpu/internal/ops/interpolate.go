package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

// Pixels with fewer than fewChannels are picked element by element.
const fewChannels = 16

// A stretch says where in a line of the input each part of a line of the result comes from.
// A part is a pixel or, with few channels, an element.
type stretch struct {
	parts, size int // in a pixel, and of a part in elements
	sources     [2][]int32
	shares      [2][]float32
}

// stretch adds the step that fills one in.
func (b builder) stretch(o op.Interpolate, in, out images) *stretch {
	s := &stretch{parts: 1, size: in.channels}
	if in.channels < fewChannels {
		s.parts, s.size = in.channels, 1
	}
	for side := range 2 {
		s.sources[side], s.shares[side] = step.Scratch[int32](b.Builder, out.width*s.parts), b.scratch(out.width*s.parts)
	}
	b.name += " placing"
	b.eachRow(func([]int) int { return out.width }, 16*s.parts, func(_, x int) {
		left, right, share := x*in.width/out.width, 0, 0.0
		if o.Bilinear {
			left, right, share = op.Neighbours(x, in.width, out.width)
		}
		for part := range s.parts {
			i := x*s.parts + part
			s.sources[0][i], s.sources[1][i] = int32(left*s.parts+part), int32(right*s.parts+part)
			s.shares[0][i], s.shares[1][i] = float32(1-share), float32(share)
		}
	})
	return s
}

func (b builder) interpolate(o op.Interpolate) {
	in, out := b.images(b.In[0]), b.images(b.Out[0])
	s, channels := b.stretch(o, in, out), in.channels
	if !o.Bilinear {
		b.eachSpan(1, func(_, line int, pixels interval) {
			dst, src := out.line(line), in.line(line/out.height*in.height+line%out.height*in.height/out.height)
			if s.size == 1 {
				b.k.Pick(dst[pixels.lo*channels:pixels.hi*channels], src, s.sources[0][pixels.lo*channels:])
				return
			}
			for x := pixels.lo; x < pixels.hi; x++ {
				copy(rowOf(dst, x, channels), rowOf(src, int(s.sources[0][x]), channels))
			}
		})
		return
	}
	between, rights := b.workerScratch(in.width*channels), b.workerScratch(min(out.width*s.parts, spanElements))
	b.eachSpan(2, func(worker, line int, pixels interval) {
		dst, src, lo, hi := out.line(line), between[worker], pixels.lo*s.parts, pixels.hi*s.parts
		top, bottom, share := op.Neighbours(line%out.height, in.height, out.height)
		first, end, above := int(s.sources[0][lo])*s.size, int(s.sources[1][hi-1]+1)*s.size, line/out.height*in.height
		b.k.Mix(src[first:end], in.line(above + top)[first:], in.line(above + bottom)[first:], float32(1-share), float32(share))
		if s.size == 1 {
			left, right := dst[lo:hi], rights[worker][:hi-lo]
			b.k.Pick(left, src, s.sources[0][lo:])
			b.k.Pick(right, src, s.sources[1][lo:])
			b.k.Binary(op.Mul, left, left, s.shares[0][lo:])
			b.k.MulAdd(left, right, s.shares[1][lo:], left)
			return
		}
		for x := lo; x < hi; x++ {
			left, right := rowOf(src, int(s.sources[0][x]), channels), rowOf(src, int(s.sources[1][x]), channels)
			b.k.Mix(rowOf(dst, x, channels), left, right, s.shares[0][x], s.shares[1][x])
		}
	})
}
