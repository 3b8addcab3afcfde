package lower

import "github.com/heddle/heddle/internal/op"

type pair [2]int32

func pairOf(sizes []int) pair { return pair{int32(sizes[0]), int32(sizes[1])} }

type windowParams struct {
	count                                   int32
	inSize, outSize, taps, strides, padding pair
	variant                                 int32
}

// perPixel gives a thread to each element of the result.
func perPixel(kernel string, n *op.Node, window op.Pool, variant bool) Dispatch {
	p := windowParams{
		0, pairOf(n.In[0].Shape[2:]), pairOf(n.Out[0].Shape[2:]), pairOf(window.Size[:]), pairOf(window.Stride[:]), pairOf(window.Padding[:]), flag(variant),
	}
	return dispatch(kernel, operandsOf(n), func(counts []int) (windowParams, Grid) {
		p.count = int32(n.Out[0].Elements(counts))
		return p, threadEach(int(p.count))
	})
}

func pool(n *op.Node, o op.Pool) Dispatch { return perPixel("pool_windows", n, o, o.Mean) }

func interpolate(n *op.Node, o op.Interpolate) Dispatch {
	return perPixel("resize_images", n, op.Pool{}, o.Bilinear)
}
