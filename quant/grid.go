package quant

import "github.com/x448/float16"

// The K formats are fitted from the top down. The F16 scales of a block are set
// first, from its widest group. That leaves each group a small lattice of
// integer scales and minimums, which is searched by the error that a reader
// will really see, so no later rounding spoils the choice. Last, Q4_K and Q5_K
// adjust their F16 scales to what was chosen.

// A grid is the values step·code − offset, for codes from 0 to top.
type grid struct {
	step, offset float32
	top          int32
}

// A rounder finds the nearest point of a grid.
type rounder struct {
	inverse, shift float32
	top            int32
}

func (g grid) rounder() rounder {
	inverse := reciprocal(g.step)
	return rounder{inverse, float32(g.offset*inverse) + 0.5, g.top}
}

func (r rounder) code(v float32) int32 {
	return min(max(int32(float32(v*r.inverse)+r.shift), 0), r.top)
}

// A match holds the sums over a group's values x and their codes q. The squared
// error of those codes on any grid follows from it, without another pass.
type match struct{ n, q, qq, x, qx float64 }

// round sets each code to the nearest point of the grid.
func (g grid) round(codes []uint8, x []float32) match {
	r := g.rounder()
	var sumQ, sumQQ int32
	var sumX, sumQX float64
	codes = codes[:len(x)]
	for i, v := range x {
		q := r.code(v)
		codes[i] = uint8(q)
		sumQ, sumQQ = sumQ+q, sumQQ+q*q
		sumX, sumQX = sumX+float64(v), sumQX+float64(v)*float64(q)
	}
	return match{float64(len(x)), float64(sumQ), float64(sumQQ), sumX, sumQX}
}

// loss returns the squared error on a grid, less the sum of x², which no choice changes.
func (m match) loss(g grid) float64 {
	step, offset := float64(g.step), float64(g.offset)
	return step*(step*m.qq-2*(offset*m.q+m.qx)) + offset*(offset*m.n+2*m.x)
}

// awayFromZero rounds a block's scale so that its grids still reach the
// extremes, even where F16 is subnormal and coarse.
func awayFromZero(x float32) float16.Float16 {
	h := float16.Fromfloat32(x)
	if abs(h.Float32()) < abs(x) {
		h++
	}
	return h
}
