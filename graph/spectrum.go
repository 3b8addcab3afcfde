package graph

import (
	"fmt"
	"math"
)

// maxWindow keeps the transform's matrix, which has as many elements as this squared, at 1 GiB.
const maxWindow = 1 << 14

// STFT is the short-time Fourier transform of real signals x [..., length]. Frames as
// long as the vector window, n, begin every hop samples and are multiplied by it. The
// result is [..., frames, n/2+1, 2]: a real and an imaginary part for each frequency.
// To centre the frames as PyTorch does, first use [Value.PadWith] for n/2 on both sides.
func (x Value) STFT(window Value, hop int) Value {
	g, n := x.g, window.Size(0)
	if window.rank() != 1 || window.varies(0) || x.varies(-1) || n > min(x.Size(-1), maxWindow) || hop < 1 {
		return g.fail(fmt.Errorf("STFT(%v, %v): the window must be a vector of at most %d that fits the signal, and the hop %d positive", x, window, maxWindow, hop))
	}
	samples, bins := g.Range(n), n/2+1
	starts := g.Range((x.Size(-1)-n)/hop + 1).Mul(samples.number(min(hop, x.Size(-1))))
	frames := x.Gather(-1, starts.Unsqueeze(1).Add(samples))

	// Whole turns are taken off as integers, so that no angle loses digits.
	steps := g.Range(bins).Unsqueeze(1).Mul(samples).Rem(samples.number(n))
	basis := Const(g, unitRoots(n), n, 2).Gather(0, steps).Transpose()
	spectra := frames.Linear(basis.Mul(window).Reshape(2*bins, n))
	return spectra.Reshape(append(x.Shape()[:x.rank()-1], frames.Size(-2), bins, 2)...)
}

// unitRoots returns the cosine and the sine of each n'th of a turn backwards. Those of
// quarter turns are exact, so the first and last frequencies have no imaginary part.
func unitRoots(n int) (roots []float32) {
	for i := range n {
		sin, cos := math.Sincos(-2 * math.Pi * float64(i) / float64(n))
		if 4*i%n == 0 {
			sin, cos = math.Round(sin), math.Round(cos)
		}
		roots = append(roots, float32(cos), float32(sin))
	}
	return roots
}
