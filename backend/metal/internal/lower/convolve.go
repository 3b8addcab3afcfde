package lower

import (
	"cmp"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// minTiledChannels is the fewest output channels of a group that fill enough of a tile's rows.
const minTiledChannels = 4

func convolve(o fuse.ConvBlock, transposed bool) Dispatch {
	type axis struct{ inSize, outSize, taps, stride, padding, dilation, phases, tapStep int32 }
	type params struct {
		axes                                        [2]axis
		transposed, count, groups, depth, width     int32
		hasScale, hasShift, hasResidual, activation int32
	}
	x, out := o.Input, o.Output
	width, phases, pixels := out.Shape[1]/o.Groups, 1, 1
	p := params{
		transposed: flag(transposed), groups: int32(o.Groups), depth: int32(x.Shape[1] / o.Groups), width: int32(width),
		hasScale: flag(o.Scale != nil), hasShift: flag(o.Shift != nil), hasResidual: flag(o.Residual != nil), activation: int32(o.Activation),
	}
	for i := range p.axes {
		size, own, step := out.Shape[2+i], 1, 1
		if transposed {
			own, step = max(min(o.Stride[i], size), 1), o.Stride[i]/gcd(o.Stride[i], o.Dilation[i])
		}
		phases, pixels = phases*own, pixels*covering(size, own)
		p.axes[i] = axis{
			int32(x.Shape[2+i]), int32(size), int32(o.Filters.Shape[2+i]), int32(o.Stride[i]), int32(o.Padding[i]), int32(o.Dilation[i]), int32(own), int32(step),
		}
	}
	operands := []*op.Value{x, o.Filters, cmp.Or(o.Scale, x), cmp.Or(o.Shift, x), cmp.Or(o.Residual, x), out}
	length := covering(int(p.depth)*o.Filters.Shape[2:].Elements(), phases)
	if width < minTiledChannels {
		return dispatch("convolve_narrow", operands, func(counts []int) (params, Grid) {
			p.count = int32(out.Elements(counts))
			return p, threadEach(int(p.count))
		}).withWork(defaultThreads * length)
	}
	return dispatch("convolve", operands, func(counts []int) (params, Grid) {
		return p, Grid{covering(pixels, tileColumns), covering(width, tileRows), x.Size(0, counts) * o.Groups * phases}
	}).withThreads(tileThreads).withWork(tileRows * tileColumns * length)
}

func convTranspose(n *op.Node, o op.ConvTranspose) Dispatch {
	return convolve(fuse.ConvBlock{Conv: o.Conv, Input: n.In[0], Filters: n.In[1], Activation: op.Identity, Output: n.Out[0]}, true)
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
