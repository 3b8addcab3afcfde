package lower

import (
	"cmp"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

type pair [2]int32

func pairOf(sizes []int) pair { return pair{int32(sizes[0]), int32(sizes[1])} }

type windowParams struct {
	count, groups, inChannels, outChannels            int32
	inSize, outSize, taps, strides, padding, dilation pair
	variant                                           int32
}

func windowOf(x, out *op.Value, taps []int, c op.Conv) windowParams {
	return windowParams{
		groups: int32(c.Groups), inChannels: int32(x.Shape[1]), outChannels: int32(out.Shape[1]),
		inSize: pairOf(x.Shape[2:]), outSize: pairOf(out.Shape[2:]), taps: pairOf(taps),
		strides: pairOf(c.Stride[:]), padding: pairOf(c.Padding[:]), dilation: pairOf(c.Dilation[:]),
	}
}

func convBlock(o fuse.ConvBlock) Dispatch {
	type params struct {
		window                                      windowParams
		hasScale, hasShift, hasResidual, activation int32
	}
	x, out := o.Input, o.Output
	p := params{windowOf(x, out, o.Filters.Shape[2:], o.Conv), flag(o.Scale != nil), flag(o.Shift != nil), flag(o.Residual != nil), int32(o.Activation)}
	operands := []*op.Value{x, o.Filters, cmp.Or(o.Scale, x), cmp.Or(o.Shift, x), cmp.Or(o.Residual, x), out}
	return dispatch("convolve", operands, func(counts []int) (params, Grid) {
		return p, Grid{covering(out.Shape[2:].Elements(), tileColumns), covering(out.Shape[1]/o.Groups, tileRows), x.Size(0, counts) * o.Groups}
	}).withThreads(tileThreads)
}

// perPixel gives a thread to each element of the result.
func perPixel(kernel string, n *op.Node, taps []int, c op.Conv, variant bool) Dispatch {
	p := windowOf(n.In[0], n.Out[0], taps, c)
	p.variant = flag(variant)
	return dispatch(kernel, operandsOf(n), func(counts []int) (windowParams, Grid) {
		p.count = int32(n.Out[0].Elements(counts))
		return p, threadEach(int(p.count))
	})
}

func convTranspose(n *op.Node, o op.ConvTranspose) Dispatch {
	return perPixel("convolve_back", n, n.In[1].Shape[2:], o.Conv, false)
}

func pool(n *op.Node, o op.Pool) Dispatch {
	return perPixel("pool_windows", n, o.Size[:], op.Conv{Stride: o.Stride, Padding: o.Padding, Dilation: [2]int{1, 1}}, o.Mean)
}

func interpolate(n *op.Node, o op.Interpolate) Dispatch {
	return perPixel("resize_images", n, []int{1, 1}, op.Conv{}, o.Bilinear)
}
