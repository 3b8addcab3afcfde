package quant

import (
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/internal/block"
)

// A group of Q6_K tries the scales from a little below the one that just reaches
// its peak to well above: a coarser grid that happens to fit often wins.
const scalesBelow, scalesAbove = 3, 8

// Q6_K holds output matrices, whose largest entries meet the largest activations.
// An error counts 1 + emphasis·|x|/rms times, which costs under 1% in plain error
// and keeps the predictions closer to the original's.
const emphasis = 0.5

func fitCentred(f *block.Format, codes []uint8, scales []int8, x []float32) float16.Float16 {
	zero := float32(f.Zero)
	half := awayFromZero(peak(x) / zero / -math.MinInt8)
	d := half.Float32()
	at := func(scale int) grid {
		step := d * float32(scale)
		return grid{step, step * zero, int32(topCode(f))}
	}
	for g := range scales {
		group, codes := x[g*f.Group:][:f.Group], codes[g*f.Group:]
		// The peak goes to code 0, the side with one more level.
		reach, sign := -peak(group)/zero*reciprocal(d), 1
		if reach < 0 {
			sign = -1
		}
		first := min(int(abs(reach)+0.5), math.MaxInt8) - scalesBelow
		weight := emphasis * reciprocal(rms(group))
		best, least := 0, at(0).weightedLoss(group, weight)
		for size := max(first, 1); size <= first+scalesBelow+scalesAbove; size++ {
			scale := sign * size
			if scale != int(int8(scale)) {
				break
			}
			if loss := at(scale).weightedLoss(group, weight); loss < least {
				best, least = scale, loss
			}
		}
		scales[g] = int8(best)
		at(best).round(codes, group)
	}
	return half
}

func (g grid) weightedLoss(x []float32, weight float32) (sum float32) {
	r := g.rounder()
	for _, v := range x {
		e := g.step*float32(r.code(v)) - g.offset - v
		sum += e * e * (1 + weight*abs(v))
	}
	return sum
}

func rms(x []float32) float32 {
	var squares float32
	for _, v := range x {
		squares += v * v
	}
	return float32(math.Sqrt(float64(squares) / float64(len(x))))
}
