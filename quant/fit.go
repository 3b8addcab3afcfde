package quant

import (
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
)

// The K formats are fitted from the top down. The F16 scales of a block are set
// first, from its widest group. That leaves each group a small lattice of
// integer scales and minimums, which is searched by the error that a reader
// will really see, so no later rounding spoils the choice.

// A grid is the values step·code − offset, for codes from 0 to top.
type grid struct {
	step, offset float32
	top          int32
}

// nearest returns the code of the value that is closest to v; inverse is 1/step.
func (g grid) nearest(v, inverse float32) int32 {
	return min(max(int32(float32((v+g.offset)*inverse)+0.5), 0), g.top)
}

func (g grid) encode(codes []uint8, x []float32) {
	inverse := reciprocal(g.step)
	for i, v := range x {
		codes[i] = uint8(g.nearest(v, inverse))
	}
}

// loss returns the squared error of x on the grid.
func (g grid) loss(x []float32) (sum float32) {
	inverse := reciprocal(g.step)
	for _, v := range x {
		e := g.step*float32(g.nearest(v, inverse)) - g.offset - v
		sum += float32(e * e)
	}
	return sum
}

func fitCentred(f *block.Format, codes []uint8, scales []int8, x []float32) float16.Float16 {
	zero, top := float32(f.Zero), int32(topCode(f))
	half := float16.Fromfloat32(peak(x) / zero / 128)
	d := half.Float32()
	for g := range scales {
		group := x[g*f.Group:][:f.Group]
		ideal := -peak(group) / zero * reciprocal(d)
		best, least := 0, float32(math.Inf(1))
		for k := -3; k <= 8; k++ {
			scale := min(max(int(math.Round(float64(ideal+float32(k)*float32(math.Copysign(1, float64(ideal)))))), -128), 127)
			step := d * float32(scale)
			if loss := (grid{step, step * zero, top}).loss(group); loss < least {
				best, least = scale, loss
			}
		}
		scales[g] = int8(best)
		step := d * float32(best)
		grid{step, step * zero, top}.encode(codes[g*f.Group:], group)
	}
	return half
}

func fitAffine(f *block.Format, codes []uint8, scales, mins []int8, x []float32) (float16.Float16, float16.Float16) {
	top := int32(topCode(f))
	var steps, offsets [8]float32
	for g := range scales {
		low, high := bounds(x[g*f.Group:][:f.Group])
		low = min(low, 0)
		steps[g], offsets[g] = (high-low)/float32(top), -low
	}
	h, hMin := float16.Fromfloat32(peak(steps[:])/63), float16.Fromfloat32(peak(offsets[:])/63)
	d, dMin := h.Float32(), hMin.Float32()
	for g := range scales {
		group := x[g*f.Group:][:f.Group]
		s0, m0 := int(steps[g]*reciprocal(d)+0.5), int(offsets[g]*reciprocal(dMin)+0.5)
		least := float32(math.Inf(1))
		for s := max(min(s0, 63)-3, 0); s <= min(s0+1, 63); s++ {
			for m := max(min(m0, 63)-4, 0); m <= min(m0+1, 63); m++ {
				if loss := (grid{d * float32(s), dMin * float32(m), top}).loss(group); loss < least {
					scales[g], mins[g], least = int8(s), int8(m), loss
				}
			}
		}
		grid{d * float32(scales[g]), dMin * float32(mins[g]), top}.encode(codes[g*f.Group:], group)
	}
	return h, hMin
}
