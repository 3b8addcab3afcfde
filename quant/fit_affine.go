package quant

import (
	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
)

// A lattice is the grids that a block of Q4_K or Q5_K offers to its groups.
type lattice struct {
	d, dMin float32
	top     int32
}

type point struct{ scale, minimum int8 }

const largestSixBits = 63

func (l lattice) at(p point) grid {
	return grid{l.d * float32(p.scale), l.dMin * float32(p.minimum), l.top}
}

// units returns how many times unit goes into x, as far as six bits can say.
func units(x float64, unit float32) int8 {
	return int8(min(max(float32(x)*reciprocal(unit), 0), largestSixBits))
}

func fitAffine(f *block.Format, codes []uint8, scales, mins []int8, x []float32) (d, dMin float16.Float16) {
	const groups, sign = 8, 0x8000
	// Minimums only lower a grid, so a block that lies above zero is fitted upside down.
	if low, _ := bounds(x); low > 0 {
		var negated [256]float32
		for i, v := range x {
			negated[i] = -v
		}
		d, dMin = fitAffine(f, codes, scales, mins, negated[:])
		return d ^ sign, dMin ^ sign
	}
	top := int32(topCode(f))
	var spans [groups]grid
	var widest grid
	for g := range spans {
		low, high := bounds(x[g*f.Group:][:f.Group])
		low = min(low, 0)
		spans[g] = grid{(high - low) / float32(top), -low, top}
		widest.step, widest.offset = max(widest.step, spans[g].step), max(widest.offset, -low)
	}
	d, dMin = awayFromZero(widest.step/largestSixBits), awayFromZero(widest.offset/largestSixBits)
	l := lattice{d.Float32(), dMin.Float32(), top}

	var points [groups]point
	var matches [groups]match
	for g, span := range spans {
		group, codes := x[g*f.Group:][:f.Group], codes[g*f.Group:]
		points[g] = l.search(span, codes, group)
		scales[g], mins[g] = points[g].scale, points[g].minimum
		matches[g] = l.at(points[g]).round(codes, group)
	}
	return refit(d, dMin, points[:], matches[:])
}

// trims are how far, in steps, the ends of a trial grid lie inside a group's range.
var trims = [...]float32{-0.35, 0.05, 0.45}

// Below this scale, neighbouring points differ by more than the trims explore.
const coarseScale = 24

// search returns the best point for a group, whose range is span. It scribbles on codes.
func (l lattice) search(span grid, codes []uint8, x []float32) (best point) {
	least := 0.0
	// try rounds to a grid, and weighs the points around the line that fits those codes best.
	try := func(trial grid) {
		m := trial.round(codes, x)
		step := m.bestStep(float64(trial.step))
		for _, scale := range [...]int8{units(step, l.d), units(step+float64(l.d), l.d)} {
			offset := (float64(l.d)*float64(scale)*m.q - m.x) / m.n
			p := point{scale, units(offset+float64(l.dMin)/2, l.dMin)}
			if loss := m.loss(l.at(p)); loss < least {
				best, least = p, loss
			}
		}
	}
	for _, low := range trims {
		for _, high := range trims {
			trim, offset := low+high, span.offset-low*span.step
			if span.offset == 0 { // the low end cannot move, so every trial goes to the high end
				trim, offset = 3*low+high-0.5, 0
			}
			try(grid{span.step * (1 - trim/float32(l.top)), offset, l.top})
		}
	}
	if from := best; from.scale < coarseScale {
		try(l.at(point{from.scale - 1, from.minimum}))
		try(l.at(point{from.scale + 1, from.minimum}))
	}
	try(l.at(best))
	return best
}

// bestStep returns the slope of the least-squares line whose offset is not
// negative, or the fallback if the codes are all alike.
func (m match) bestStep(fallback float64) float64 {
	spread := m.n*m.qq - m.q*m.q
	if spread == 0 {
		return fallback
	}
	if step := (m.n*m.qx - m.q*m.x) / spread; step*m.q >= m.x {
		return step
	}
	return m.qx / m.qq
}

// refit adjusts a block's scales to the codes and points that were chosen, by
// least squares: each in turn, since they are rounded to F16.
func refit(d, dMin float16.Float16, points []point, matches []match) (float16.Float16, float16.Float16) {
	// An element is d·a − dMin·b, where a is scale·code and b is the minimum.
	var aa, ab, bb, ax, bx float64
	for g, m := range matches {
		scale, minimum := float64(points[g].scale), float64(points[g].minimum)
		aa, ab, bb = aa+scale*scale*m.qq, ab+scale*minimum*m.q, bb+minimum*minimum*m.n
		ax, bx = ax+scale*m.qx, bx+minimum*m.x
	}
	if aa > 0 {
		d = float16.Fromfloat32(float32((ax + ab*float64(dMin.Float32())) / aa))
	}
	if bb > 0 {
		dMin = float16.Fromfloat32(float32((ab*float64(d.Float32()) - bx) / bb))
	}
	return d, dMin
}
