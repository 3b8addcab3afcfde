package picture

import (
	"image"
	"math"
)

// A Filter weighs a pixel by its distance, up to a radius.
type Filter struct {
	radius float64
	weight func(distance float64) float64
}

// These are Pillow's and torchvision's filters of the same names.
var (
	Bilinear = Filter{1, func(d float64) float64 { return 1 - d }}
	Bicubic  = Filter{2, func(d float64) float64 { // Catmull-Rom
		if d < 1 {
			return (1.5*d-2.5)*d*d + 1
		}
		return ((2.5-0.5*d)*d-4)*d + 2
	}}
	Lanczos = Filter{3, func(d float64) float64 { return sinc(d) * sinc(d/3) }}
)

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// Resize gives the bytes that torchvision does, with antialiasing: the width changes
// first, and each pass rounds to bytes. The result may be p itself.
func (p *RGB) Resize(size image.Point, f Filter) *RGB {
	if size.X != p.Size.X {
		p = p.resizeWidth(f.kernel(p.Size.X, size.X))
	}
	if size.Y != p.Size.Y {
		p = p.resizeHeight(f.kernel(p.Size.Y, size.Y))
	}
	return p
}

// A kernel has the taps of each output pixel along one axis.
type kernel struct {
	taps  []taps
	shift uint // the weights' fractional bits
}

// taps weigh a run of input pixels.
type taps struct {
	first   int
	weights []int32
}

func (f Filter) kernel(from, to int) kernel {
	scale := float64(from) / float64(to)
	stretch := max(scale, 1) // when shrinking, a wider filter averages all that it skips
	k, exact, largest := kernel{taps: make([]taps, to)}, make([][]float64, to), 0.0
	for i := range to {
		center := (float64(i) + 0.5) * scale
		first, end := max(int(center-f.radius*stretch+0.5), 0), min(int(center+f.radius*stretch+0.5), from)
		weights, sum := make([]float64, end-first), 0.0
		for j := range weights {
			if d := math.Abs(float64(first+j)+0.5-center) / stretch; d < f.radius {
				weights[j] = f.weight(d)
			}
			sum += weights[j]
		}
		for j := range weights {
			weights[j] /= sum
			largest = max(largest, weights[j])
		}
		k.taps[i].first, exact[i] = first, weights
	}
	// The weights get as many bits as leave the largest an int16, and a sum an int32.
	const mostBits = 22
	for k.shift < mostBits && math.Round(math.Ldexp(largest, int(k.shift)+1)) <= math.MaxInt16 {
		k.shift++
	}
	for i, weights := range exact {
		k.taps[i].weights = make([]int32, len(weights))
		for j, w := range weights {
			k.taps[i].weights[j] = int32(math.Round(math.Ldexp(w, int(k.shift))))
		}
	}
	return k
}

func (p *RGB) resizeWidth(k kernel) *RGB {
	out, half := NewRGB(image.Pt(len(k.taps), p.Size.Y)), int32(1)<<k.shift>>1
	for y := range p.Size.Y {
		from, to := p.Row(y), out.Row(y)
		for x, t := range k.taps {
			r, g, b, run := half, half, half, from[3*t.first:]
			for j, w := range t.weights {
				c := run[3*j : 3*j+3]
				r, g, b = r+w*int32(c[0]), g+w*int32(c[1]), b+w*int32(c[2])
			}
			to[3*x], to[3*x+1], to[3*x+2] = clamp(r>>k.shift), clamp(g>>k.shift), clamp(b>>k.shift)
		}
	}
	return out
}

func (p *RGB) resizeHeight(k kernel) *RGB {
	out, half := NewRGB(image.Pt(p.Size.X, len(k.taps))), int32(1)<<k.shift>>1
	sums := make([]int32, 3*p.Size.X)
	for y, t := range k.taps {
		clear(sums)
		for j, w := range t.weights {
			for i, c := range p.Row(t.first + j)[:len(sums)] {
				sums[i] += w * int32(c)
			}
		}
		to := out.Row(y)[:len(sums)]
		for i, sum := range sums {
			to[i] = clamp((sum + half) >> k.shift)
		}
	}
	return out
}
