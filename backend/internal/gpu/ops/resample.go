package ops

import "github.com/heddle/heddle/internal/op"

// resample lowers a Pool, or an Interpolate, which has no window.
func (l lowering) resample(kernel string, blend bool, window op.Pool) {
	axis := func(i int) resampleAxis {
		return resampleAxis{
			newDivisor(l.Out[0].Shape[2+i]), int32(l.In[0].Shape[2+i]),
			int32(window.Size[i]), int32(window.Stride[i]), int32(window.Padding[i]),
		}
	}
	elements := l.elements(l.Out[0])
	l.launchMain(spreading(l, "resample", kernel, elements.bound, resampleParams{l.in(0), l.out(0), elements.Count, axis(0), axis(1), flag(blend)}))
}
